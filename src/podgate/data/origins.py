"""Where a split's rows come from: one file or several, under a mapping of columns, and all of them or a share."""

import bisect
import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from podgate.data import shapes, splitting
from podgate.data.columns import Columns, names_in
from podgate.data.reading import rows_of
from podgate.data.records import BadRow, NotARow, Raw
from podgate.data.sides import EXPLICIT, Row, Side


@dataclass
class Origin:
    name: str
    files: list[Path]
    columns: Columns = field(default_factory=dict)
    takes: Callable[[int], bool] | None = None  # Which lines, where the files are split.
    exported_from: list[tuple[str, int]] | None = None  # For each line of a dataset, a file and its line.
    _starts: list[int] = field(default_factory=list)

    @property
    def is_one_file(self) -> bool:
        return len(self.files) == 1 and not self.columns and not self.takes

    def rows(self) -> Iterator[Raw]:
        """Lines are counted on through the files."""
        number, self._starts = 0, []
        for file in self.files:
            self._starts.append(start := number)
            for line, raw in rows_of(file, names_in(self.columns)):
                number = start + line
                if not self.takes or self.takes(number):
                    yield number, raw

    def place(self, number: int) -> tuple[str, int]:
        """The user's own file, and the line in it."""
        if self.exported_from and number <= len(self.exported_from):
            return self.exported_from[number - 1]
        if len(self.files) == 1:
            return self.name, number
        which = max(0, bisect.bisect_left(self._starts, number) - 1)
        return self.files[which].name, number - self._starts[which]

    def in_words(self, numbers: list[int], has_more: bool = False) -> str:
        """As in: lines 2, 7 of a.jsonl; line 3 of b.jsonl."""
        by_file: dict[str, list[str]] = {}
        for file, line in sorted(map(self.place, numbers)):
            by_file.setdefault(file, []).append(str(line))
        told = (f"line{'s' * bool(own[1:])} {', '.join(own)} of {file}" for file, own in by_file.items())
        return "; ".join(told) + ", and more" * has_more

    def at_files(self, text: str) -> str:
        """With each of its lines that the text names as a line of its own file."""

        def places(at: re.Match[str]) -> str:
            found = (self.place(int(number)) for number in at.groups() if number)
            return " and ".join(f"{file}:{line}" for file, line in found)

        if len(self.files) == 1 and not self.exported_from:
            return text
        return re.sub(rf"{re.escape(self.name)}:(\d+)(?: and line (\d+))?", places, text)


def divide(whole: Origin, shares: dict[Side, float], similarity: float) -> dict[Side, Origin]:
    """By group, as an export does. Rows that cannot be read stay in train, where they are reported."""
    rows = {}
    for number, raw in whole.rows():
        with contextlib.suppress(BadRow, NotARow):
            record = shapes.parse(raw, columns=whole.columns)
            explicit = EXPLICIT.get(str(record.extra.get("split")).strip().lower())
            rows[number] = Row(record, f"{whole.name}:{number}", explicit if "eval" in shares else None)
    splitting.split(list(rows.values()), [], shares.get("eval", 0), similarity, shares.get("dev", 0))
    sides = {number: row.side for number, row in rows.items()}

    def of(side: Side) -> Origin:
        return dataclasses.replace(whole, takes=lambda number: (sides.get(number) or "train") == side)

    return {"train": of("train"), **{side: of(side) for side in shares}}
