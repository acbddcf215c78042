"""Check a safetensors file without loading it: whole, with no empty tensor and no NaN or infinity."""

from __future__ import annotations

import json
import math
import os
from typing import IO

from podgate.agent.protocol import AgentError

CHUNK = 1 << 23
LONGEST_HEADER = 100_000_000  # The format's own limit.
# A value's bytes, and its exponent's bits in the last of them and in the one before.
# A value is NaN or infinite when all those bits are set.
FLOATS = {"F64": (8, 0x7F, 0xF0), "F32": (4, 0x7F, 0x80), "BF16": (2, 0x7F, 0x80), "F16": (2, 0x7C, 0x00)}
HAS_BITS = {
    mask: bytes(byte & mask == mask for byte in range(256)) for _, *masks in FLOATS.values() for mask in masks
}


class NotFinite(AgentError):
    """A tensor holds NaN or infinity."""


def count_sound(path: str) -> int:
    """How many tensors the file holds. Raises AgentError unless all are sound."""
    with open(path, "rb") as source:
        size = os.fstat(source.fileno()).st_size
        length, tensors = _header(source, path)
        position = 0
        for start, end, name, dtype, values in tensors:
            if not values or start == end:
                advice = "Gather sharded weights before saving."
                raise AgentError(f"The tensor {name} in {path} is empty. {advice}")
            if 8 + length + end > size:
                raise AgentError(f"{path} is truncated: it ends before the tensor {name} does.")
            if start != position or (dtype in FLOATS and end - start != values * FLOATS[dtype][0]):
                raise AgentError(f"{path} is damaged: the tensor {name} does not fit its place.")
            source.seek(8 + length + start)
            if dtype in FLOATS and not _finite(source, end - start, *FLOATS[dtype]):
                raise NotFinite(f"The tensor {name} in {path} is not finite.")
            position = end
        if 8 + length + position != size:
            raise AgentError(f"{path} is damaged: it goes on after its last tensor.")
    return len(tensors)


def is_whole(source: IO[bytes], path: str) -> bool:
    """Whether the file is as long as its header says. No tensor is read."""
    try:
        length, tensors = _header(source, path)
    except AgentError:
        return False
    return 8 + length + max((end for _, end, *_ in tensors), default=0) == os.fstat(source.fileno()).st_size


def _header(source: IO[bytes], path: str) -> tuple[int, list[tuple[int, int, str, str, int]]]:
    """Its length, and each tensor's start, end, name, type and count of values."""
    length, tensors = int.from_bytes(source.read(8), "little"), []
    if 8 + length > os.fstat(source.fileno()).st_size or length > LONGEST_HEADER:
        raise AgentError(f"{path} is truncated, or is not a safetensors file.")
    try:
        for name, entry in json.loads(source.read(length)).items():
            if name != "__metadata__":
                start, end = map(int, entry["data_offsets"])
                tensors.append((start, end, name, str(entry["dtype"]), math.prod(map(int, entry["shape"]))))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise AgentError(f"{path} is not a safetensors file: its header is damaged.") from None
    return length, sorted(tensors)


def _finite(source: IO[bytes], size: int, width: int, last_mask: int, next_mask: int) -> bool:
    for done in range(0, size, CHUNK):
        chunk = source.read(min(CHUNK, size - done))
        suspects = chunk[width - 1 :: width].translate(HAS_BITS[last_mask])
        if 1 in suspects:
            confirmed = chunk[width - 2 :: width].translate(HAS_BITS[next_mask])
            if int.from_bytes(suspects, "little") & int.from_bytes(confirmed, "little"):
                return False
    return True
