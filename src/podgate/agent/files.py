"""Files on the pod: durable writes and hashes."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
from typing import IO, Any, Iterable, Iterator, TypeVar

from podgate.agent.protocol import AgentError

CHUNK = 1 << 20
Chunk = TypeVar("Chunk", bound="bytes | memoryview")


def write_atomically(path: str, chunks: Iterable[bytes], mode: int = 0o644) -> None:
    """Write, sync, rename, sync the folder: a reader sees the old file or the whole new one."""
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".podgate-{os.urandom(16).hex()}.tmp")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as out:
            for chunk in chunks:
                out.write(chunk)
            out.flush()
            sync(out.fileno())
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    sync_folder(folder)


def sync(descriptor: int) -> None:
    """On macOS, fsync leaves the bytes in the drive's own cache, which a power cut empties."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            # Only a volume that lacks the command may do with less. A write that failed must be told.
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


def sync_folder(folder: str, dir_fd: int | None = None) -> None:
    descriptor = os.open(folder, os.O_RDONLY, dir_fd=dir_fd)
    try:
        with contextlib.suppress(OSError):  # Some network volumes cannot sync a folder.
            sync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: str, value: object) -> None:
    write_atomically(path, [json.dumps(value, indent=2, allow_nan=False).encode() + b"\n"])


def read_json(path: str) -> Any:
    """The file's value, or None where there is no such file."""
    try:
        with open(path, "rb") as source:
            return json.load(source)
    except FileNotFoundError:
        return None


def chunks_of(source: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: source.read(CHUNK), b"")


def sha256_of(path: str) -> str:
    import hashlib  # It loads OpenSSL, which a look at a pod has no use for.

    digest = hashlib.sha256()
    for chunk in read(path):
        digest.update(chunk)
    return digest.hexdigest()


def hash_folder(folder: str) -> dict[str, str]:
    """The SHA-256 of every file below a folder, by relative path."""
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {os.path.relpath(path, folder): sha256_of(path) for path in sorted(paths)}


def holds(path: str, sha256: str) -> bool:
    return os.path.isfile(path) and sha256_of(path) == sha256


def put(path: str, sha256: str, body: Iterable[bytes], mode: int = 0o644) -> None:
    """Store one of podgate's own files, unless its bytes were damaged on the way."""
    write_atomically(path, checked(body, sha256, AgentError(f"{path} changed while it was being sent")), mode)


def checked(chunks: Iterable[Chunk], sha256: str, error: Exception) -> Iterator[Chunk]:
    """The chunks, and after the last of them the error, unless they had this hash."""
    import hashlib

    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != sha256:
        raise error


def tail(path: str, size: int) -> str:
    try:
        with open(path, "rb") as source:
            source.seek(max(0, os.fstat(source.fileno()).st_size - size))
            return source.read(size).decode(errors="replace")
    except FileNotFoundError:
        return ""


def read_text(path: str, limit: int = -1) -> str | None:
    """None where there is no such file. Bytes that are not UTF-8 survive being written back."""
    try:
        return read_bytes(path, limit).decode(errors="surrogateescape")
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_bytes(path: str, limit: int = -1) -> bytes:
    """With half the system calls of `open`. One look at a pod reads hundreds of small files."""
    descriptor, chunks = os.open(path, os.O_RDONLY), []
    try:
        while limit and (chunk := os.read(descriptor, min(limit, 1 << 16) if limit > 0 else 1 << 16)):
            chunks.append(chunk)
            limit -= len(chunk)
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)
    return b"".join(chunks)


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or below it, by their spelling alone."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def nearest_existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def read(path: str, start: int = 0) -> Iterator[bytes]:
    with open(path, "rb") as source:
        if start:
            source.seek(start)
        yield from chunks_of(source)


def real_path(path: str) -> str:
    return os.path.realpath(path)
