"""Tar files for what an archive cannot take loose. They are streamed, and never lie on the pod's disk."""

from __future__ import annotations

import bisect
import hashlib
import io
import itertools
import json
import os
import re
import tarfile
from typing import IO, Any, Container, Iterator, NamedTuple

from podgate.agent import files
from podgate.agent.archive import holes
from podgate.agent.archive.entries import Entry
from podgate.agent.archive.nofollow import open_file
from podgate.agent.archive.store import PACKS, Item

NAME = re.compile(rf"(?:(?P<prefix>.+)/)?{PACKS}/(?P<hash>[0-9a-f]{{32}})\.(?:tar|json)", re.S)
PACK_BYTES = 512 << 20
TYPES = {"file": tarfile.REGTYPE, "dir": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}


class Stretch(NamedTuple):
    path: str
    start: int
    size: int


def pack(members: list[Entry], prefix: str, taken: Container[str]) -> list[Item]:
    """The tar file and its index, which says what lies where. Each member learns its place.

    Both are named by the index's hash. If that name is taken, its pack is damaged or half sent.
    """
    parts: list[bytes | Stretch] = []
    index, position = [], 0
    for entry in members:
        entry.extents = holes.extents_of(entry)
        header, extents = _header(entry), entry.extents or [[0, entry.size]]
        padding = bytes(-holes.data_in(extents) % tarfile.BLOCKSIZE)
        parts += [header, *(Stretch(entry.path, *extent) for extent in extents), padding]
        entry.offset = position + len(header)
        position = entry.offset + holes.data_in(extents) + len(padding)
        told = {"offset": entry.offset, "name": entry.name, "kind": entry.kind, "size": entry.size}
        told.update(sha256=entry.sha256 or None, target=entry.target or None)
        index.append({**told, "extents": entry.extents} if entry.extents else told)
    parts.append(bytes(2 * tarfile.BLOCKSIZE))
    for copy in itertools.count():
        listed = json.dumps({"format": 1, "members": index, **({"copy": copy} if copy else {})}).encode()
        stem = os.path.join(prefix, PACKS, hashlib.sha256(listed).hexdigest()[:32])
        if f"{stem}.json" not in taken:
            break
    for entry in members:
        entry.pack = f"{stem}.tar"

    def open_tar() -> IO[bytes]:
        return io.BufferedReader(Joined(parts), files.CHUNK)

    private = 0o644 if all(entry.mode & 0o004 for entry in members) else 0o600
    return [
        Item(f"{stem}.tar", position + 2 * tarfile.BLOCKSIZE, private, open_tar),
        Item(f"{stem}.json", len(listed), private, lambda: io.BytesIO(listed)),
    ]


def members_of(index: re.Match[str], text: bytes) -> list[dict[str, Any]] | None:
    """None unless podgate wrote that index in that place. Anything else is damaged, or is a file of the user's."""
    try:
        members = (
            json.loads(text)["members"] if hashlib.sha256(text).hexdigest()[:32] == index["hash"] else []
        )
        is_at_home = all(files.within("/" + one["name"], "/" + (index["prefix"] or "")) for one in members)
    except (ValueError, KeyError, TypeError):
        return None
    return list(members) if members and is_at_home else None


def index_of(tar: str) -> str:
    return tar[: -len(".tar")] + ".json"


def _header(entry: Entry) -> bytes:
    info = tarfile.TarInfo(entry.name)
    info.type, info.size, info.mode = TYPES[entry.kind], entry.size, entry.mode
    info.mtime, info.linkname = entry.mtime // 10**9, entry.target
    if not entry.extents:
        return info.tobuf(tarfile.PAX_FORMAT)
    # GNU tar's sparse format 1.0: the data begins with a map of the extents.
    numbers = [len(entry.extents), *itertools.chain(*entry.extents)]
    layout = "".join(f"{number}\n" for number in numbers).encode()
    layout += bytes(-len(layout) % tarfile.BLOCKSIZE)
    told = {"major": "1", "minor": "0", "name": entry.name, "realsize": str(entry.size)}
    info.pax_headers = {f"GNU.sparse.{key}": value for key, value in told.items()}
    info.name, info.size = "GNUSparseFile.0/file", len(layout) + holes.data_in(entry.extents)
    return info.tobuf(tarfile.PAX_FORMAT) + layout


class Joined(io.RawIOBase):
    """Bytes and files, end to end, as one file that can seek: a client may read it more than once."""

    def __init__(self, parts: list[bytes | Stretch]) -> None:
        self._parts, self._position = parts, 0
        self._ends = list(itertools.accumulate(len(p) if isinstance(p, bytes) else p.size for p in parts))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._ends[-1])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = b"".join(self._next(len(buffer)))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, wanted: int) -> Iterator[bytes]:
        while wanted and (number := bisect.bisect_right(self._ends, self._position)) < len(self._parts):
            part, start = self._parts[number], self._position - (self._ends[number - 1] if number else 0)
            size = min(wanted, self._ends[number] - self._position)
            yield part[start : start + size] if isinstance(part, bytes) else _read(part, start, size)
            self._position, wanted = self._position + size, wanted - size


def _read(part: Stretch, start: int, size: int) -> bytes:
    """A file that has shrunk or gone is padded, so that it fails its own proof and moves no other member."""
    try:
        with open_file(part.path) as file:
            file.seek(part.start + start)
            return file.read(size).ljust(size, b"\0")
    except OSError:
        return bytes(size)
