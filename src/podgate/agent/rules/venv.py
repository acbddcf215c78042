"""Rules on which venv runs, and on what it holds."""

from __future__ import annotations

import shlex
from typing import Iterator

from podgate.agent import packages, project
from podgate.agent.facts import Facts
from podgate.agent.findings import Finding
from podgate.agent.grouping import grouped
from podgate.agent.site import Site, change


def _rebuild(site: Site, facts: Facts) -> str:
    if site["project"] and not (facts.get("checkout") and facts.get("wanted", {}) is None):
        return f"Run `podgate sync --pods {site['name']}`."
    mend = "Commit a uv.lock and sync" if site["project"] else f"Mend {site['venv']}"
    return f"{mend}, or name the right venv: {change(site, '--venv FOLDER')}."


def canonical(site: Site, facts: Facts) -> Iterator[Finding]:
    venv = facts.get("venv")
    if venv and venv["broken"]:
        message = f"The canonical venv is unusable: {venv['broken']}"
        yield Finding("venv.missing", "error", message, _rebuild(site, facts))
    strays = [*facts.get("caller", []), *(venv["strays"] if venv else [])]
    for owner, (first, *others) in grouped(strays, lambda stray: stray["venv"]).items():
        rest = [s["what"] for s in others[:4]] + ([f"and {len(others) - 4} more"] if len(others) > 4 else [])
        message = "\nAlso: ".join([f"{first['what']} belongs to {owner}, not to {site['venv']}", *rest])
        fix = f"Activate {site['venv']}, and take the other off PATH. `podgate sync` mends shebangs."
        yield Finding("venv.not_active", "error", message, fix)


def login(site: Site, facts: Facts) -> Iterator[Finding]:
    for stray in facts.get("login", []):
        message = f"{stray['what']} activates {stray['venv']}, so commands typed on the pod run there"
        yield Finding("venv.not_active", "warning", message, f"Make the profile activate {site['venv']}.")


def stale(site: Site, facts: Facts) -> Iterator[Finding]:
    for folder in facts.get("stale", []):
        fix = f"Run `podgate retire {shlex.quote(folder['path'])} --to ARCHIVE --pods {site['name']}`."
        if folder["has_venv"]:
            message = f"The stale folder {folder['path']} still has a .venv that a launcher could pick up"
            yield Finding("venv.stale", "error", message, fix)
        else:
            yield Finding("dir.stale", "warning", f"The stale folder {folder['path']} is still there", fix)


def drift(site: Site, facts: Facts) -> Iterator[Finding]:
    venv, wanted = facts.get("venv"), facts.get("wanted")
    if not venv or not venv["python"]:
        return
    required = set(map(packages.normal, site["policy"]["watch"]))
    for name in project.watched(site):
        library, fix = venv["libraries"].get(name), _rebuild(site, facts)
        if library is None:
            problem = "is not installed" if name in required else None
        elif wanted is None:
            problem = None
        elif name not in wanted:
            problem = f"{library['build']} is installed, and uv.lock does not have it"
            fix = f"Add it to the project, or remove it with `podgate sync --exact --pods {site['name']}`."
        else:
            same = not wanted[name] or any(packages.satisfies(library, version) for version in wanted[name])
            problem = None if same else f"is {library['build']}, and uv.lock has {' or '.join(wanted[name])}"
        if problem:
            yield Finding("lib.drift", site["policy"]["drift"], f"{name} {problem}", fix)


def complete(site: Site, facts: Facts) -> Iterator[Finding]:
    """Watched libraries are `drift`'s to report."""
    venv, wanted = facts.get("venv"), facts.get("wanted")
    if not (venv and venv["python"] and wanted):
        return
    if absent := sorted(set(wanted) - set(venv["libraries"]) - set(project.watched(site))):
        names = ", ".join(absent[:5]) + (f" and {len(absent) - 5} more" if absent[5:] else "")
        there = len(set(wanted) & set(venv["libraries"]))
        message = (
            f"The venv has {there} of the {len(wanted)} packages that uv.lock asks for. It lacks {names}"
        )
        yield Finding("venv.incomplete", site["policy"]["drift"], message, _rebuild(site, facts))


def importable(site: Site, facts: Facts) -> Iterator[Finding]:
    for name, failure in facts["imports"]["failures"].items() if "imports" in facts else ():
        yield Finding("import.failed", "error", f"{name} does not import: {failure}", _rebuild(site, facts))


def foreign_processes(site: Site, facts: Facts) -> Iterator[Finding]:
    foreign = facts["activity"]["foreign"] if "activity" in facts else []
    for venv, (first, *others) in grouped(foreign, lambda user: user["uses"]).items():
        who = f"{first['program']} (pid {first['pid']})" + (f" and {len(others)} more" if others else "")
        fix = f"Its results come from other libraries than those of {site['venv']}. Check that this is meant."
        yield Finding("process.foreign_venv", "warning", f"Running in {venv}: {who}", fix)


RULES = (canonical, login, stale, drift, complete, importable, foreign_processes)
