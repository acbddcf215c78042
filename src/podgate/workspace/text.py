"""Open text files as people and their editors save them."""

import contextlib
import gzip
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from podgate.errors import UsageError

MAX_BYTES = 20_000_000


def decoded(binary: IO[bytes], errors: str = "strict", newline: str | None = None) -> IO[str]:
    """The one place where bytes become text: UTF-8, UTF-16 or UTF-32, with or without a byte order mark.

    Nothing in a file says which code page it has, and a wrong guess would change what is trained. So none is tried.
    """
    start = binary.read(4)
    binary.seek(0)
    return io.TextIOWrapper(binary, json.detect_encoding(start), errors, newline)


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """A file that may be gzipped."""
    with path.open("rb") as file:
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file


def read_text(path: Path, what: str) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise unreadable(path, what, error) from None
    if len(raw) > MAX_BYTES:
        raise too_large(path, what, MAX_BYTES)
    try:
        return decoded(io.BytesIO(raw)).read()
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        message = f"{path}:{line}: the text is not UTF-8"
        raise UsageError("file.encoding", message, "Save it as UTF-8.") from None


def too_large(path: Path, what: str, limit: int) -> UsageError:
    message = f"The {what} {path} has over {limit // 10**6} MB, which is the limit"
    return UsageError("file.unreadable", message, "Check that this is the file that you mean.")


def unreadable(path: Path, what: str, error: OSError) -> UsageError:
    if isinstance(error, FileNotFoundError):
        fix = "Check the path. In a file, a relative path starts at that file's folder."
        return UsageError("file.missing", f"The {what} {path} does not exist", fix)
    fix = "Name a file that you can read."
    return UsageError("file.unreadable", f"The {what} {path} cannot be read: {error.strerror}", fix)
