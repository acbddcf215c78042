"""Tar files for what an archive cannot take loose. They are streamed, and never lie on the pod's disk."""

from __future__ import annotations

import bisect
import hashlib
import io
import itertools
import json
import os
import tarfile
from typing import IO, Any

from podgate.agent import files
from podgate.agent.archive.entries import Entry
from podgate.agent.archive.nofollow import open_file
from podgate.agent.archive.store import Item

FOLDER = "podgate-packs"
PACK_BYTES = 512 << 20
PACK_MEMBERS = 20_000
TYPES = {"file": tarfile.REGTYPE, "dir": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}


def pack(members: list[Entry], prefix: str) -> list[Item]:
    """The tar file and its index, which says what lies where. Both are named by what they hold."""
    parts: list[bytes | Entry] = []
    index, position = [], 0
    for entry in members:
        info = tarfile.TarInfo(entry["name"])
        info.type, info.size, info.mode = TYPES[entry["kind"]], entry["size"], entry["mode"]
        info.mtime, info.linkname = entry["mtime"] // 10**9, entry.get("target", "")
        header, padding = info.tobuf(tarfile.PAX_FORMAT), bytes(-entry["size"] % tarfile.BLOCKSIZE)
        parts += [header, entry, padding]
        position += len(header)
        described = {key: entry.get(key) for key in ("name", "kind", "size", "sha256", "target")}
        index.append({"offset": position, **described})
        position += entry["size"] + len(padding)
    parts.append(bytes(2 * tarfile.BLOCKSIZE))
    listed = json.dumps({"format": 1, "members": index}).encode()
    stem = os.path.join(prefix, FOLDER, hashlib.sha256(listed).hexdigest()[:32])

    def open_tar() -> IO[bytes]:
        return io.BufferedReader(Joined(parts), files.CHUNK)

    private = 0o644 if all(entry["mode"] & 0o004 for entry in members) else 0o600
    return [
        Item(f"{stem}.tar", position + 2 * tarfile.BLOCKSIZE, private, open_tar),
        Item(f"{stem}.json", len(listed), private, lambda: io.BytesIO(listed)),
    ]


class Joined(io.RawIOBase):
    """Bytes and files, end to end, as one file that can seek: the Hub's client reads it more than once."""

    def __init__(self, parts: list[bytes | Entry]) -> None:
        self._parts, self._position = parts, 0
        self._ends = list(itertools.accumulate(len(p) if isinstance(p, bytes) else p["size"] for p in parts))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._ends[-1])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        number = bisect.bisect_right(self._ends, self._position)
        if number == len(self._parts):
            return 0
        part, start = self._parts[number], self._position - (self._ends[number - 1] if number else 0)
        size = min(len(buffer), self._ends[number] - self._position)
        buffer[:size] = part[start : start + size] if isinstance(part, bytes) else _read(part, start, size)
        self._position += size
        return size


def _read(entry: Entry, start: int, size: int) -> bytes:
    """A file that has shrunk or gone is padded, so that it fails its own proof and moves no other member."""
    try:
        with open_file(entry["path"]) as file:
            file.seek(start)
            return file.read(size).ljust(size, b"\0")
    except OSError:
        return bytes(size)
