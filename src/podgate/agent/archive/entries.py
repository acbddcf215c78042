"""An inventory: every entry below some roots, as `lstat` saw it, each with one fate."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import stat
from typing import Any, Iterable, Iterator, List, Literal, Sequence

from podgate.agent import disk
from podgate.agent.protocol import AgentError
from podgate.agent.serve import describe

Kind = Literal["file", "dir", "link", "other"]
Fate = Literal["archive", "already", "discard", "keep"]
FATES: tuple[Fate, ...] = ("archive", "already", "discard", "keep")
KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "link"}
ACCESS = {"file": os.R_OK, "dir": os.R_OK | os.X_OK}
SEEN = ("path", "kind", "mode", "owner", "size", "blocks", "mtime", "ctime", "inode", "links", "fate")
# These are stored only where they are set.
LEARNED = ("target", "why", "sha256", "store", "name", "pack", "offset", "extents")
# The start and length of each part of a sparse file that is no hole.
Extents = List[List[int]]


class Entry:
    """A plan holds all of a pod's at once, so each is kept small."""

    __slots__ = (*SEEN, "_name", "extents", "offset", "pack", "sha256", "store", "target", "why")

    def __init__(
        self,
        path: str,  # Whole, and with no link in it.
        kind: Kind,
        mode: int,
        owner: Sequence[int],
        size: int,
        blocks: int,
        mtime: int,  # In nanoseconds.
        ctime: int,  # 0 for a file with several links, since unlinking any one of them changes it.
        inode: str,
        links: int,
        fate: Fate,
        target: str = "",  # Of a link.
        why: str = "",
        sha256: str = "",
        store: str = "",  # The archive that has it, or will,
        name: str = "",  # under this path,
        pack: str = "",  # or as a member of this tar file,
        offset: int = 0,  # starting here,
        extents: Extents | None = None,  # and without its holes.
        **_: object,
    ) -> None:
        self.path, self.kind, self.size, self.blocks = path, kind, size, blocks
        self.mode, self.owner = _shared(mode, *owner)
        self.mtime, self.ctime = mtime, mtime if ctime == mtime else ctime
        self.inode, self.links, self.fate, self.why = inode, links, fate, why
        self.target, self.sha256, self.store = target, sha256, store
        self.pack, self.offset, self.extents = pack, offset, extents
        self._name: str | tuple[str, int] = name

    @property
    def name(self) -> str:
        return self._name if isinstance(self._name, str) else self._name[0] + self.path[self._name[1] :]

    def call(self, name: str | tuple[str, int]) -> None:
        """A pair is a base, and where in the path the rest begins. All of a root's entries share one."""
        self._name = name

    def as_json(self) -> dict[str, Any]:
        seen = {key: getattr(self, key) for key in SEEN}
        return {**seen, **{key: value for key in LEARNED if (value := getattr(self, key))}}

    def but(self, **changes: object) -> Entry:
        return Entry(**{**self.as_json(), **changes})


@functools.lru_cache(None)
def _shared(mode: int, *owner: int) -> tuple[int, tuple[int, ...]]:
    return mode, owner


def entry_of(path: str, status: os.stat_result) -> Entry:
    kind = KINDS.get(stat.S_IFMT(status.st_mode), "other")
    return Entry(
        path=path,
        kind=kind,
        mode=stat.S_IMODE(status.st_mode),
        owner=(status.st_uid, status.st_gid),
        size=status.st_size if kind == "file" else 0,
        blocks=status.st_blocks,
        mtime=status.st_mtime_ns,
        ctime=status.st_ctime_ns if kind == "file" and status.st_nlink == 1 else 0,
        inode=f"{status.st_dev}:{status.st_ino}",
        links=status.st_nlink,
        fate="archive",
        target=os.readlink(path) if kind == "link" else "",
    )


def walk(root: str, mounts: set[str] | None = None) -> list[Entry]:
    """Parents come before their contents. No link is followed and no mount is entered."""
    mounts, device = mounts or set(disk.mounts()), os.lstat(root).st_dev
    found, waiting = [], [root]
    while waiting:
        path = waiting.pop()
        try:
            status = os.lstat(path)
            entry = entry_of(path, status)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise AgentError(f"the inventory would have a hole: {describe(error)}") from None
        found.append(entry)
        if path in mounts or (entry.kind == "dir" and status.st_dev != device):
            decide(entry, "keep", "a mount")
        elif entry.kind == "other":
            decide(entry, "keep", "a socket, pipe or device")
        elif entry.kind != "link" and not os.access(path, ACCESS[entry.kind]):
            decide(entry, "keep", "unreadable")
        elif entry.kind == "dir":
            waiting += (f"{path}/{name}" for name in sorted(os.listdir(path), reverse=True))
    return found


def decide(entry: Entry, fate: Fate, why: str) -> None:
    entry.fate, entry.why = fate, why


def undecided(entries: Iterable[Entry], kind: Kind = "file") -> list[Entry]:
    return [entry for entry in entries if entry.fate == "archive" and entry.kind == kind]


def is_stored(entry: Entry) -> bool:
    """Whether an archive has it, or gets it."""
    return entry.fate in ("archive", "already")


def stored(entries: Iterable[Entry]) -> list[Entry]:
    return list(filter(is_stored, entries))


def size_of(entry: Entry) -> int:
    return entry.size


def total_size(entries: Iterable[Entry]) -> int:
    return sum(map(size_of, entries))


def unchanged(entry: Entry, status: os.stat_result) -> bool:
    """Whether a file's status is as in the inventory. That alone does not show that its bytes are."""
    return (
        stat.S_ISREG(status.st_mode)
        and (status.st_size, status.st_mtime_ns, stat.S_IMODE(status.st_mode))
        == (entry.size, entry.mtime, entry.mode)
        and entry.ctime in (0, status.st_ctime_ns)
    )


def approved_part(entry: Entry) -> list[object]:
    """A folder's time only repeats what its entries say, and some volumes change inode numbers at a restart."""
    seen = [entry.path, entry.kind, entry.mode, entry.size, None if entry.kind == "dir" else entry.mtime]
    return [*seen, entry.ctime, entry.target or None, entry.fate, entry.store or None, entry.name or None]


def digest(entries: Iterable[Entry]) -> str:
    """Of the approved parts, as one JSON list."""
    found = hashlib.sha256(b"[")
    for number, entry in enumerate(entries):
        found.update(b", " * bool(number) + json.dumps(approved_part(entry)).encode())
    found.update(b"]")
    return found.hexdigest()


def ancestors(path: str) -> Iterator[str]:
    while path.strip("/"):
        path = os.path.dirname(path)
        yield path
