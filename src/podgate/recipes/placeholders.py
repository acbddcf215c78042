"""The {name} placeholders in a command's arguments, environment and output."""

import re
from collections.abc import Iterator, Mapping

from podgate.errors import UsageError
from podgate.workspace.documents import suggestion

VARIABLE = r"[^\W\d][\w.-]*"
TOKEN = re.compile(rf"\$\{{[^{{}}]*\}}|\{{\{{|\{{(?P<name>{VARIABLE})\}}|[^{{}}$]+|.", re.DOTALL)


def expand(text: str, values: Mapping[str, str]) -> str:
    """In a single pass, so that braces in a value are never read as a placeholder."""
    for name in names_in(text):
        if name not in values:
            fix = f"{suggestion(name, values)} For plain braces, write {{{{{name}}}}}."
            raise UsageError("config.invalid", f"The command uses {{{name}}}, which has no value", fix)
    return "".join(values[part] if is_name else part for part, is_name in _parts(text))


def names_in(text: str) -> list[str]:
    return [part for part, is_name in _parts(text) if is_name]


def _parts(text: str) -> Iterator[tuple[str, bool]]:
    # Single braces are counted, so that the }} which ends nested JSON stays two braces.
    position = depth = 0
    while token := TOKEN.match(text, position):
        position = token.end()
        if token[0] == "{":
            depth += 1
        elif token[0] == "}" and depth:
            depth -= 1
        elif token[0] == "}" and text.startswith("}", position):
            position += 1
        yield token["name"] or ("{" if token[0] == "{{" else token[0]), bool(token["name"])
