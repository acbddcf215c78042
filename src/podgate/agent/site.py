"""What podgate.yaml says about a pod, as the agent is told it."""

from __future__ import annotations

from typing import TypedDict


class Policy(TypedDict):
    stale: list[str]
    min_free_gb: float
    probe_seconds: float
    allow: list[str]


class Site(TypedDict):
    name: str
    workspace: str
    project: str | None
    venv: str
    gpus: int | None
    policy: Policy
