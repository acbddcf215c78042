"""A held-out set as an index, against which training rows are streamed."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from podgate.data.prompts import Prompt
from podgate.data.similarity import LeakIndex

# How it was hit (lineage, exact, request or near) and by which key: a group, a prompt's hash or a request's number.
Hit = tuple[str, Hashable]


class Asked(NamedTuple):
    """What of a row can leak."""

    line: int
    group: str | None
    prompt: Prompt


class HeldOut:
    def __init__(self, rows: list[Asked], threshold: float, benchmark: bool) -> None:
        self.benchmark = benchmark
        self._numbers: dict[str, int] = {}
        self._rows: dict[Hit, list[int]] = defaultdict(list)
        self.lines = [row.line for row in rows]
        for position, row in enumerate(rows):
            number = self._numbers.setdefault(row.prompt.request, len(self._numbers))
            for hit in (("exact", row.prompt.whole), ("request", number), ("near", number)):
                self._rows[hit].append(position)
            if row.group:
                self._rows["lineage", row.group].append(position)
        self._index = LeakIndex(list(self._numbers), threshold)

    def hits(self, rows: list[Asked]) -> Iterator[tuple[Hit, int]]:
        """Each with its row's line. A paraphrase is reported once by each process, which is enough to count it."""
        may_leak = self._index.may_leak([row.prompt.request for row in rows])
        for (line, group, prompt), is_suspect in zip(rows, may_leak, strict=True):
            if ("lineage", group) in self._rows:
                yield ("lineage", group), line
            for digest in (prompt.whole, *prompt.earlier):
                if ("exact", digest) in self._rows:
                    yield ("exact", digest), line
            if prompt.request in self._numbers:
                yield ("request", self._numbers[prompt.request]), line
            for number in self._index.leaked_by(prompt.request) if is_suspect else ():
                yield ("near", number), line

    def leaks(self, hits: dict[Hit, str]) -> dict[str, dict[int, str]]:
        """For lineage, exact and near: the held-out rows' positions, each with a training row that caused it.

        A benchmark has no system prompt of ours, so there the same request is exact.
        """
        found: dict[str, dict[int, str]] = {"exact": {}, "near": {}, "lineage": {}}
        for hit, place in hits.items():
            how = hit[0] if hit[0] != "request" else "exact" if self.benchmark else "near"
            for row in self._rows[hit]:
                found[how].setdefault(row, place)
        found["near"] = {row: place for row, place in found["near"].items() if row not in found["exact"]}
        return {how: dict(sorted(rows.items())) for how, rows in found.items()}
