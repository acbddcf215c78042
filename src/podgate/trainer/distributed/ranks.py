"""This process's place among those of a run. Nothing heavy is imported to ask."""

from __future__ import annotations

import os

from podgate.agent.messages import Manifest

SHARDED = ("fsdp", "zero2", "zero3")


def rank() -> int:
    return int(os.environ.get("RANK", "0"))


def local_rank() -> int:
    """Among the processes on this pod."""
    return int(os.environ.get("LOCAL_RANK", "0"))


def is_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def world_size(manifest: Manifest) -> int:
    return manifest["processes"] * manifest["nodes"]


def strategy_of(manifest: Manifest) -> str:
    return manifest["recipe"]["resources"]["strategy"]
