"""Take a file apart into rows. What it is comes from its content, never from its name."""

import contextlib
import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from podgate.data.records import BadRow, NotARow
from podgate.data.shapes import KEYS, MAX_DEPTH, QUESTIONS
from podgate.workspace.text import encoding_of, unreadable

MAX_ROW = 16 << 20  # In characters.
HEADER_WITHIN = 30
COMMENTS = ("#", "//", "```")
# Left empty, these must be seen as empty, or the row would pass for another shape.
NEVER_ABSENT = ("prompt", "instruction", "completion", "output", "reward", "text")
UNREADABLE = "data.unreadable"
BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]|```\w*|(?:#|//)[^\n]*\n)*")
# A line's number, and a row's JSON, a table's row, or the reason why there is none.
Raw = tuple[int, Any]


class Unreadable(Exception):
    """Nothing after this can be read."""


def rows_of(path: Path) -> Iterator[Raw]:
    """In Parquet, the numbers count rows."""
    line = 0
    try:
        with _opened(path) as binary:
            start = binary.read(4)
            binary.seek(0)
            if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x28\xb5\x2f\xfd"):
                raise Unreadable(1, "this is a workbook, a zip or a zstd file; save it as CSV or unpack it")
            # Bytes that are not UTF-8 are carried along, so that only their own rows are refused.
            text = io.TextIOWrapper(binary, encoding_of(start), errors="surrogateescape")
            for line, raw in _parquet(binary) if start == b"PAR1" else _text(text):
                yield line, raw
    except Unreadable as error:
        yield error.args[0], BadRow(error.args[1], UNREADABLE)
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        yield (
            line + 1,
            BadRow(f"the file is cut off or damaged from about here ({str(error)[:60]})", UNREADABLE),
        )
    except OSError as error:
        raise unreadable(path, "data file", error) from None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file


def _text(text: IO[str]) -> Iterator[Raw]:
    head = text.read(1 << 16).split("\n")[:200]
    text.seek(0)
    first, second = [
        *(line for line in head if line.strip() and not line.lstrip().startswith(COMMENTS)),
        "",
        "",
    ][:2]
    start = first.lstrip("\ufeff \t")
    spread = start[:1] == "{" and start.rstrip()[-1] in "{[," and not second.startswith("{")
    if spread or re.match(r"\[\s*(?:[{\]]|$)", start):
        return _values(text)
    is_json = start[:1] in ("{", "") or (second.startswith("{") and not _header(head))
    return _json_lines(text) if is_json else _table(text, head)


def _lines(text: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW + 1), ""), 1):
        if len(line) > MAX_ROW:
            raise Unreadable(
                number, f"the line has over {MAX_ROW:,} characters, which is the limit for a row"
            )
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
                cause = f"not JSON ({getattr(error, 'msg', error)})" + (
                    "" if ended else f", or a row of over {MAX_ROW:,} characters"
                )
                raise Unreadable(where, f"{cause}; nothing after this was read") from None
            more = text.read(max(1 << 20, len(buffer) - position))
            buffer, position, ended = buffer[position:] + more, 0, not more
            continue
        yield at, buffer[start:end]
        position, line = end, at + buffer.count("\n", start, end)


def _header(head: list[str]) -> tuple[str, int] | None:
    """The delimiter, and the number of lines above the header. Those are a title, and no rows."""
    for number, line in enumerate(head[:HEADER_WITHIN]):
        cuts = {
            delimiter: next(csv.reader([line[:10_000].replace("\0", "")], delimiter=delimiter), [])
            for delimiter in ",;\t|"
        }
        known = [
            d
            for d, cells in cuts.items()
            if any(cell.strip(' "\xa0').lower() in (*KEYS, *QUESTIONS) for cell in cells)
        ]
        if known:
            return max(known, key=lambda delimiter: len(cuts[delimiter])), number
    return None


def _table(text: IO[str], head: list[str]) -> Iterator[Raw]:
    found = _header(head)
    if found is None:
        raise Unreadable(
            1, f"this is not JSON, and no header row has a column named {', '.join(sorted(KEYS))}"
        )
    delimiter, skipped = found
    csv.field_size_limit(MAX_ROW)
    spaced = f"{delimiter} " in head[skipped]  # Then the space after each delimiter is not part of a cell.
    lines = itertools.islice(_lines(text), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)
    at = skipped + 1
    try:
        names = [name.strip(' "\xa0').lower() for name in next(reader)]
        if twice := {name for name in names if name and names.count(name) > 1}:
            raise Unreadable(at, f"the header has two columns named {twice.pop()!r}")
        at = skipped + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells) and cells != ["```"]:
                yield at, _table_row(names, cells)
            at = skipped + reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(
            at, f"the quotes in this row do not pair up ({error}); nothing after it was read"
        ) from None


def _table_row(names: list[str], cells: list[str]) -> dict[str, str] | Exception:
    if [cell.strip().lower() for cell in cells] == names:
        return NotARow("repeated header")
    pairs: Iterable[tuple[str, str | None]] = list(itertools.zip_longest(names, cells))
    # A first column with no name is an index, as pandas writes one.
    if any(cell is None if name else cell and number for number, (name, cell) in enumerate(pairs)):
        return BadRow(
            f"the row has {len(cells)} cells, and the header {sum(map(bool, names))}; is a quote missing?"
        )
    return {name: cell or "" for name, cell in pairs if name and (cell or name in NEVER_ABSENT)}


def _parquet(binary: IO[bytes]) -> Iterator[Raw]:
    import pyarrow
    import pyarrow.parquet

    number = 0
    try:
        for batch in pyarrow.parquet.ParquetFile(binary).iter_batches(1000):
            for number, row in enumerate(batch.to_pylist(), number + 1):  # noqa: B020
                yield number, json.dumps(row, default=str)
    except (pyarrow.ArrowException, OSError) as error:
        raise Unreadable(number + 1, f"the Parquet file is damaged ({str(error)[:80]})") from None
