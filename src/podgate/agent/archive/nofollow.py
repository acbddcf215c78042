"""Reach files by folder descriptors, so that a link that appears in a path is never followed."""

from __future__ import annotations

import contextlib
import errno
import os
import uuid
from typing import IO, Callable, Iterable, Iterator

from podgate.agent import files
from podgate.agent.archive import holes

# With O_PATH a folder needs no read permission to be passed through.
PASSING = os.O_DIRECTORY | os.O_NOFOLLOW | getattr(os, "O_PATH", os.O_RDONLY)
# Never through a link, and without waiting if a pipe has taken the file's place.
READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


@contextlib.contextmanager
def folder_at(path: str, create: bool = False) -> Iterator[int]:
    """`path` is whole, and was free of links when it was planned."""
    descriptor = os.open("/", PASSING)
    try:
        for name in filter(None, path.split("/")):
            try:
                inner = os.open(name, PASSING, dir_fd=descriptor)
            except FileNotFoundError:
                if not create:
                    raise
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, dir_fd=descriptor)
                sync(descriptor)
                inner = os.open(name, PASSING, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)


def open_file(path: str, folder: int | None = None) -> IO[bytes]:
    return open(path, "rb", opener=lambda name, _: os.open(name, READING, dir_fd=folder))


def add_file(
    path: str,
    chunks: Iterable[bytes | memoryview],
    mode: int,
    finish: Callable[[int], None] | None = None,
    sparse: bool = False,
) -> bool:
    """Write, sync, then name the file, unless the name is taken. `finish` gets the descriptor before that."""
    name, temporary = os.path.basename(path), f".podgate-{uuid.uuid4().hex}.tmp"
    with folder_at(os.path.dirname(path), create=True) as folder:
        try:
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            with open(descriptor, "wb") as file:
                for chunk in chunks:
                    holes.write(file, chunk) if sparse else file.write(chunk)
                file.truncate() if sparse else file.flush()
                if finish:
                    finish(file.fileno())
                files.sync(file.fileno())
            return _name(folder, temporary, name)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=folder)
            sync(folder)


def sync(folder: int) -> None:
    with contextlib.suppress(OSError):  # One that can only be passed through cannot be opened for this.
        files.sync_folder(".", folder)


def _name(folder: int, temporary: str, name: str) -> bool:
    try:
        os.link(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        # A volume without hard links has no way to rename that refuses to replace, so look first.
        with contextlib.suppress(FileNotFoundError):
            os.lstat(name, dir_fd=folder)
            return False
        os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    return True
