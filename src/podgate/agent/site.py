"""What podgate.yaml says about a pod, as the agent is told it."""

from __future__ import annotations

import os
from typing import Literal, TypedDict

MANAGED = "managed"  # As `trainer_venv`: podgate builds it.


class Policy(TypedDict):
    stale: list[str]
    launchers: list[str]
    watch: list[str]
    watch_if_installed: list[str]
    drift: Literal["warning", "error"]
    require_env: list[str]
    min_free_gb: float
    probe_seconds: float
    allow: list[str]


class _IfRented(TypedDict, total=False):
    provider: str


class Site(_IfRented):
    name: str
    local: bool
    workspace: str
    project: str | None
    venv: str
    trainer_venv: str | None
    extras: list[str]
    gpus: int | None
    price_per_hour: float | None
    policy: Policy


def own_path(site: Site, *parts: str) -> str:
    """A path in podgate's own folder on the pod."""
    return os.path.join(site["workspace"], ".podgate", *parts)


def change(site: Site, flag: str) -> str:
    """What changes a pod's setting, for a fix line. A rented pod is not listed, and has its provider's."""
    if "provider" in site:
        return f"`providers.{site['provider']}.pod.{flag.split()[0][2:]}` in podgate.yaml"
    return f"`podgate pods add {site['name']} --update {flag}`"


def has_only_managed_venv(site: Site) -> bool:
    """A pod as it was rented needs no canonical venv, nor does a project with no lock to build one from."""
    project = site["project"]
    if site["trainer_venv"] != MANAGED or (project and os.path.exists(os.path.join(project, "uv.lock"))):
        return False
    is_usual = site["venv"] == os.path.join(project or site["workspace"], ".venv")
    return is_usual and not os.path.lexists(site["venv"])
