"""An inventory: every entry below some roots, as `lstat` saw it, each with one fate."""

from __future__ import annotations

import hashlib
import json
import os
import stat
from typing import Iterable, Iterator, Literal, TypedDict

from podgate.agent import disk
from podgate.agent.protocol import AgentError
from podgate.agent.serve import describe

Kind = Literal["file", "dir", "link", "other"]
Fate = Literal["archive", "already", "discard", "keep"]
FATES: tuple[Fate, ...] = ("archive", "already", "discard", "keep")
ACCESS = {"file": os.R_OK, "dir": os.R_OK | os.X_OK}
# What an approval is an approval of. Inode numbers are left out: some volumes change them at a restart.
APPROVED = ("path", "kind", "mode", "size", "mtime", "ctime", "target", "fate", "store", "name")


class Seen(TypedDict):
    """What every entry has."""

    path: str  # Whole, and with no link in it.
    kind: Kind
    mode: int
    owner: list[int]
    size: int
    blocks: int
    mtime: int  # In nanoseconds.
    ctime: int  # 0 for a file with several links, since unlinking any one of them changes it.
    inode: str
    links: int
    fate: Fate


class Entry(Seen, total=False):
    target: str  # Of a link.
    why: str
    sha256: str
    store: str  # The archive that has it, or will,
    name: str  # under this path,
    pack: str  # or as a member of this tar file,
    offset: int  # starting here.


def entry_of(path: str, status: os.stat_result) -> Entry:
    kinds: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "link"}
    kind = kinds.get(stat.S_IFMT(status.st_mode), "other")
    entry = Entry(
        path=path,
        kind=kind,
        mode=stat.S_IMODE(status.st_mode),
        owner=[status.st_uid, status.st_gid],
        size=status.st_size if kind == "file" else 0,
        blocks=status.st_blocks,
        mtime=status.st_mtime_ns,
        ctime=status.st_ctime_ns if kind == "file" and status.st_nlink == 1 else 0,
        inode=f"{status.st_dev}:{status.st_ino}",
        links=status.st_nlink,
        fate="archive",
    )
    if kind == "link":
        entry["target"] = os.readlink(path)
    return entry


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
        if path in mounts or (entry["kind"] == "dir" and status.st_dev != device):
            decide(entry, "keep", "a mount")
        elif entry["kind"] == "other":
            decide(entry, "keep", "a socket, pipe or device")
        elif entry["kind"] != "link" and not os.access(path, ACCESS[entry["kind"]]):
            decide(entry, "keep", "unreadable")
        elif entry["kind"] == "dir":
            waiting += (f"{path}/{name}" for name in sorted(os.listdir(path), reverse=True))
    return found


def decide(entry: Entry, fate: Fate, why: str) -> None:
    entry["fate"], entry["why"] = fate, why


def undecided(entries: list[Entry], kind: Kind = "file") -> list[Entry]:
    return [entry for entry in entries if entry["fate"] == "archive" and entry["kind"] == kind]


def stored(entries: list[Entry]) -> list[Entry]:
    """The entries that an archive has or gets."""
    return [entry for entry in entries if entry["fate"] in ("archive", "already")]


def size_of(entry: Entry) -> int:
    return entry["size"]


def total_size(entries: Iterable[Entry]) -> int:
    return sum(map(size_of, entries))


def unchanged(entry: Entry, status: os.stat_result) -> bool:
    """Whether a file's status is as in the inventory. That alone does not show that its bytes are."""
    return (
        stat.S_ISREG(status.st_mode)
        and (status.st_size, status.st_mtime_ns, stat.S_IMODE(status.st_mode))
        == (entry["size"], entry["mtime"], entry["mode"])
        and entry["ctime"] in (0, status.st_ctime_ns)
    )


def approved_part(entry: Entry) -> list[object]:
    """A folder's time only repeats what its entries say."""
    return [None if key == "mtime" and entry["kind"] == "dir" else entry.get(key) for key in APPROVED]


def digest(entries: list[Entry]) -> str:
    return hashlib.sha256(json.dumps([approved_part(entry) for entry in entries]).encode()).hexdigest()


def ancestors(path: str) -> Iterator[str]:
    while path.strip("/"):
        path = os.path.dirname(path)
        yield path
