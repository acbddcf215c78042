"""What the project's lock asks of the venv."""

from __future__ import annotations

from typing import Mapping

from podgate.agent import packages
from podgate.agent.site import Site
from podgate.agent.uv import Uv


def watched(site: Site) -> list[str]:
    names = site["policy"]["watch"] + site["policy"]["watch_if_installed"]
    return list(dict.fromkeys(map(packages.normal, names)))


def wanted_versions(
    site: Site, project: str, env: Mapping[str, str], seconds: float
) -> dict[str, list[str]] | None:
    """The locked versions of the watched libraries, or None where there is no lock."""
    lock = packages.locked(project)
    if lock is None:
        return None
    wanted = {name: lock[name]["versions"] for name in watched(site) if name in lock}
    forked = [name for name, versions in wanted.items() if len(versions) > 1]
    if forked:  # Markers and extras choose among these, and only uv can say how.
        installs = Uv(site, env, seconds).dry_run(project, "--frozen", "--offline", "--inexact")["installs"]
        wanted.update({name: [installs[name]] for name in forked if name in installs})
    return wanted
