"""An archive that is a folder on this pod."""

from __future__ import annotations

import os
import socket
import stat
from typing import IO, Generator, Iterable, Sequence

from podgate.agent import disk, files
from podgate.agent.archive import nofollow
from podgate.agent.archive.hashing import in_parallel
from podgate.agent.archive.store import About, Item, Listed, Missing, Spec, Store
from podgate.agent.protocol import AgentError
from podgate.agent.work import Meter

# Marks the folder as an archive under whatever path or pod it is seen, so that it is never retired.
MARKER = ".podgate-archive"


class FolderStore(Store):
    takes_secrets = True
    choosy = False

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._root = os.path.realpath(spec["folder"])

    def about(self) -> About:
        room = disk.measure(self._root)
        return About(
            exists=os.path.isdir(self._root),
            public=False,
            free_bytes=None if room["fuse"] else room["free_bytes"],
            machine=machine(),
            device=os.stat(files.nearest_existing(self._root)).st_dev,
        )

    def prepare(self) -> None:
        # Private, since its files no longer have the folders around them that may have hidden them.
        os.makedirs(self._root, mode=0o700, exist_ok=True)
        if not os.path.exists(self._path(MARKER)):
            self.add(MARKER, 0o644, [b"podgate keeps archived files here, and refuses to retire them.\n"])

    def listing(self) -> dict[str, Listed]:
        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        found = {}
        for parent, _, names in os.walk(self._root, onerror=fail):
            for name in names:
                if name != MARKER and not (name.startswith(".podgate-") and name.endswith(".tmp")):
                    status = os.lstat(f"{parent}/{name}")
                    if stat.S_ISREG(status.st_mode):
                        listed = Listed(size=status.st_size, inode=f"{status.st_dev}:{status.st_ino}")
                        found[f"{parent}/{name}"[len(self._root) + 1 :]] = listed
        return found

    def put(self, items: Sequence[Item], meter: Meter) -> None:
        def copy(item: Item) -> None:
            with open_item(item) as source:
                self.add(item.name, item.mode, meter.counting(files.chunks_of(source)))

        in_parallel(copy, items, lambda item: item.size, least=4)

    def add(self, name: str, mode: int, chunks: Iterable[bytes]) -> None:
        nofollow.add_file(self._path(name), chunks, mode & 0o777 | 0o600)

    def read(self, name: str) -> Generator[bytes, None, None]:
        with self._open(name) as file:
            if hasattr(os, "posix_fadvise"):  # A proof should read the disk, not the memory that wrote it.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            yield from files.chunks_of(file)

    def piece(self, name: str, offset: int) -> bytes:
        with self._open(name) as file:
            file.seek(offset)
            return file.read(8 * files.CHUNK)

    def _open(self, name: str) -> IO[bytes]:
        folder, file = os.path.split(self._path(name))
        try:
            with nofollow.folder_at(folder) as descriptor:
                return nofollow.open_file(file, descriptor)
        except OSError:
            raise Missing(name) from None

    def _path(self, name: str) -> str:
        if {"", ".", ".."} & set(name.split("/")):
            raise AgentError(f"{name} is not a path inside the archive")
        return f"{self._root}/{name}"


def open_item(item: Item) -> IO[bytes]:
    return nofollow.open_file(item.source) if isinstance(item.source, str) else item.source()


def machine() -> str:
    return (files.read_text("/proc/sys/kernel/random/boot_id") or socket.gethostname()).strip()


def mark(folder: str, writing: bool) -> None:
    if writing:
        FolderStore(Spec(folder=folder)).prepare()
