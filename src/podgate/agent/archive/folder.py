"""An archive that is a folder on this pod."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import stat
from typing import IO, Generator, Iterable, Iterator, Sequence

from podgate.agent import disk, files
from podgate.agent.archive import nofollow
from podgate.agent.archive.hashing import in_parallel
from podgate.agent.archive.store import (
    MARKER,
    MARKER_TEXT,
    UNLIMITED,
    About,
    Item,
    Listed,
    Missing,
    Spec,
    Store,
)
from podgate.agent.protocol import AgentError
from podgate.agent.work import Meter

TEMPORARY = re.compile(r"\.podgate-[0-9a-f]{32}\.tmp")


class FolderStore(Store):
    takes_secrets = True
    choosy = False
    capacity = UNLIMITED

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._root = os.path.realpath(spec["folder"])

    def about(self) -> About:
        room = disk.measure(self._root)
        return About(
            exists=os.path.isdir(self._root),
            public=False,
            free_bytes=None if room["fuse"] else room["free_bytes"],
            limit="",
            machine=machine(),
            device=os.stat(files.nearest_existing(self._root)).st_dev,
        )

    def prepare(self) -> None:
        # Private, since its files no longer have the folders around them that may have hidden them.
        os.makedirs(self._root, mode=0o700, exist_ok=True)
        if not os.path.exists(self._path(MARKER)):
            self.add(MARKER, 0o644, False, [MARKER_TEXT.encode()])

    def listing(self) -> dict[str, Listed]:
        return {
            name: Listed(size=status.st_size, inode=f"{status.st_dev}:{status.st_ino}")
            for name, status in self._files()
            if name != MARKER and not TEMPORARY.fullmatch(os.path.basename(name))
        }

    def unfinished(self) -> dict[str, float]:
        return {
            name: one.st_mtime for name, one in self._files() if TEMPORARY.fullmatch(os.path.basename(name))
        }

    def put(self, items: Sequence[Item], meter: Meter) -> None:
        def copy(item: Item) -> None:
            with item.open() as source:
                self.add(item.name, item.mode, item.sparse, meter.counting(files.chunks_of(source)))

        in_parallel(copy, items, lambda item: item.size, least=4)

    def add(self, name: str, mode: int, sparse: bool, chunks: Iterable[bytes]) -> None:
        nofollow.add_file(self._path(name), chunks, mode & 0o777 | 0o600, sparse=sparse)

    def read(self, name: str, start: int = 0) -> Generator[bytes, None, None]:
        with self._open(name) as file:
            if hasattr(os, "posix_fadvise"):  # A proof should read the disk, not the memory that wrote it.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            file.seek(start)
            yield from files.chunks_of(file)

    def piece(self, name: str, offset: int) -> bytes:
        with self._open(name) as file:
            file.seek(offset)
            return file.read(8 * files.CHUNK)

    def remove(self, names: Sequence[str]) -> None:
        for name in names:
            folder, file = os.path.split(self._path(name))
            with contextlib.suppress(FileNotFoundError), nofollow.folder_at(folder) as descriptor:
                os.unlink(file, dir_fd=descriptor)
            with contextlib.suppress(OSError):
                while folder != self._root:
                    os.rmdir(folder)
                    folder = os.path.dirname(folder)

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        for parent, _, names in os.walk(self._root, onerror=fail):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # Another job's temporary file.
                    if stat.S_ISREG((status := os.lstat(f"{parent}/{name}")).st_mode):
                        yield f"{parent}/{name}"[len(self._root) + 1 :], status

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


def is_marker(path: str) -> bool:
    """A file of the user's may have that name too."""
    return (
        os.path.basename(path) == MARKER and os.path.isfile(path) and files.read_text(path, 99) == MARKER_TEXT
    )


def machine() -> str:
    return (files.read_text("/proc/sys/kernel/random/boot_id") or socket.gethostname()).strip()


def mark(folder: str, writing: bool) -> None:
    if writing:
        FolderStore(Spec(folder=folder)).prepare()
