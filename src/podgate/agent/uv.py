"""uv on the pod: finding it, and asking what it would do."""

from __future__ import annotations

import json
import os
import re
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from typing import Mapping, TypedDict

from podgate.agent import commands
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site

OLDEST = (0, 9, 19)  # From here on, a dry run's report lists its changes.
STALE_LOCK = ("needs to be updated", "No solution found", "Network connectivity is disabled")


class DryRun(TypedDict):
    replaces: bool  # uv would wipe the venv, and lists no removal for that.
    installs: dict[str, str]
    uninstalls: dict[str, str]


def own_uv() -> str:
    return os.path.expanduser("~/.cache/podgate/tools/bin/uv")


def find(env: Mapping[str, str]) -> str | None:
    usual = [os.path.expanduser(f"~/{folder}/bin") for folder in (".local", ".cargo")]
    return commands.find("uv", os.pathsep.join([os.path.dirname(own_uv()), env.get("PATH", ""), *usual]))


def is_recent(program: str, env: Mapping[str, str]) -> bool:
    version = re.search(r"(\d+)\.(\d+)\.(\d+)", commands.run([program, "--version"], env, 60).out)
    return bool(version and tuple(map(int, version.groups())) >= OLDEST)


class Uv:
    def __init__(self, site: Site, env: Mapping[str, str], seconds: float) -> None:
        program = find(env)
        if program is None:
            raise AgentError("uv is not installed; `podgate sync` installs it")
        self._program, self._extras, self._seconds = program, site["extras"], seconds
        # uv ignores VIRTUAL_ENV, and these three would override the flags that are given here.
        overriding = ("UV_FROZEN", "UV_LOCKED", "UV_NO_SYNC")
        self._env = {name: value for name, value in env.items() if name not in overriding}
        self._env.update(UV_PROJECT_ENVIRONMENT=site["venv"], NO_COLOR="1", UV_NO_PROGRESS="1")

    def attempt(self, project: str, *arguments: str) -> commands.Output:
        return commands.run([self._program, *arguments], self._env, self._seconds, project)

    def __call__(self, project: str, *arguments: str) -> str:
        output = self.attempt(project, *arguments)
        if output.status:
            raise failure(output)
        return output.out

    def start(self, *arguments: str) -> Popen[str]:
        """For a job that follows what uv says. It stays in the job's process group, and so ends with it."""
        env = {name: value for name, value in self._env.items() if name != "UV_NO_PROGRESS"}
        argv = [self._program, *arguments]
        return Popen(argv, env=env, cwd="/", errors="replace", stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)

    def lock_is_stale(self, project: str) -> bool:
        """Offline: a current lock needs no index, so needing one shows that it is not current."""
        output = self.attempt(project, "lock", "--check", "--offline")
        if output.status and not any(sign in output.err for sign in STALE_LOCK):
            raise failure(output)
        return bool(output.status)

    def sync(self, project: str, *flags: str) -> str:
        return self(project, "sync", *(f"--extra={extra}" for extra in self._extras), *flags)

    def dry_run(self, project: str, *flags: str) -> DryRun:
        """The exit status of a dry run is 0 on drift too, so only its report tells."""
        text = self.sync(project, "--dry-run", "--output-format=json", *flags)
        try:
            report = json.loads(text)["sync"]
            changes: dict[str, dict[str, str]] = {"installed": {}, "uninstalled": {}, "reinstalled": {}}
            for change in report["changes"]:
                changes[change["action"]][change["name"]] = change.get("version") or ""
            replaces = {"check": False, "create": False, "update": False, "replace": True}[report["action"]]
        except (ValueError, KeyError, TypeError):
            message = f"{self._program} reports in a form that podgate does not know"
            raise AgentError(f"{message}; `podgate sync` installs a newer uv") from None
        installs = {**changes["reinstalled"], **changes["installed"]}
        uninstalls = {**changes["reinstalled"], **changes["uninstalled"]}
        return DryRun(replaces=replaces, installs=installs, uninstalls=uninstalls)


def failure(output: commands.Output) -> AgentError:
    lines = [line.strip() for line in output.err.splitlines()]
    start = next((n for n, line in enumerate(lines) if line.startswith(("error", "\xd7"))), None)
    said = lines[-1:] if start is None else lines[start : start + 4]
    return AgentError("uv: " + commands.without_passwords(" ".join(filter(None, said))[:500]))
