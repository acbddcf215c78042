"""The files of a checkout that a Python script imports.

Statements are matched and not parsed, since the pod's python3 may be older than the script's syntax.
"""

from __future__ import annotations

import os
import re
from typing import Iterator

from podgate.agent import files

STATEMENT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from\b[ \t]*(?P<dots>\.*)[ \t]*(?P<module>[\w.]*)[ \t]*)?"
    r"\bimport\b[ \t]*(?P<names>\([^)]*\)|[^\n;]*)",
    re.MULTILINE,
)
COMMENT_OR_CONTINUATION = re.compile(r"#.*|\\\r?\n|^\ufeff")


def imported(script: str, root: str) -> dict[str, str]:
    """Their hashes by path from `root`. What they import counts too, also inside a function."""
    tops = [os.path.dirname(script), root, os.path.join(root, "src")]
    found, unread = {script}, [script]
    while unread:
        for module in _modules(unread.pop(), tops):
            for path in (f"{module}.py", os.path.join(module, "__init__.py")):
                if path not in found and os.path.isfile(path):
                    found.add(path)
                    unread.append(path)
    return {os.path.relpath(path, root): files.sha256_of(path) for path in sorted(found - {script})}


def _modules(path: str, tops: list[str]) -> Iterator[str]:
    """Where each imported name and the packages above it could be, without the ending."""
    source = COMMENT_OR_CONTINUATION.sub(" ", files.read_text(path) or "")
    for statement in STATEMENT.finditer(source):
        names = re.findall(r"[\w.]+|\*", re.sub(r"\bas\s+\w+", "", statement["names"]))
        dots = len(statement["dots"] or "")
        for top in [os.path.normpath(path + "/.." * dots)] if dots else tops:
            for name in names:
                parts = [part for part in f"{statement['module'] or ''}.{name}".split(".") if part]
                yield from (os.path.join(top, *parts[:depth]) for depth in range(1, len(parts) + 1))
            if dots:
                yield os.path.join(top, "__init__")
