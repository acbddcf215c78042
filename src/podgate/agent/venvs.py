"""What the canonical venv really is, and which stale ones are still there."""

from __future__ import annotations

import json
import os
from typing import Mapping, TypedDict

from podgate.agent import commands
from podgate.agent.environment import interpreter

ASK = "import json,sys;print();print(json.dumps([sys.prefix,'%d.%d.%d'%sys.version_info[:3]]))"


class Venv(TypedDict):
    path: str  # With links resolved, like `prefix`.
    broken: str | None
    prefix: str | None
    python: str | None


class StaleFolder(TypedDict):
    path: str
    has_venv: bool


def inspect(venv: str, env: Mapping[str, str], seconds: float) -> Venv:
    found = Venv(path=os.path.realpath(venv), broken=None, prefix=None, python=None)
    python = interpreter(venv)
    if not os.path.exists(python):
        dangling = os.path.islink(python)
        found["broken"] = f"{python} points to nothing" if dangling else f"{python} does not exist"
        return found
    try:
        output = commands.run([python, "-I", "-c", ASK], env, seconds)
    except OSError as error:
        found["broken"] = f"{python} does not start: {error.strerror}"
        return found
    try:
        prefix, found["python"] = json.loads(output.out.splitlines()[-1])
        found["prefix"] = os.path.realpath(prefix)
    except (ValueError, IndexError, TypeError):
        found["broken"] = f"{python} does not start: {output.complaint}"
    return found


def spellings(folder: str) -> list[str]:
    """A folder's name as given, with hyphens and with underscores."""
    parent, name = os.path.split(folder)
    names = (name, name.replace("_", "-"), name.replace("-", "_"))
    return [os.path.join(parent, spelling) for spelling in dict.fromkeys(names)]


def stale_folders(stale: list[str]) -> list[StaleFolder]:
    paths = dict.fromkeys(path for folder in stale for path in spellings(folder))
    return [
        StaleFolder(path=path, has_venv=_present(os.path.join(path, ".venv")))
        for path in paths
        if _present(path)
    ]


def _present(path: str) -> bool:
    """Unlike `os.path.lexists`, this does not read "permission denied" as "absent"."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True
