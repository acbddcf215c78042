"""The checkout's part of a sync."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from typing import Iterator, Literal, Mapping, TypedDict

from podgate.agent.findings import Finding, Refusal
from podgate.agent.git import Git, is_checkout
from podgate.agent.protocol import AgentError
from podgate.agent.rules.code import uncommitted

SECONDS = 1800
# The files from which uv plans.
METADATA = ("pyproject.toml", "uv.lock", "uv.toml", ".python-version", "setup.py", "setup.cfg")


class Move(TypedDict):
    action: Literal["none", "clone", "fast-forward", "switch"]
    before: str | None
    after: str
    branch: str | None


def plan(project: str, repo: str | None, ref: str | None, env: Mapping[str, str], seconds: float) -> Move:
    """Fetches, and leaves the working tree as it is. `seconds` is how long git may take to say its state."""
    if not is_checkout(project):
        git = _stage_clone(project, repo, env)
        ref = ref or git("symbolic-ref", "--short", "refs/remotes/origin/HEAD").partition("/")[2]
        after, branch = _target(git, ref)
        _check_out(git, after, branch)
        return Move(action="clone", before=None, after=after, branch=branch)
    try:
        found = Git(project, env, seconds).checkout()
    except AgentError as error:
        fix = "Make `git status` work there, or raise policy.probe_seconds."
        message = f"Could not check the checkout: {error}"
        raise Refusal(Finding("git.unknown", "unknown", message, fix)) from None
    if found["changed"]:
        raise Refusal(uncommitted(found["changed"], "error"))
    git, before = Git(project, env, SECONDS), found["commit"]
    if ref or git.tracking(found["branch"]):
        git("fetch", "--all", "--tags" if ref else "--no-tags", "--quiet")
    after, branch = _target(git, ref or found["branch"] or before)
    if (after, branch) == (before, found["branch"]):
        return Move(action="none", before=before, after=after, branch=branch)
    leaves_it = found["branch"] is None and not git.contains(after, before)
    if leaves_it and not git("for-each-ref", "--count=1", "--contains", before):
        message = f"The commit {before[:10]} is on no branch or tag, and would be left behind"
        fix = "Run `git branch NAME` on the pod to keep it."
        raise Refusal(Finding("git.detached", "error", message, fix))
    forward = branch == found["branch"] and git.contains(after, before)
    action: Literal["fast-forward", "switch"] = "fast-forward" if forward else "switch"
    return Move(action=action, before=before, after=after, branch=branch)


def apply(project: str, move: Move, env: Mapping[str, str]) -> None:
    if move["action"] == "clone" and not is_checkout(project):
        os.rename(_staging(project), project)
    git = Git(project, env, SECONDS)
    found = git.checkout()
    if found["changed"] or found["commit"] not in (move["before"], move["after"]):
        raise AgentError(f"{project} has changed since the plan was made")
    if (found["commit"], found["branch"]) != (move["after"], move["branch"]):
        _check_out(git, move["after"], move["branch"])


@contextlib.contextmanager
def preview(project: str, move: Move, env: Mapping[str, str]) -> Iterator[str]:
    """A folder that looks to uv as the project will after the move.

    It lies beside the project, so that relative paths lead to the same places.
    """
    if move["action"] == "clone":
        yield _staging(project)
        return
    git = Git(project, env, SECONDS)
    names = git("diff", "--name-only", "-z", "--no-renames", "--relative", "HEAD", move["after"]).split("\0")
    changed = [name for name in names if os.path.basename(name) in METADATA]
    if not changed:
        yield project
        return
    with tempfile.TemporaryDirectory(prefix=".podgate-plan-", dir=os.path.dirname(project)) as shadow:
        for name in changed:
            os.makedirs(os.path.dirname(os.path.join(shadow, name)), exist_ok=True)
            shown = git.attempt("show", f"{move['after']}:./{name}")
            if shown.status == 0:
                with open(os.path.join(shadow, name), "wb") as file:
                    file.write(os.fsencode(shown.out))
        for folder in [os.path.relpath(parent, shadow) for parent, _, _ in os.walk(shadow)]:
            real = os.path.join(project, folder)
            for entry in os.listdir(real) if os.path.isdir(real) else ():
                name = os.path.normpath(os.path.join(folder, entry))
                if name not in changed and not os.path.lexists(os.path.join(shadow, name)):
                    os.symlink(os.path.join(project, name), os.path.join(shadow, name))
        yield shadow


def _target(git: Git, ref: str) -> tuple[str, str | None]:
    """The commit to go to, and the branch to be on. A branch only ever moves forward."""
    ours, tracking = git.commit(f"refs/heads/{ref}"), git.tracking(ref)
    upstream = tracking[2] if tracking else None if ours else f"refs/remotes/origin/{ref}"
    theirs = upstream and git.commit(upstream)
    if ours and theirs and not git.contains(theirs, ours):
        if git.contains(ours, theirs):
            return ours, ref
        message = f"The branch {ref} and its upstream each have commits that the other lacks"
        raise Refusal(Finding("git.diverged", "error", message, "Merge or rebase it on the pod, and push."))
    tip = theirs or ours
    commit = tip or git.commit(ref)
    if commit is None:
        message = f"There is no branch, tag or commit `{ref}`"
        raise Refusal(Finding("git.no_ref", "error", message, "Check the name, and that it is pushed."))
    return commit, ref if tip else None


def _check_out(git: Git, commit: str, branch: str | None) -> None:
    """By default git overwrites ignored files, and on a pod those are often the results."""
    is_new = branch and not git.commit(f"refs/heads/{branch}")
    git("checkout", "--quiet", "--no-overwrite-ignore", *(["-B", branch] if branch else ["--detach"]), commit)
    if is_new:
        git("branch", f"--set-upstream-to=origin/{branch}")


def _staging(project: str) -> str:
    return os.path.join(os.path.dirname(project), f".podgate-clone-{os.path.basename(project)}")


def _stage_clone(project: str, repo: str | None, env: Mapping[str, str]) -> Git:
    """A clone beside the project's place, which `apply` only has to rename."""
    if os.path.exists(project) and os.listdir(project):
        message = f"{project} has files, and is not a git checkout"
        raise Refusal(Finding("git.missing", "error", message, "Move them away, or correct `project:`."))
    if repo is None:
        message = f"There is no checkout at {project}, and nothing says what to clone"
        raise Refusal(
            Finding("git.missing", "error", message, "Run `podgate pods add POD --update --repo URL`.")
        )
    staging, parent = _staging(project), os.path.dirname(project)
    if not os.path.exists(staging):
        os.makedirs(parent, exist_ok=True)
        partial = tempfile.mkdtemp(prefix=".podgate-cloning-", dir=parent)
        try:
            Git(partial, env, SECONDS)("clone", "--quiet", "--", repo, "clone")
            os.rename(os.path.join(partial, "clone"), staging)
        finally:
            shutil.rmtree(partial)
    git = Git(staging, env, SECONDS)
    git("remote", "set-url", "--", "origin", repo)
    git("fetch", "--quiet", "--tags", "origin")
    return git
