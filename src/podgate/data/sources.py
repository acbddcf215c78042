"""Gather the rows of an export from captures, rollouts and files, accounting for every one."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from podgate.data import captures, keys, rollouts, sensitive, shapes, tools
from podgate.data.checking import shown
from podgate.data.columns import Columns, names_in
from podgate.data.methods import METHODS
from podgate.data.reading import rows_of
from podgate.data.records import UNACCEPTED, BadRow, NotARow, Record, canonical
from podgate.data.scanning import Tally
from podgate.data.sides import EXPLICIT, Row
from podgate.data.summaries import SourceSummary

# A place, and a record or the reason why there is none.
Item = tuple[str, Record | Exception]


@dataclass
class Gathered:
    rows: list[Row] = field(default_factory=list)
    set_aside: Counter[str] = field(default_factory=Counter)
    problems: Tally = field(default_factory=Tally)
    redacted: Counter[str] = field(default_factory=Counter)
    sources: list[SourceSummary] = field(default_factory=list)
    toolset: tools.Toolset | None = None


@dataclass(frozen=True)
class Sources:
    paths: list[Path]
    method: rollouts.Method
    tools: Path | None = None
    template: Path | None = None
    attested: bool = False
    redact: bool = False
    columns: Columns = field(default_factory=dict)

    def gather(self) -> Gathered:
        paths = list({path.resolve(): path for path in self.paths}.values())
        of_captures = [path for path in paths if path.is_dir() or captures.is_capture_file(path)]
        if of_captures and self.tools is None:
            raise captures.without_tools(of_captures[0])
        gathered = Gathered(toolset=tools.load_toolset(self.tools) if self.tools else None)
        found = captures.find_captures(of_captures, self.tools)
        template = tools.load_template(self.template)
        if gathered.toolset:
            captures.validate(found, gathered.toolset)
        for path in paths:
            if gathered.toolset and path in of_captures:
                own = [capture for capture in found if capture.path.is_relative_to(path)]
                found = [capture for capture in found if not capture.path.is_relative_to(path)]
                self._take(gathered, path, _captured(own, gathered.toolset, template))
            else:
                self._take(gathered, path, self._read(path))
        return gathered

    def _read(self, path: Path) -> Iterator[Item]:
        by_rollout: dict[str, dict[int, tuple[str, rollouts.Branch]]] = {}
        name = shown(path)
        for line, raw in rows_of(path, names_in(self.columns)):
            place = f"{name}:{line}"
            try:
                row = shapes.decode(raw)
                if not rollouts.is_rollout(row):
                    yield place, shapes.parse(row, columns=self.columns)
                    continue
                branch = rollouts.branch_of(row)
                siblings = by_rollout.setdefault(branch.rollout, {})
                _, first = next(iter(siblings.values()), (place, branch))
                if branch.index in siblings or first.task != branch.task:
                    cause = f"the rollout {branch.rollout[:40]} already has this branch, or another task"
                    raise BadRow(cause)
                siblings[branch.index] = place, branch
            except (BadRow, NotARow) as reason:
                yield place, reason
        for siblings in by_rollout.values():
            branches = [branch for _, branch in siblings.values()]
            for branch, made in rollouts.select(branches, self.method, self.attested):
                yield siblings[branch.index][0], NotARow(made) if isinstance(made, str) else made

    def _take(self, gathered: Gathered, path: Path, items: Iterator[Item]) -> None:
        rows, seen = [], 0
        for place, item in items:
            seen += 1
            try:
                rows.append(self._row(place, item, gathered.redacted))
                # The version will not have these, so its check cannot tell.
                for key in rows[-1].record.dropped:
                    gathered.problems.add(keys.UNUSED, f"{place}: {key}")
            except NotARow as other:
                gathered.set_aside[str(other)] += 1
            except BadRow as bad:
                gathered.set_aside[bad.code] += 1
                gathered.problems.add(bad.code, f"{place}: {bad.cause}")
        # Named by content, since a file's name and line ends differ between systems.
        digest = hashlib.sha256(b"".join(sorted(row.identity for row in rows))).hexdigest()[:12]
        for row in rows:
            given = row.record.extra.get("provenance", {})
            provenance = given if isinstance(given, dict) else {"source": given}
            row.record.extra["provenance"] = {**provenance, "source_digest": digest}
        gathered.rows += rows
        name = path.resolve().name
        gathered.sources.append({"name": name, "digest": digest, "rows_in": seen, "rows": len(rows)})

    def _row(self, place: str, item: Record | Exception, redacted: Counter[str]) -> Row:
        if isinstance(item, Exception):
            raise item
        if status := item.unaccepted:
            raise NotARow(status)
        if item.kind not in (kinds := METHODS[self.method].exports):
            cause = f"it is a {item.kind} row, and {self.method} takes {' or '.join(kinds)}"
            raise BadRow(cause, "data.wrong_kind")
        written = str(item.extra.pop("split", "")).strip().lower()
        if written and written not in EXPLICIT:
            raise BadRow(f"`split` is {written[:20]!r}; write train or eval, or leave it out")
        canonical(item.extra)  # Refuses here, with its place, what could not be written later.
        if self.redact:
            for part in ("messages", "chosen", "rejected", "tools", "extra"):
                setattr(item, part, sensitive.redact(getattr(item, part), redacted))
        shapes.parse(item.content()).line()  # Rollouts and redaction can each leave a row that is not valid.
        return Row(item, place, EXPLICIT.get(written))


def _captured(found: list[captures.Capture], toolset: tools.Toolset, template: str) -> Iterator[Item]:
    """A fault matters only in a capture that would train, or one that cannot be read at all."""
    for capture in found:
        place, status = str(capture.path), capture.word("review_status")
        if capture.fields and status in UNACCEPTED:
            yield place, NotARow(status)
        elif capture.part("governance").get("candidate_vs_incumbent") == "self_incumbent":
            yield place, NotARow("self_incumbent")
        elif capture.faults:
            yield place, BadRow("; ".join(capture.faults), "capture.invalid")
        else:
            yield place, captures.to_record(capture, toolset, template)
