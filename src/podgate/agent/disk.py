"""Room on the pod's workspace."""

from __future__ import annotations

import os
from typing import TypedDict


class Disk(TypedDict):
    path: str
    free_bytes: int


def measure(path: str) -> Disk:
    usage = os.statvfs(nearest_existing(path))
    return Disk(path=path, free_bytes=usage.f_bavail * usage.f_frsize)


def nearest_existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
