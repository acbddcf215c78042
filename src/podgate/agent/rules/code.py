"""Rules on the checkout, its lock and the launchers."""

from __future__ import annotations

from typing import Iterator

from podgate.agent.facts import Facts
from podgate.agent.findings import Finding, Severity
from podgate.agent.site import Site, change


def checkout(site: Site, facts: Facts) -> Iterator[Finding]:
    sync = f"`podgate sync --pods {site['name']}`"
    found, upstream = facts.get("checkout"), facts.get("upstream")
    if "checkout" in facts and found is None:
        message = f"The project {site['project']} is not a git checkout"
        fix = f"{sync} clones its repo, which {change(site, '--repo URL')} names."
        yield Finding("git.missing", "warning", message, fix)
    if found and found["changed"]:
        yield uncommitted(found["changed"], "warning")
    if found and found["branch"] is None:
        message = f"The checkout is at {found['commit'][:10]}, on no branch, so it follows no upstream"
        fix = f"If that is not meant, run `podgate sync --ref BRANCH --pods {site['name']}`."
        yield Finding("git.detached", "warning", message, fix)
    if upstream and upstream["behind"]:
        yield Finding("git.behind", "error", f"The checkout is behind {upstream['name']}", f"Run {sync}.")


def uncommitted(changed: list[str], severity: Severity) -> Finding:
    names = ", ".join(changed[:5]) + (f" and {len(changed) - 5} more" if len(changed) > 5 else "")
    fix = "Commit and push them, or stash them."
    return Finding("git.dirty", severity, f"Uncommitted changes: {names}", fix)


def lock(site: Site, facts: Facts) -> Iterator[Finding]:
    fix = "Run `uv lock`, and commit the result."
    if facts.get("lock_is_stale"):
        yield Finding("lock.stale", "warning", "uv.lock does not match pyproject.toml", fix)
    if facts.get("checkout") and facts.get("wanted", {}) is None:
        message = "The project has no uv.lock to hold the libraries against"
        yield Finding("lock.missing", "warning", message, fix)


def untracked_launchers(site: Site, facts: Facts) -> Iterator[Finding]:
    for launcher in facts["tracked"]["untracked"] if "tracked" in facts else ():
        message = f"{launcher['file']} is not in git"
        if launcher["nearest"]:
            how = "differs from" if launcher["difference"] else "is the same as"
            message = "\n".join([f"{message}. It {how} {launcher['nearest']}", *launcher["difference"]])
        yield Finding("launcher.untracked", "warning", message, "Commit it to the project, or retire it.")


def stale_paths(site: Site, facts: Facts) -> Iterator[Finding]:
    tracked = facts["tracked"]["mentions"] if "tracked" in facts else []
    for mention in [*facts.get("loose_mentions", []), *tracked]:
        message = f"{mention['file']}:{mention['line']} names the stale folder {mention['folder']}\n{mention['text']}"
        fix = f"Point that line at {site['venv']}, or remove it."
        yield Finding("launcher.stale_path", "warning", message, fix)


RULES = (checkout, lock, untracked_launchers, stale_paths)
