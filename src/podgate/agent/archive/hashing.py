"""Hash files on all of the pod's cores."""

from __future__ import annotations

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Iterator, Sequence, TypeVar

from podgate.agent.archive.entries import Entry, unchanged
from podgate.agent.files import CHUNK
from podgate.agent.work import Meter

T = TypeVar("T")
R = TypeVar("R")

# Work is handed out in batches of about this weight, in which a file counts for at least 64 KiB.
BATCH_BYTES = 8 << 20


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(
    work: Callable[[T], R], items: Sequence[T], size: Callable[[T], int], least: int = 1
) -> list[R]:
    """Threads are enough: reading and hashing both let go of the interpreter's lock."""

    def batches() -> Iterator[Sequence[T]]:
        start, weight = 0, 0
        for end, item in enumerate(items, 1):
            weight += max(size(item), 1 << 16)
            if weight >= BATCH_BYTES or end == len(items):
                yield items[start:end]
                start, weight = end, 0

    with ThreadPoolExecutor(max(least, cores())) as pool:
        return [
            result
            for done in pool.map(lambda batch: [work(item) for item in batch], batches())
            for result in done
        ]


def open_file(path: str, folder: int | None = None) -> int:
    """Never through a link, and without waiting if a pipe has taken the file's place."""
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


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
        descriptor = open_file(entry["path"])
    except OSError:
        return None
    try:
        digest = hash_open(descriptor, meter, as_git_blob) if unchanged(entry, os.fstat(descriptor)) else None
        return digest if unchanged(entry, os.fstat(descriptor)) else None
    finally:
        os.close(descriptor)


def hash_entries(entries: Sequence[Entry], doing: str = "hashing") -> None:
    """Give each its `sha256`. One that has changed gets none."""
    needed = [entry for entry in entries if "sha256" not in entry]
    meter = Meter(doing, sum(entry["size"] for entry in needed))
    for entry, digest in zip(
        needed, in_parallel(lambda e: hash_entry(e, meter), needed, lambda e: e["size"])
    ):
        if digest:
            entry["sha256"] = digest
