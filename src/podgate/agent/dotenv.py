"""Files of NAME=value lines, in the form that both a shell and python-dotenv read."""

from __future__ import annotations

import re
from typing import Mapping

ASSIGNMENT = re.compile(
    r"""^[ \t]*(?P<export>export[ \t]+)?(?P<name>[A-Za-z_]\w*)[ \t]*=[ \t]*
    (?: '(?P<single>[^']*)' | "(?P<double>(?:[^"\\]|\\.)*)" | (?P<bare>[^\r\n]*?) )
    (?:[ \t]+\#[^\r\n]*|[ \t]*)(?=\r?$)""",
    re.MULTILINE | re.VERBOSE | re.DOTALL,
)
# In double quotes or none: an escaped character, or a variable.
SPECIAL = re.compile(r"""\\(["\\$`])|\$\{(\w+)\}|\$([A-Za-z_]\w*)""")


def parse(text: str, around: Mapping[str, str]) -> dict[str, str]:
    """A variable is looked up in the file so far and then `around`. An unknown one stays as it is written."""
    values: dict[str, str] = {}

    def expand(match: re.Match[str]) -> str:
        name = match[2] or match[3]
        return match[1] or values.get(name, around.get(name, match[0]))

    for line in ASSIGNMENT.finditer(text.lstrip("\ufeff")):
        single, other = line["single"], line["double"] or line["bare"] or ""
        values[line["name"]] = SPECIAL.sub(expand, other) if single is None else single
    return values


def merge(text: str, values: Mapping[str, str]) -> str:
    """`text` with these values set, and every other line as it was."""
    written = set()

    def replace(line: re.Match[str]) -> str:
        if line["name"] not in values:
            return line[0]
        written.add(line["name"])
        return (line["export"] or "") + _assignment(line["name"], values[line["name"]])

    text = ASSIGNMENT.sub(replace, text)
    added = "".join(_assignment(name, value) + "\n" for name, value in values.items() if name not in written)
    return text + ("\n" if added and text and not text.endswith("\n") else "") + added


def _assignment(name: str, value: str) -> str:
    if re.fullmatch(r"[\w./:@+,=-]+", value):
        return f"{name}={value}"
    if "'" not in value:
        return f"{name}='{value}'"
    escaped = re.sub(r'(["\\$`])', r"\\\1", value)
    return f'{name}="{escaped}"'
