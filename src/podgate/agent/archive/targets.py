"""From patterns to the roots that they name, and the roots that may never be retired."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from typing import Iterator

from podgate.agent import packages, venvs
from podgate.agent.archive.entries import ancestors
from podgate.agent.archive.folder import is_marker
from podgate.agent.archive.store import MARKER
from podgate.agent.environment import interpreter, job_environment
from podgate.agent.files import within
from podgate.agent.findings import Finding, examples
from podgate.agent.git import Git, is_checkout
from podgate.agent.protocol import AgentError
from podgate.agent.site import MANAGED, Site, own_path

ESCAPED = re.compile(r"\[([*?[])\]")
RESULTS = ("runs/train-*", "models/*", "restored/*")


def expand(site: Site, patterns: list[str], escaped: bool = False) -> list[str]:
    """The matches as they are spelt, without those that lie inside another."""
    found: set[str] = set()
    for pattern in patterns:
        # A name may hold `{workspace}`, or be the escaped form of its neighbour's.
        if escaped and pattern.startswith("/") and os.path.lexists(exact := ESCAPED.sub(r"\1", pattern)):
            found.add("/" + os.path.normpath(exact).lstrip("/"))
            continue
        literal, wild = (
            os.path.join(workspace, os.path.expanduser(pattern.replace("{workspace}", workspace)))
            for workspace in (site["workspace"], glob.escape(site["workspace"]))
        )
        matches = [literal] if os.path.lexists(literal) else glob.glob(wild, recursive=True)
        found.update("/" + os.path.normpath(match).lstrip("/") for match in matches)
    return sorted(path for path in found if found.isdisjoint(ancestors(path)))


def real(path: str) -> str:
    """The path with its folders resolved. If it is itself a link, it stays one."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def refusals(site: Site, path: str, protected: dict[str, str]) -> Iterator[Finding]:
    """`protected` adds what the controller knows of: a description for each path."""
    for reason in _reasons(site, path, protected):
        fix = "Name only what is to go. Outside the workspace, list the folder under policy.stale first."
        yield Finding("retire.refused", "error", f"{path} {reason}", fix)
        return


def tracked_files(site: Site, roots: list[str]) -> Iterator[Finding]:
    project = site["project"] and os.path.realpath(site["project"])
    inside = [root for root in roots if project and within(root, project)]
    if project and inside and is_checkout(project):
        git = Git(project, job_environment(site), site["policy"]["probe_seconds"])
        try:
            names = git.tracked(*inside)
        except AgentError as error:
            names = [f"(not known: {error})"]
        if names:
            message = examples("git tracks these, so deleting them leaves the project changed", names)
            yield Finding("retire.tracked", "warning", message, "Remove them with git, unless that is meant.")


def _reasons(site: Site, path: str, protected: dict[str, str]) -> Iterator[str]:
    root = real(path)
    sealed = {site["venv"]: "the canonical venv", own_path(site): "podgate's own folder"}
    sealed[os.path.expanduser("~/.cache/podgate")] = "podgate's own folder"
    if _is_result(site, root):
        del sealed[own_path(site)]
    if site["trainer_venv"] and site["trainer_venv"] != MANAGED:
        sealed[site["trainer_venv"]] = "the trainer's venv"
    held = {"/": "the root", site["workspace"]: "the workspace"}
    held.update({**dict.fromkeys(_homes(), "a home"), **protected})
    if site["project"]:
        held[site["project"]] = "the project"
        sealed[os.path.join(site["project"], ".git")] = "the project's history"
    held[os.path.realpath(interpreter(site["venv"]))] = "the canonical venv's interpreter"
    for folder in packages.imported_from(site["venv"]):
        held[folder] = "a folder that the canonical venv imports from"
    for other, what in {**held, **sealed}.items():
        forms = {other, real(other), os.path.realpath(other)}
        if forms & {path, root}:
            yield f"is {what}"
        elif any(within(form, root) or within(form, path) for form in forms):
            yield f"holds {what}, {other}"
        elif other in sealed and any(within(root, form) for form in forms):
            yield f"is inside {what}"
    for folder in ancestors(root):
        if is_marker(os.path.join(folder, MARKER)):
            yield f"is inside the archive {folder}, as its {MARKER} file says"
    # The workspace may itself be reached through a link. Nothing below it may.
    areas = {site["workspace"]: os.path.realpath(site["workspace"])}
    areas.update({stale: real(stale) for stale in venvs.stale_paths(site)})
    areas.update({resolved: resolved for resolved in list(areas.values())})
    meant = {
        os.path.normpath(os.path.join(resolved, os.path.relpath(path, area)))
        for area, resolved in areas.items()
        if within(path, area)
    }
    if not meant:
        yield "is outside the workspace and policy.stale"
    elif root not in meant:
        yield f"is reached through a link, and is really {root}"


def _is_result(site: Site, path: str) -> bool:
    """What trainings leave in podgate's own folder is the lab's, and is what fills a disk."""
    inside = os.path.relpath(path, os.path.realpath(own_path(site)))
    return any(fnmatch.fnmatchcase(inside, pattern) for pattern in RESULTS)


def _homes() -> list[str]:
    return [os.path.expanduser("~"), "/root", *filter(os.path.isdir, glob.glob("/home/*"))]
