"""The .env file's part of a sync. Values go in, and only names come out."""

from __future__ import annotations

import os
import tempfile
from typing import Literal, Mapping

from podgate.agent import dotenv, files
from podgate.agent.environment import env_file
from podgate.agent.findings import Finding, Refusal
from podgate.agent.git import git_in
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site

Edit = Literal["add", "change", "protect"]  # To protect is to make the file private.


def plan(site: Site, values: dict[str, str], env: Mapping[str, str]) -> dict[str, Edit]:
    path = env_file(site)
    git = git_in(os.path.dirname(path), env, site["policy"]["probe_seconds"])
    if values and git and git("ls-files", "--", ".env"):
        message = f"git tracks {path}, so a secret in it could be pushed"
        raise Refusal(Finding("env.tracked", "error", message, "Run `git rm --cached .env`, and commit."))
    present = dotenv.parse(files.read_text(path) or "", {}) if values else {}
    edits: dict[str, Edit] = {}
    for name, value in values.items():
        if present.get(name) != value:
            edits[name] = "change" if present.get(name) else "add"
        elif is_open(site) and _keeps_modes(os.path.dirname(os.path.realpath(path))):
            edits[name] = "protect"
    return edits


def apply(site: Site, approved: dict[str, Edit], values: dict[str, str], env: Mapping[str, str]) -> None:
    path, edits = env_file(site), plan(site, values, env)
    for name, edit in edits.items():
        if edit == "change" and approved.get(name) != "change":
            raise AgentError(f"{name} in {path} has changed since the plan was made")
    if not edits:
        return
    git = git_in(os.path.dirname(path), env, site["policy"]["probe_seconds"])
    if git and git.attempt("check-ignore", "--quiet", ".env").status:
        exclude = os.path.join(git.folder, git("rev-parse", "--git-path", "info/exclude"))
        files.write_atomically(exclude, [os.fsencode(files.read_text(exclude) or ""), b"\n.env\n"])
    text = dotenv.merge(files.read_text(path) or "", {name: values[name] for name in edits})
    files.write_atomically(os.path.realpath(path), [text.encode(errors="surrogateescape")], mode=0o600)


def is_open(site: Site) -> bool:
    """Whether others can read the file. Some network volumes ignore the mode that it is given."""
    return bool(os.stat(env_file(site)).st_mode & 0o077)


def _keeps_modes(folder: str) -> bool:
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".podgate-", suffix=".tmp") as private:
        return not os.stat(private.name).st_mode & 0o077
