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
PATH = re.compile(r"[\w.][\w./-]*")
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


def with_named(
    script: str, root: str, found: dict[str, str], words: list[str], tracked: set[str]
) -> dict[str, str]:
    """Add the tracked files that the code or its arguments name, as a launcher does its program, and their imports."""
    own, found = os.path.relpath(script, root), dict(found)
    unread = [own, *found]
    while unread:
        holder = unread.pop()
        text = files.read_text(os.path.join(root, holder)) or ""
        spelt = PATH.findall(" ".join([text, *words]) if holder == own else text)
        starts = ("", os.path.dirname(holder))
        named = {os.path.normpath(os.path.join(start, word)) for word in spelt for start in starts}
        for path in (os.path.join(root, name) for name in sorted(named & tracked)):
            if os.path.isfile(path):
                more = imported(path, root) if path.endswith(".py") else {}
                more[os.path.relpath(path, root)] = files.sha256_of(path)
                code = (name for name in more if name.endswith((".py", ".sh")))
                unread += [name for name in code if name not in (own, *found)]
                found.update(more)
    return {name: found[name] for name in sorted(found) if name != own}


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
