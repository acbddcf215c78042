"""A lab's own script as a run: whether it may be run, and the sealing of what it wrote."""

from __future__ import annotations

import os
import re
import shutil
from typing import Any, Iterator, Mapping, TypedDict

from podgate.agent import files, own_modules, run_folder, scripts, seals
from podgate.agent.environment import interpreter, job_environment
from podgate.agent.findings import Finding, examples
from podgate.agent.git import Git, git_in
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site

OWN_GPUS = re.compile(r"--num_(?:gpus|accelerators)\b")


class Script(TypedDict):
    path: str
    sha256: str
    root: str  # The top of its checkout, where it is started.
    commit: str | None
    imports: dict[str, str]  # Hashes, by path from the root.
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
    summary: Mapping[str, object]  # The keys of messages.Summary that are known before it runs.


def inspect(site: Site, candidates: list[str], words: list[str], to_send: bool = False) -> Inspected:
    """The first of the paths that exists. `words` are the arguments and variables that it would get."""
    path = next((os.path.realpath(path) for path in candidates if os.path.isfile(path)), None)
    if path is None:
        message = f"There is no script at {' or '.join(candidates)}"
        synced = "Commit and push it, and run `podgate sync`."
        fix = synced if site["project"] else "Commit it beside the recipe."
        missing = Finding("command.missing", "error", message, fix)
        return Inspected(script=None, findings=[missing.as_json()])
    folder = os.path.dirname(path)
    git = git_in(folder, job_environment(site), site["policy"]["probe_seconds"])
    commit = git.commit("HEAD") if git else None
    root = git("rev-parse", "--show-toplevel") if git and commit else folder
    imported = own_modules.imported(path, root) if _is_python(path) else {}
    if to_send and git and commit:
        tracked = set(Git(root, os.environ, 60).tracked())
        imported = own_modules.with_named(path, root, imported, words, tracked)
    modules = [os.path.join(root, module) for module in imported]
    found = [*_unlike_git(git, path, modules), *_hazards(site, path, words)]
    script = Script(
        path=path,
        sha256=files.sha256_of(path),
        root=root,
        commit=commit,
        imports=imported,
        launcher=_launcher(path, site),
    )
    return Inspected(script=script, findings=[finding.as_json() for finding in found])


def code_of(script: Mapping[str, Any]) -> dict[str, str]:
    """The hashes of a script and of what it imports, by names that are the same on every pod."""
    return {os.path.relpath(script["path"], script["root"]): script["sha256"], **script["imports"]}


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


def _unlike_git(git: Git | None, path: str, modules: list[str]) -> Iterator[Finding]:
    """Hashes are compared, since `git status` believes times and --assume-unchanged."""
    name = os.path.basename(path)
    committed = git.attempt("rev-parse", "--verify", "--quiet", f"HEAD:./{name}").out.strip() if git else ""
    if not git or not committed:
        yield Finding("command.untracked", "error", f"{path} is not in git", "Commit it to the project.")
        return
    own, *hashes = git("hash-object", "--", name, *modules).split()
    if own != committed:
        yield Finding("command.modified", "error", f"{path} differs from its commit", "Commit the change.")
    # These only warn, since a generated or ignored module is common.
    held = git("ls-tree", "-r", "--full-tree", "HEAD") if modules else ""
    if loose := [module for module, blob in zip(modules, hashes) if blob not in held]:
        message = examples(f"{name} uses files that the checkout's commit does not hold", loose)
        fix = "Commit them, so that the run can be repeated."
        yield Finding("command.loose_import", "warning", message, fix)


def _hazards(site: Site, path: str, words: list[str]) -> Iterator[Finding]:
    name = os.path.basename(path)
    stale = [f"{name}:{found['line']}: {found['text']}" for found in scripts.mentions([path], site)]
    stale += [f"the recipe: {found['text']}" for found in scripts.mentions_in("", words, site)]
    if stale:
        message = examples("The command names a stale folder", stale)
        yield Finding("command.stale_path", "error", message, f"Point that at {site['venv']}, or remove it.")
    text = "\n".join([files.read_text(path, scripts.SCRIPT_BYTES) or "", *words])
    if "deepspeed" in text and (flag := OWN_GPUS.search(text)):
        message = (
            f"With {flag[0]}, DeepSpeed's launcher takes GPUs from the first on, which may be another run's"
        )
        yield Finding("command.takes_gpus", "warning", message, "Leave it out: the run's own are then used.")


def _launcher(path: str, site: Site) -> list[str]:
    """Python is always the canonical venv's, whatever the script's first line names."""
    if _is_python(path):
        return [interpreter(site["venv"])]
    return [] if _shebang(path) and os.access(path, os.X_OK) else ["bash"]


def _is_python(path: str) -> bool:
    return path.endswith(".py") or "python" in _shebang(path)


def _shebang(path: str) -> str:
    first = (files.read_text(path, 200) or "").partition("\n")[0]
    return first if first.startswith("#!") else ""
