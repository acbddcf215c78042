"""The project's checkout."""

from __future__ import annotations

import os
import time
from typing import Mapping, TypedDict

from podgate.agent import commands
from podgate.agent.protocol import AgentError

BEFORE_PATH = {"1": 8, "u": 10}  # The fields in the status of a changed file, and of an unmerged one.
TRACKING = "%(upstream:remotename) %(upstream:remoteref) %(upstream:short)"


class Checkout(TypedDict):
    commit: str
    branch: str | None
    changed: list[str]  # Tracked files only.


class Upstream(TypedDict):
    name: str
    behind: bool


class Git:
    """git in one folder. All calls share one deadline, and none asks for a password."""

    def __init__(self, folder: str, env: Mapping[str, str], seconds: float) -> None:
        self.folder, self._seconds, self._end = folder, seconds, time.monotonic() + seconds
        self._env = {**env, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}

    def attempt(self, *arguments: str) -> commands.Output:
        seconds = max(0.01, self._end - time.monotonic())
        try:
            return commands.run(["git", *arguments], self._env, seconds, self.folder)
        except commands.Timeout:
            raise commands.Timeout(f"git gave no answer in {self._seconds:g} s") from None

    def __call__(self, *arguments: str) -> str:
        output = self.attempt(*arguments)
        if output.status:
            signs = ("fatal:", "error:", "\t")  # The files that git means are on indented lines of their own.
            causes = [line.strip() for line in output.err.splitlines() if line.startswith(signs)]
            cause = commands.without_passwords(" ".join(causes[:6]) or output.complaint)
            raise AgentError(f"git {arguments[0]}: {cause}")
        return output.out.rstrip("\n")

    def commit(self, name: str) -> str | None:
        return self.attempt("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}").out.strip() or None

    def contains(self, later: str, earlier: str) -> bool:
        return self.attempt("merge-base", "--is-ancestor", earlier, later).status == 0

    def branch(self) -> str | None:
        return self.attempt("symbolic-ref", "--quiet", "--short", "HEAD").out.strip() or None

    def tracked(self, *paths: str) -> list[str]:
        """The files at or below these paths, or in the whole folder."""
        return self("ls-files", "-z", "--", *(f":(literal){path}" for path in paths)).split("\0")[:-1]

    def checkout(self) -> Checkout:
        status = self("status", "--porcelain=v2", "--branch", "-z", "--untracked-files=no", "--no-renames")
        lines = status.split("\0")
        headers = dict(line[2:].partition(" ")[::2] for line in lines if line.startswith("# "))
        changed = [line.split(" ", BEFORE_PATH[line[0]])[-1] for line in lines if line[:1] in BEFORE_PATH]
        commit, branch = headers["branch.oid"], headers["branch.head"]
        # In brackets git says that there is none. A branch may have such a name, too.
        return Checkout(
            commit=self("rev-parse", "HEAD") if commit.startswith("(") else commit,
            branch=self.branch() if branch.startswith("(") else branch,
            changed=changed,
        )

    def tracking(self, branch: str | None) -> tuple[str, str, str] | None:
        """The remote that a branch follows, the ref there, and our copy's name."""
        parts = self("for-each-ref", f"--format={TRACKING}", f"refs/heads/{branch}").split() if branch else []
        return (parts[0], parts[1], parts[2]) if len(parts) == 3 else None

    def upstream(self) -> Upstream | None:
        """Asks the remote and fetches nothing, since a check changes no pod."""
        fields = f"--format=%(HEAD) %(objectname) {TRACKING} %(upstream:trackshort)"
        branches = self("for-each-ref", fields, "--points-at=HEAD", "refs/heads").splitlines()
        own = next((line.split() for line in branches if line.startswith("*")), [])
        if len(own) < 5:
            return None
        _, commit, remote, ref, name, *standing = own
        if standing in (["<"], ["<>"]):
            return Upstream(name=name, behind=True)
        listed = self("ls-remote", remote, ref).splitlines()
        tips = [line.split()[0] for line in listed if line.endswith(f"\t{ref}")]
        if not tips:
            return None
        return Upstream(name=name, behind=tips[0] != commit and not self.contains("HEAD", tips[0]))


def is_checkout(folder: str) -> bool:
    """Whether the folder is in a git checkout, whose top may be further up."""
    parent = os.path.dirname(folder)
    is_top = os.path.exists(os.path.join(folder, ".git"))
    return os.path.isdir(folder) and (is_top or (parent != folder and is_checkout(parent)))


def git_in(folder: str, env: Mapping[str, str], seconds: float) -> Git | None:
    return Git(folder, env, seconds) if is_checkout(folder) else None
