"""Rows from CSV and TSV, and how a table is told from prose."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from podgate.data.columns import ANSWERING, ANSWERING_WORDS, suggested
from podgate.data.records import BadRow, NotARow, Raw, Unreadable
from podgate.data.shapes import KEYS, QUESTIONS

MAX_COLUMNS = 2000
HEADER_WITHIN, LONE_HEADER_WITHIN = 30, 4
DELIMITERS = ",;\t|"
# Left empty, these must be seen as empty, or the row would pass for another shape.
NEVER_ABSENT = ("prompt", "instruction", "completion", "output", "reward", "text")
COLUMN_NAME = re.compile(r"(?!(?:and|or|but) )(?:[^\s.?!]++ ?){0,4}|[\w.]+")


def header_of(head: list[str], mapped: Collection[str]) -> tuple[str, int] | None:
    """The delimiter, and the number of lines above the header. Those are a title, and no rows."""
    known = {*KEYS, *QUESTIONS, *mapped, *(name.partition(".")[0] for name in mapped)}
    for number, line in enumerate(head[:HEADER_WITHIN]):
        cuts = {delimiter: _names(line, delimiter) for delimiter in DELIMITERS}
        for delimiter, names in sorted(cuts.items(), key=lambda cut: -len(cut[1])):
            # In prose, a space follows each comma.
            is_spaced = f"{delimiter} " in line.replace("\xa0", " ")
            is_prose = is_spaced and not all(map(COLUMN_NAME.fullmatch, names))
            if not known.isdisjoint(names) and not is_prose and (names[1:] or number < LONE_HEADER_WITHIN):
                return delimiter, number
    return None


def refuse_unknown_table(head: list[str]) -> None:
    first, *rest = [line for line in head if line.strip()]
    if first.strip(' "').lower() in (*ANSWERING, *ANSWERING_WORDS):
        raise Unreadable(1, f"the table has only the column {first.strip()}, and no prompt")
    for delimiter in DELIMITERS:
        names = _names(first, delimiter)
        is_like_it = [len(_names(line, delimiter)) == len(names) for line in rest[:5]]
        is_named = names[1:] and f"{delimiter} " not in first and all(map(COLUMN_NAME.fullmatch, names))
        if len(names) > MAX_COLUMNS // 4 and f"{delimiter} " not in first:
            raise Unreadable(1, f"no header row has a known column, and a table may have {MAX_COLUMNS:,}")
        if is_named and any(is_like_it):
            cause = f"no header row has a column named {', '.join(sorted(KEYS))}; {suggested(names)}"
            raise Unreadable(1, cause)


def rows(lines: Callable[[], Iterator[str]], header: str, delimiter: str, skipped: int) -> Iterator[Raw]:
    """`lines` gives the file's lines from its start."""

    def cut(quoting: Any) -> Any:
        spaced = f"{delimiter} " in header  # Then the space after each delimiter is not part of a cell.
        rest = itertools.islice(lines(), skipped, None)
        return csv.reader(rest, delimiter=delimiter, strict=True, skipinitialspace=spaced, quoting=quoting)

    # Many programs write TSV with no quoting at all, and then a quotation mark is only text.
    has_odd_quotes = delimiter == "\t" and not _widths(cut(csv.QUOTE_MINIMAL))
    is_plain = has_odd_quotes and len(_widths(cut(csv.QUOTE_NONE))) == 1
    reader, at = cut(csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL), skipped + 1
    try:
        names = [name.strip(' "\xa0').lower() for name in next(reader)]
        if (width := sum(map(bool, names))) > MAX_COLUMNS:
            raise Unreadable(at, f"the table has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
        if twice := [name for name, times in Counter(names).items() if name and times > 1]:
            raise Unreadable(at, f"the header has two columns named {twice[0]!r}")
        at = skipped + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells) and cells != ["```"]:
                yield at, _row(names, cells)
            at = skipped + reader.line_num + 1
    except csv.Error as error:
        cause = f"the quotes in this row do not pair up ({error}); nothing after it was read"
        raise Unreadable(at, cause) from None


def _names(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:10_000].replace("\0", "")], delimiter=delimiter), [])
    return [cell.strip(' "\xa0').lower() for cell in cells]


def _widths(reader: Iterable[list[str]]) -> set[int]:
    """Of its rows. Empty if they cannot be read."""
    try:
        return {len(cells) for cells in reader if cells}
    except csv.Error:
        return set()


def _row(names: list[str], cells: list[str]) -> dict[str, str] | Exception:
    if [cell.strip().lower() for cell in cells] == names:
        return NotARow("repeated header")
    # A first column with no name is an index, as pandas writes one.
    pairs = list(itertools.zip_longest(names, cells))
    if any(cell is None if name else cell and number for number, (name, cell) in enumerate(pairs)):
        width = sum(map(bool, names))
        return BadRow(f"the row has {len(cells)} cells, and the header {width}; is a quote missing?")
    return {name: cell for name, cell in pairs if name and (cell or name in NEVER_ABSENT)}
