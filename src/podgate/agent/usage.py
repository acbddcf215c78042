"""What the pod's processes are using. They are named by program and number: arguments can hold secrets."""

from __future__ import annotations

import functools
import itertools
import os
import re
from typing import Callable, Iterator, TypedDict, TypeVar

from podgate.agent import commands, files, processes, venvs
from podgate.agent.protocol import LAUNCH, AgentError
from podgate.agent.site import MANAGED, Site, own_path

TITLE = re.compile(r"[\w-]+: ")  # As in `sshd: root@notty`, which names no program.
WAITING = ("bash", "zsh", "fish", "sh", "screen", "SCREEN", "ssh-agent")

T = TypeVar("T")


class User(TypedDict):
    pid: int
    program: str
    uses: str


class Activity(TypedDict):
    foreign: list[User]
    working: bool  # Something runs in a venv of the lab's.


class Process:
    """Another user's process shows only its command line."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        line = self._read("cmdline")
        self.argv = line.split("\0")[:-1]
        # Another of podgate's agents uses only what it has open, whichever python3 happened to start it.
        self.is_agent = LAUNCH in line

    @functools.cached_property
    def cwd(self) -> str:
        return self._link("cwd")

    def as_user(self, uses: str) -> User:
        return User(pid=self.pid, program=self._read("comm").strip(), uses=uses)

    def variable(self, name: str) -> str | None:
        """As it was when the program started."""
        found = re.search(rf"(?:^|\0){name}=([^\0]*)", self._read("environ"))
        return found[1] if found else None

    def venv(self) -> str | None:
        if self.is_agent:
            return None
        program = self.argv[0]
        if not program.startswith("/") and not TITLE.match(program) and (found := self._resolve(program)):
            program = found
        if program.startswith("/") and (owner := _venv_of(program)):
            return owner
        if self._link("exe").rpartition("/")[2].startswith("python"):
            # It may have renamed itself, or its venv may be deleted. Its extension modules still tell.
            for path in self.mapped():
                match = re.match(r"(.*)/lib/python[\d.]+/site-packages/", path)
                if match and (path.endswith(" (deleted)") or venvs.is_environment(match[1])):
                    return match[1]
        return None

    def mapped(self) -> list[str]:
        return re.findall(r"^(?:\S+ +){5}(/.*)$", self._read("maps"), re.M)

    def open_files(self) -> list[str]:
        try:
            return [self._link(f"fd/{number}") for number in os.listdir(f"/proc/{self.pid}/fd")]
        except OSError:
            return []

    def paths(self) -> Iterator[str]:
        """All that it has open, runs from, stands in or was told about."""
        yield from self.open_files()
        if self.is_agent:
            return
        yield from (self.cwd, self._link("exe"), self.venv() or "", *self.mapped())
        yield from self._activated()
        # On a local pod the command that asks names the folder too.
        for argument in itertools.takewhile(lambda word: os.path.basename(word) != "podgate", self.argv):
            named = argument.partition("=")[2] if argument.startswith("-") else argument
            if named and (named.startswith("/") or self.cwd):
                yield os.path.realpath(os.path.join(self.cwd, named))

    def _activated(self) -> Iterator[str]:
        """A launcher between two steps has nothing open. An idle prompt, or the image's own PATH, is no use."""
        names = [os.path.basename(word).lstrip("-") for word in self.argv]
        is_idle = names[0] in WAITING and all(word.startswith("-") for word in self.argv[1:])
        if is_idle or names[0].startswith("tmux") or "podgate" in names:
            return
        yield from map(os.path.realpath, self._search_paths() - _inherited_by_all())

    def _search_paths(self) -> set[str]:
        values = re.findall(r"(?:^|\0)(?:VIRTUAL_ENV|PATH|PYTHONPATH)=([^\0]*)", self._read("environ"))
        return {path for value in values for path in value.split(":") if path.startswith("/")}

    def _resolve(self, program: str) -> str | None:
        if "/" in program:
            return os.path.join(self.cwd, program) if self.cwd else None
        search = self.variable("PATH")
        return commands.find(program, search) if search else None

    def _read(self, name: str) -> str:
        try:
            return files.read_bytes(f"/proc/{self.pid}/{name}").decode(errors="surrogateescape")
        except OSError:
            return ""

    def _link(self, name: str) -> str:
        try:
            return os.readlink(f"/proc/{self.pid}/{name}")
        except OSError:
            return ""


_venv_of = functools.lru_cache(None)(venvs.venv_of)  # Many processes run the same few programs.


@functools.lru_cache(None)
def _inherited_by_all() -> set[str]:
    return Process(1)._search_paths()


def running(look: Callable[[Process], T | None]) -> list[tuple[Process, T]]:
    """Each process in which `look` finds something, with that. This agent and what it has started are left out."""
    if not os.path.exists("/proc/self/cmdline"):
        raise AgentError("this system has no /proc, so its processes cannot be seen")
    _venv_of.cache_clear()
    seen = ((process, look(process)) for process in map(Process, processes.pids()) if process.argv)
    return [(process, found) for process, found in seen if found and processes.lives_apart(process.pid)]


def users(folders: list[str]) -> list[User]:
    """The processes that use anything in these folders."""
    real = [os.path.realpath(folder) for folder in folders]

    def used(process: Process) -> str | None:
        return next((path for path in process.paths() if any(files.within(path, top) for top in real)), None)

    return [process.as_user(path) for process, path in running(used)]


def holds_a_gpu(process: Process) -> bool:
    return any(re.fullmatch(r"/dev/nvidia\d+", path) for path in process.open_files())


def activity(site: Site, controller: str | None) -> Activity:
    """The provider's own services are left out: a process counts if it is in the workspace or on a GPU."""
    named = (site["venv"], site["trainer_venv"])
    canonical = {os.path.realpath(venv) for venv in named if venv and venv != MANAGED}
    own = os.path.realpath(own_path(site))
    ours = [os.path.realpath(path) for path in (site["workspace"], *venvs.stale_paths(site))]
    found = Activity(foreign=[], working=False)
    for process, venv in running(Process.venv):
        if venv in canonical or files.within(venv, os.path.join(own, "venvs")):
            found["working"] = True
        elif venv != controller and not files.within(venv, own):
            inside = any(files.within(path, folder) for path in (venv, process.cwd) for folder in ours)
            if inside or holds_a_gpu(process):
                found["foreign"].append(process.as_user(venv))
                found["working"] = True
    return found
