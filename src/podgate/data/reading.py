"""Take a file apart into rows. What it is comes from its content, never from its name."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

from podgate.data import spreadsheets
from podgate.data.records import BadRow, Raw, Unreadable
from podgate.data.shapes import MAX_DEPTH
from podgate.workspace.text import decoded, unpacked, unreadable

MAX_ROW = 16 << 20  # In characters.
COMMENTS = ("#", "//", "```")
UNREADABLE = "data.unreadable"
BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]++|```\w*|(?:#|//)[^\n]*\n)*+")
# What a download leaves in place of the data.
IN_ITS_PLACE = {
    "version https://git-lfs": "this is a Git LFS pointer, and not the data; run `git lfs pull`",
    "<!doctype html": "this is a web page; download the raw file",
    "<html": "this is a web page; download the raw file",
}


def rows_of(path: Path, mapped: Collection[str] = ()) -> Iterator[Raw]:
    """Each row has a number of its own: its line, or in Parquet and in an array on one line, its place.

    A table's header is also known by the columns that are `mapped`.
    """
    line = 0
    try:
        with unpacked(path) as binary:
            start = binary.read(4)
            binary.seek(0)
            if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x28\xb5\x2f\xfd"):
                raise Unreadable(1, "this is a workbook, a zip or a zstd file; save it as CSV or unpack it")
            # Bytes that are not UTF-8 are carried along, so that only their own rows are refused.
            text = decoded(binary, errors="surrogateescape")
            for at, raw in _parquet(binary) if start == b"PAR1" else _text(text, mapped):
                line = max(at, line + 1)
                yield line, raw
    except Unreadable as error:
        yield max(error.args[0], line + 1), BadRow(error.args[1], UNREADABLE)
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        cause = f"the file is cut off or damaged from about here ({str(error)[:60]})"
        yield line + 1, BadRow(cause, UNREADABLE)
    except OSError as error:
        raise unreadable(path, "data file", error) from None


def _text(text: IO[str], mapped: Collection[str]) -> Iterator[Raw]:
    head = text.read(1 << 16).split("\n")[:200]
    text.seek(0)
    filled = (line for line in head if line.strip() and not line.lstrip().startswith(COMMENTS))
    first, second = next(filled, ""), next(filled, "")
    start = first.lstrip("\ufeff \t")
    spread = start[:1] == "{" and start.rstrip()[-1] in "{[," and not second.startswith("{")
    if spread or re.match(r"\[\s*(?:[{\]]|$)", start):
        return _values(text)
    for sign, cause in IN_ITS_PLACE.items():
        if start.lower().startswith(sign):
            raise Unreadable(1, cause)
    header = None if start[:1] in ("{", "") else spreadsheets.header_of(head, mapped)
    if header:
        csv.field_size_limit(MAX_ROW)
        return spreadsheets.rows(lambda: _lines(text), head[header[1]], *header)
    if not start or any(line.lstrip().startswith('{"') for line in head) or "{" in (start[0], second[:1]):
        return _json_lines(text)
    if "\0" in "".join(head) or start.startswith(("['", '["', "[[")):
        raise Unreadable(1, "this is not text, a table, or JSON objects")
    spreadsheets.refuse_unknown_table(head)
    return ((at, {"text": line.rstrip("\n")}) for at, line in enumerate(_lines(text), 1) if line.strip())


def _lines(text: IO[str]) -> Iterator[str]:
    text.seek(0)
    for at, line in enumerate(iter(lambda: text.readline(MAX_ROW + 1), ""), 1):
        if len(line) > MAX_ROW:
            raise Unreadable(at, f"the line has over {MAX_ROW:,} characters, which is the limit for a row")
        yield line


def _json_lines(text: IO[str]) -> Iterator[Raw]:
    for number, line in enumerate(_lines(text), 1):
        line = line if line[0] == "{" else line.strip().lstrip("\ufeff")
        if line and not line.startswith(COMMENTS):
            yield number, line


def _values(text: IO[str]) -> Iterator[Raw]:
    """A JSON array, or objects spread over lines, without holding the whole file."""
    decoder, buffer, position, line, in_array, ended = json.JSONDecoder(), "", 0, 1, False, False
    while True:
        start = BETWEEN_VALUES.match(buffer, position).end()  # type: ignore[union-attr]
        at = line + buffer.count("\n", position, start)
        if buffer[start : start + 1] == ("]" if in_array else "["):
            position, line, in_array = start + 1, at, not in_array
            continue
        if ended and start == len(buffer):
            if in_array:
                raise Unreadable(at, "the array is never closed, so the file is cut off")
            return
        try:
            end = decoder.raw_decode(buffer, start)[1]
        except RecursionError:
            raise Unreadable(at, f"nested more than {MAX_DEPTH} deep") from None
        except ValueError as error:
            if ended or len(buffer) - start > MAX_ROW:
                where = at + buffer.count("\n", start, getattr(error, "pos", start))
                cause = f"not JSON ({getattr(error, 'msg', error)})"
                cause += "" if ended else f", or a row of over {MAX_ROW:,} characters"
                raise Unreadable(where, f"{cause}; nothing after this was read") from None
            more = text.read(max(1 << 20, len(buffer) - start))
            buffer, position, line, ended = buffer[start:] + more, 0, at, not more
            continue
        yield at, buffer[start:end]
        position, line = end, at + buffer.count("\n", start, end)


def _parquet(binary: IO[bytes]) -> Iterator[Raw]:
    import pyarrow
    import pyarrow.parquet

    number = 0
    try:
        for batch in pyarrow.parquet.ParquetFile(binary).iter_batches(1000):
            for number, row in enumerate(batch.to_pylist(maps_as_pydicts="strict"), number + 1):  # noqa: B020
                yield number, json.dumps(_unpadded(row), default=str)
    except (pyarrow.ArrowException, OSError, KeyError) as error:
        raise Unreadable(number + 1, f"the Parquet file is damaged ({str(error)[:80]})") from None


def _unpadded(value: Any) -> Any:
    """Arrow gives every object of a column the keys of all the others, as nulls."""
    if isinstance(value, dict):
        return {key: _unpadded(inner) for key, inner in value.items() if inner is not None}
    return list(map(_unpadded, value)) if isinstance(value, list) else value
