"""A lab's own script as a run: whether it may be run, and the sealing of what it wrote."""

from __future__ import annotations

import os
import shutil
from typing import Any, TypedDict

from podgate.agent import files, run_folder, scripts, seals
from podgate.agent.environment import interpreter, job_environment
from podgate.agent.findings import Finding, examples
from podgate.agent.git import Git, is_checkout
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site


class Script(TypedDict):
    path: str
    sha256: str
    root: str  # The top of its checkout, where it is started.
    commit: str | None
    launcher: list[str]


class Inspected(TypedDict):
    script: Script | None
    findings: list[dict[str, str]]


class Command(TypedDict):
    cwd: str
    env: dict[str, str]
    output: str
    named: bool  # The recipe names the output, so the script must write one.
    fingerprint: str
    summary: dict[str, Any]


def inspect(site: Site, candidates: list[str], words: list[str]) -> Inspected:
    """The first of the paths that exists. `words` are the arguments and variables that it would get."""
    path = next((os.path.realpath(path) for path in candidates if os.path.isfile(path)), None)
    if path is None:
        message = f"There is no script at {' or '.join(candidates)}"
        missing = Finding("command.missing", "error", message, "Commit and push it, and run `podgate sync`.")
        return Inspected(script=None, findings=[missing.as_json()])
    folder, name = os.path.split(path)
    git = Git(folder, job_environment(site), site["policy"]["probe_seconds"]) if is_checkout(folder) else None
    commit = git.commit("HEAD") if git else None
    found = []
    # Hashes are compared, since `git status` believes times and --assume-unchanged.
    committed = git.attempt("rev-parse", "--verify", "--quiet", f"HEAD:./{name}").out.strip() if git else ""
    if not git or not committed:
        found.append(
            Finding("command.untracked", "error", f"{path} is not in git", "Commit it to the project.")
        )
    elif git("hash-object", "--", name) != committed:
        found.append(
            Finding("command.modified", "error", f"{path} differs from its commit", "Commit the change.")
        )
    stale = [f"{name}:{found['line']}: {found['text']}" for found in scripts.mentions([path], site)]
    stale += [f"the recipe: {found['text']}" for found in scripts.mentions_in("", words, site)]
    if stale:
        fix = f"Point that at {site['venv']}, or remove it."
        found.append(
            Finding("command.stale_path", "error", examples("The command names a stale folder", stale), fix)
        )
    script = Script(
        path=path,
        sha256=files.sha256_of(path),
        root=git("rev-parse", "--show-toplevel") if git and commit else folder,
        commit=commit,
        launcher=_launcher(path, site),
    )
    return Inspected(script=script, findings=[finding.as_json() for finding in found])


def is_taken(path: str) -> bool:
    return bool(os.listdir(path)) if os.path.isdir(path) else os.path.lexists(path)


def make_way(command: Command, attempt: int) -> None:
    """A name with an ending may be meant for a file, so only its folder is made."""
    output = command["output"]
    if attempt > 1:
        run_folder.set_aside(output, f"attempt-{attempt - 1}")
    if is_taken(output):
        raise AgentError(f"{output} is not empty, and the script could replace what is there")
    os.makedirs(os.path.dirname(output) if os.path.splitext(output)[1] else output, exist_ok=True)


def conclude(folder: str, command: Command, log: str, seconds: float) -> None:
    output, own = command["output"], os.path.join(folder, "output")
    silent = not command["named"] and not is_taken(output)
    if silent or os.path.isfile(output):
        os.makedirs(own, exist_ok=True)
        if not files.within(output, own) or silent:
            shutil.copy(log if silent else output, own)
        output = own
    seal = seals.seal(output, command["fingerprint"])
    ended = {"minutes": seconds / 60, "finished": run_folder.now(), "wrote_nothing": silent}
    summary = {**command["summary"], **ended, "adapter_dir": output, "files": seal["files"], "seal": seal}
    files.write_json(os.path.join(folder, run_folder.SUMMARY), summary)


def _launcher(path: str, site: Site) -> list[str]:
    """Python is always the canonical venv's, whatever the script's first line names."""
    first = (files.read_text(path, 200) or "").partition("\n")[0]
    if path.endswith(".py") or (first.startswith("#!") and "python" in first):
        return [interpreter(site["venv"])]
    return [] if first.startswith("#!") and os.access(path, os.X_OK) else ["bash"]
