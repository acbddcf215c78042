"""What the project's lock asks of the venv."""

from __future__ import annotations

import os
import re
from typing import Mapping

from podgate.agent import files, packages
from podgate.agent.site import Site
from podgate.agent.uv import Uv

OWN_SOURCE = re.compile(r'^source = \{ \w+ = "\." \}', re.M)


def watched(site: Site) -> list[str]:
    names = site["policy"]["watch"] + site["policy"]["watch_if_installed"]
    return list(dict.fromkeys(map(packages.normal, names)))


def wanted_versions(
    site: Site, project: str, env: Mapping[str, str], seconds: float
) -> dict[str, list[str]] | None:
    """The locked versions of the watched libraries and of all that the project needs, or None where there is no lock."""
    lock = packages.locked(project)
    if lock is None:
        return None
    wanted = {name: lock[name]["versions"] for name in watched(site) if name in lock}
    forked = [name for name, versions in wanted.items() if len(versions) > 1]
    if forked:  # Markers and extras choose among these, and only uv can say how.
        installs = Uv(site, env, seconds).dry_run(project, "--frozen", "--offline", "--inexact")["installs"]
        wanted.update({name: [installs[name]] for name in forked if name in installs})
    needed = {name: lock[name]["versions"] for name in needs(project, site["extras"]) if name in lock}
    return {**needed, **wanted}


def needs(project: str, extras: list[str]) -> set[str]:
    """What the lock asks for on every system. What has a marker, and the groups for development, are left out."""
    entries: dict[str, list[str]] = {}
    text = (files.read_text(os.path.join(project, "uv.lock")) or "").replace("\r\n", "\n")
    asked = []
    for entry in text.split("\n[[package]]\n")[1:]:
        name = entry.split('"', 2)[1]
        entries.setdefault(name, []).append(entry.partition("\n[package.dev-dependencies]")[0])
        if OWN_SOURCE.search(entry, 0, 300):
            asked += [(name, part) for part in ("dependencies", *map(packages.normal, extras))]
    own, seen = {name for name, _ in asked}, set()
    while asked:
        name, part = asked.pop()
        if (name, part) not in seen and len(entries.get(name, ())) == 1:  # Markers choose among several.
            seen.add((name, part))
            listed = entries[name][0].partition("\n[package.metadata")[0].partition(f"\n{part} = [\n")[2]
            for line in listed.partition("\n]")[0].splitlines():
                if "marker = " not in line:
                    other, *its_extras = re.findall(r'"([^"]+)"', line)
                    asked += [(other, one) for one in ("dependencies", *its_extras)]
    return {name for name, _ in seen} - own
