"""Locks on the pod's own disk. The kernel frees one when the last process that holds it is gone."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os

from podgate.agent import gpus
from podgate.agent.site import Site

# Never the workspace: that may be a network volume, shared with other pods and without flock.
FOLDER = "/tmp/podgate-locks"


class Busy(Exception):
    """What was asked for has another owner."""


def take(name: str, wait: bool = False) -> int | None:
    """A descriptor that holds the named lock, or None if someone else does."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(FOLDER)
        os.chmod(FOLDER, 0o1777)  # All users of a box must see the same locks.
    path = os.path.join(FOLDER, hashlib.sha256(os.fsencode(name)).hexdigest()[:32])
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL))
        os.chmod(path, 0o444)
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def claim(site: Site, count: int, env: dict[str, str]) -> tuple[list[int], list[str]]:
    """Lock `count` GPUs, all or none, or with 0 the pod's CPU slot. Returns the locks and the UUIDs."""
    if count == 0:
        slot = take(f"cpu:{site['name']}")
        if slot is None:
            raise Busy("another run has the pod's CPU slot")
        return [slot], []
    devices = gpus.query(env, site["policy"]["probe_seconds"])["devices"]
    held: dict[str, int] = {}
    for gpu in devices:
        if len(held) < count and gpu["uuid"] and _offered(gpu, env):
            lock = take(f"gpu:{gpu['uuid']}")
            if lock is not None:
                held[gpu["uuid"]] = lock
    if len(held) < count:
        for lock in held.values():
            os.close(lock)
        raise Busy(f"{len(held)} of the pod's {len(devices)} GPUs are free, and the run needs {count}")
    return list(held.values()), list(held)


def _offered(gpu: gpus.Gpu, env: dict[str, str]) -> bool:
    visible = env.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and not {gpu["index"], gpu["uuid"]} & set(visible.replace(" ", "").split(",")):
        return False
    return not gpu["fault"] and (gpu["used_mib"] or 0) < gpus.IDLE_MIB
