"""Hash files on all of the pod's cores."""

from __future__ import annotations

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Sequence, TypeVar

from podgate.agent.archive.entries import Entry, size_of, total_size, unchanged
from podgate.agent.archive.nofollow import open_file
from podgate.agent.files import CHUNK
from podgate.agent.grouping import batches
from podgate.agent.work import Meter

T = TypeVar("T")
R = TypeVar("R")

# Work is handed out in batches of at most this much.
BATCH_BYTES, BATCH_FILES = 8 << 20, 128


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(
    work: Callable[[T], R], items: Sequence[T], size: Callable[[T], int], least: int = 1
) -> list[R]:
    """Threads are enough: reading and hashing both let go of the interpreter's lock."""
    if len(items) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(max(least, cores())) as pool:
        done = pool.map(lambda batch: list(map(work, batch)), batches(items, size, BATCH_BYTES, BATCH_FILES))
        return [result for results in done for result in results]


def hash_open(descriptor: int, meter: Meter | None = None, as_git_blob: bool = False) -> str:
    size = os.fstat(descriptor).st_size
    digest = hashlib.sha1(b"blob %d\0" % size) if as_git_blob else hashlib.sha256()
    buffer = memoryview(bytearray(min(CHUNK, size + 1)))
    while length := os.readv(descriptor, [buffer]):
        digest.update(buffer[:length])
        if meter:
            meter.add(length)
    return digest.hexdigest()


def hash_entry(entry: Entry, meter: Meter | None = None, as_git_blob: bool = False) -> str | None:
    """None if the file is no longer the one in the inventory."""
    try:
        file = open_file(entry.path)
    except OSError:
        return None
    with file:
        if not unchanged(entry, os.fstat(file.fileno())):
            return None
        digest = hash_open(file.fileno(), meter, as_git_blob)
        return digest if unchanged(entry, os.fstat(file.fileno())) else None


def hash_entries(entries: Sequence[Entry], doing: str | None = "hashing") -> None:
    """Give each its `sha256`. One that has changed gets none."""
    needed = [entry for entry in entries if not entry.sha256]
    meter = Meter(doing, total_size(needed)) if doing and needed else None
    for entry, digest in zip(needed, in_parallel(lambda e: hash_entry(e, meter), needed, size_of)):
        entry.sha256 = digest or ""
