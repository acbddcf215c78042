"""What the canonical venv really is, what leads past it, and which stale ones are still there."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from typing import Iterator, Mapping, TypedDict

from podgate.agent import commands, files
from podgate.agent.environment import interpreter
from podgate.agent.packages import Library, installed
from podgate.agent.site import Site, has_only_managed_venv

# Importing json for this, or a tidy exit, would each take about as long as starting the interpreter.
ASK = (
    "import os,sys;facts=['',sys.prefix,'%d.%d.%d'%sys.version_info[:3]]+sys.path;"
    "print();print(ascii('\\0'.join(facts)),flush=True);os._exit(0)"
)
# Found in another venv on PATH, these would start a job there.
LAUNCH_TOOLS = ("python3", "accelerate", "torchrun", "deepspeed")
# A plain shebang, or the /bin/sh form that installers write for long paths and paths with spaces.
SHEBANG = re.compile(
    r"""#!/bin/sh\n'''exec' ["']?(/[^\n]+?)["']? "\$0"|#! ?(/[^\n]*?/python[\d.]*)(?:\s|$)"""
)


class Stray(TypedDict):
    what: str
    venv: str


class Venv(TypedDict):
    broken: str | None
    python: str | None
    strays: list[Stray]
    libraries: dict[str, Library]


class StaleFolder(TypedDict):
    path: str
    has_venv: bool


def is_environment(folder: str) -> bool:
    """A venv, or one of conda's."""
    return os.path.isfile(f"{folder}/pyvenv.cfg") or os.path.isdir(f"{folder}/conda-meta")


def canonical(site: Site, env: Mapping[str, str], seconds: float) -> Venv:
    return _unread(None) if has_only_managed_venv(site) else inspect(site["venv"], env, seconds)


def inspect(venv: str, env: Mapping[str, str], seconds: float) -> Venv:
    python = interpreter(venv)
    if not os.path.exists(python):
        fault = "points to nothing" if os.path.islink(python) else "does not exist"
        return _unread(f"{python} {fault}")
    try:
        output = commands.run([python, "-I", "-c", ASK], env, seconds)
    except OSError as error:
        return _unread(f"{python} does not start: {error.strerror}")
    try:
        said = output.out.splitlines()[-1][1:-1].encode().decode("unicode_escape")
        _, prefix, version, *search_path = said.split("\0")
    except (ValueError, IndexError, TypeError):
        return _unread(f"{python} does not start: {output.complaint}")
    scripts = [(f"The shebang of `{os.path.basename(path)}`", owner) for path, owner in shebangs(venv)]
    strays = foreign(venv, [(f"The interpreter {python}", prefix), *_on_path(env), *scripts])
    return Venv(broken=None, python=version, strays=strays, libraries=installed(search_path))


def _unread(broken: str | None) -> Venv:
    return Venv(broken=broken, python=None, strays=[], libraries={})


def caller(venv: str) -> list[Stray]:
    """For the stand-alone check, which is started by the interpreter that the caller means to use."""
    active = [("VIRTUAL_ENV", os.environ["VIRTUAL_ENV"])] if os.environ.get("VIRTUAL_ENV") else []
    return foreign(venv, [(f"The calling interpreter {sys.executable}", sys.prefix), *active])


def foreign(venv: str, owners: list[tuple[str, str]]) -> list[Stray]:
    real = os.path.realpath(venv)
    others = {owner for owner in {owner for _, owner in owners} if os.path.realpath(owner) != real}
    return [Stray(what=what, venv=owner) for what, owner in owners if owner in others]


def venv_of(program: str) -> str | None:
    """The venv in whose bin folder a program lies. The program itself is not resolved: it links out."""
    folder = os.path.dirname(os.path.realpath(os.path.dirname(program)))
    return folder if is_environment(folder) else None


def _on_path(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name in ("python", *LAUNCH_TOOLS):
        program = commands.find(name, env.get("PATH"))
        owner = program and venv_of(program)
        if owner:
            yield f"`{name}` on a job's PATH", owner


def shebangs(venv: str) -> Iterator[tuple[str, str]]:
    """Each Python script in the venv's bin folder, with the installation that it starts."""
    folder = os.path.join(venv, "bin")
    for script in sorted(os.scandir(folder), key=os.fspath) if os.path.isdir(folder) else ():
        with contextlib.suppress(OSError):
            match = SHEBANG.match(files.read_text(script.path, 1024) or "") if script.is_file() else None
            if match:
                yield script.path, os.path.dirname(os.path.dirname(match[1] or match[2]))


def spellings(folder: str) -> list[str]:
    """A folder's name as given, with hyphens and with underscores."""
    parent, name = os.path.split(folder)
    names = (name, name.replace("_", "-"), name.replace("-", "_"))
    return [os.path.join(parent, spelling) for spelling in dict.fromkeys(names)]


def stale_paths(site: Site) -> list[str]:
    """Each stale folder in all its spellings, except one that happens to be the current project's."""
    given = site["policy"]["stale"]
    current = [path for path in (site["project"], site["venv"]) if path]
    paths = dict.fromkeys(path for folder in given for path in spellings(folder))
    return [path for path in paths if path in given or not any(files.within(c, path) for c in current)]


def stale_folders(site: Site) -> list[StaleFolder]:
    present = filter(_present, stale_paths(site))
    return [StaleFolder(path=path, has_venv=_present(os.path.join(path, ".venv"))) for path in present]


def _present(path: str) -> bool:
    """Unlike `os.path.lexists`, this does not read "permission denied" as "absent"."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True
