"""Sparse files, whose holes take no room on a disk and should take none elsewhere."""

from __future__ import annotations

import contextlib
import itertools
import os
from typing import IO, Iterator

from podgate.agent.archive.entries import Entry, Extents
from podgate.agent.files import CHUNK

BLOCK, WORTHWHILE_BYTES, MOST_EXTENTS = 4096, 64 << 10, 10_000
ZEROS = bytes(CHUNK)


def may_have(entry: Entry) -> bool:
    """A volume that compresses says the same."""
    return 512 * entry.blocks + WORTHWHILE_BYTES <= entry.size


def extents_of(entry: Entry) -> Extents | None:
    """None unless it has holes. The last is empty, and marks the end."""
    if not may_have(entry):
        return None
    found: Extents = []
    # Past the last data, seeking fails. Extents that are wrong for any other reason fail the file's proof.
    with contextlib.suppress(OSError), open(
        os.open(entry.path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0
    ) as file:
        while len(found) <= MOST_EXTENTS:
            start = file.seek(file.tell(), os.SEEK_DATA)
            found.append([start, file.seek(start, os.SEEK_HOLE) - start])
        return None
    return [*found, [entry.size, 0]] if data_in(found) + WORTHWHILE_BYTES <= entry.size else None


def data_in(extents: Extents) -> int:
    return sum(length for _, length in extents)


def data_size(entry: Entry) -> int:
    return data_in(extents) if (extents := extents_of(entry)) else entry.size


def zeros(size: int) -> Iterator[memoryview]:
    return (memoryview(ZEROS)[: size - done] for done in range(0, size, CHUNK))


def write(file: IO[bytes], chunk: bytes | memoryview) -> None:
    """Seeks over blocks of zeros. The file's length has to be set afterwards."""
    data = bytes(chunk)
    blocks = (data[start : start + BLOCK] for start in range(0, len(data), BLOCK))
    for is_hole, run in itertools.groupby([data] if ZEROS.startswith(data) else blocks, ZEROS.startswith):
        if is_hole:
            file.seek(sum(map(len, run)), os.SEEK_CUR)
        else:
            file.write(b"".join(run))
