"""Locks on the pod's own disk. The kernel frees one when the last process that holds it is gone."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
from typing import Iterator

# Never the workspace: that may be a network volume, shared with other pods and without flock.
FOLDER = "/tmp/podgate-locks"


def path_of(name: str) -> str:
    with contextlib.suppress(FileExistsError):
        os.mkdir(FOLDER)
        os.chmod(FOLDER, 0o1777)  # All users of a box must see the same locks.
    return os.path.join(FOLDER, hashlib.sha256(os.fsencode(name)).hexdigest()[:32])


def take(name: str, wait: bool = False) -> int | None:
    """A descriptor that holds the named lock, or None if someone else does."""
    path = path_of(name)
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


@contextlib.contextmanager
def held(name: str) -> Iterator[int]:
    lock = take(name, wait=True)
    assert lock is not None
    try:
        yield lock
    finally:
        os.close(lock)
