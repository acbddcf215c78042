"""Open text files as people and their editors save them."""

import codecs
from pathlib import Path

from podgate.errors import UsageError

MAX_BYTES = 20_000_000
BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def encoding_of(start: bytes) -> str:
    """The encoding that a file's first four bytes point to."""
    for mark, encoding in BOMS:
        if start.startswith(mark):
            return encoding
    if len(start) >= 2 and (start[0] == 0) != (start[1] == 0):
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def read_text(path: Path, what: str) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise unreadable(path, what, error) from None
    if len(raw) > MAX_BYTES:
        raise too_large(path, what, MAX_BYTES)
    try:
        return raw.decode(encoding_of(raw[:4])).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UsageError(
            "file.encoding", f"{path}:{line}: the text is not UTF-8", "Save it as UTF-8."
        ) from None


def too_large(path: Path, what: str, limit: int) -> UsageError:
    message = f"The {what} {path} has over {limit // 10**6} MB, which is the limit"
    return UsageError("file.unreadable", message, "Check that this is the file that you mean.")


def unreadable(path: Path, what: str, error: OSError) -> UsageError:
    if isinstance(error, FileNotFoundError):
        fix = "Check the path. In a file, a relative path starts at that file's folder."
        return UsageError("file.missing", f"The {what} {path} does not exist", fix)
    fix = "Name a file that you can read."
    return UsageError("file.unreadable", f"The {what} {path} cannot be read: {error.strerror}", fix)
