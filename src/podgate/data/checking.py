"""Check the files of a dataset. `data check`, `data export` and `train` all come through here."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from podgate.agent import files
from podgate.agent.findings import Finding, demote
from podgate.data import gates, sidecars
from podgate.data.leakage import HeldOut
from podgate.data.scanning import Scan, Scanner, scan_file
from podgate.data.settings import DataGates
from podgate.report.document import count

# What is left after these cannot stand for the data.
NEVER_ALLOWED = {"data.unreadable", "data.mixed", "data.wrong_kind"}


@dataclass
class Split:
    source: Path
    scan: Scan
    frozen: Path | None = None  # The rows as they were read, in the one form, named by their hash.

    @property
    def sha256(self) -> str:
        assert self.frozen
        return self.frozen.stem

    def as_json(self) -> dict[str, Any]:
        scan = self.scan
        return {
            "file": str(self.source),
            "rows": scan.rows,
            "distinct": gates.distinct(scan),
            "format": "+".join(shape for shape, _ in scan.shapes.most_common()),
            "digest": scan.digest,
            "rows_in": scan.rows + scan.set_aside.total(),
            "set_aside": dict(scan.set_aside),
            "problems": scan.problems.examples,
        }


@dataclass
class Report:
    splits: dict[str, Split]
    leakage: dict[str, int] = field(default_factory=lambda: {"exact": 0, "near": 0, "lineage": 0})
    benchmarks: dict[str, dict[str, int]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    dataset: str | None = None

    def as_json(self) -> dict[str, Any]:
        splits = {name: split.as_json() for name, split in self.splits.items()}
        return {"splits": splits, "leakage": self.leakage, "benchmarks": self.benchmarks}


def check(
    paths: Mapping[str, Path],
    rules: DataGates,
    allow: Sequence[str] = (),
    sidecar: Path | None = None,
    store: Path | None = None,
    names: Mapping[str, str] | None = None,
) -> Report:
    """`paths` has train, and may have dev and eval. With `store`, each is also frozen there."""
    names = {split: (names or {}).get(split) or _shown(path) for split, path in paths.items()}
    report, held = Report({}), {}
    if "eval" in paths:
        report.splits["eval"] = sealed = _read(paths["eval"], Scanner(names["eval"], hold=True), store)
        held[names["eval"]] = HeldOut(sealed.scan.held, rules.similarity, benchmark=False)
        sealed.scan.held = []
    for path in map(Path, rules.benchmarks):
        scan = scan_file(path, Scanner(_shown(path), hold=True, as_questions=True))
        report.findings += [f for f in gates.row_findings(scan.problems) if f.code in scan.set_aside]
        report.findings += _too_few(f"benchmark {_shown(path)}", scan.rows, 1)
        held[f"the benchmark {_shown(path)}"] = HeldOut(scan.held, rules.similarity, benchmark=True)
    against = list(held.values())
    trained = {
        name: _read(paths[name], Scanner(names[name], against), store)
        for name in ("train", "dev")
        if name in paths
    }
    report.splits = {**trained, **report.splits}

    for name, split in report.splits.items():
        report.findings += gates.file_findings(names[name], split.scan)
    for name, least in (("train", rules.min_train), ("eval", max(rules.min_eval, "eval" in paths))):
        report.findings += _too_few(
            f"{name} data", report.splits[name].scan.rows if name in paths else 0, least
        )
    for which, (name, index) in enumerate(held.items()):
        hits = {
            hit: place
            for split in trained.values()
            for (n, hit), place in split.scan.hits.items()
            if n == which
        }
        leaks = index.leaks(hits)
        counts = {how: len(rows) for how, rows in leaks.items()}
        if index.benchmark:
            name = name.removeprefix("the benchmark ")
            report.benchmarks[name] = counts
        else:
            report.leakage = counts
        report.findings += gates.leak_findings(
            name, index.lines, leaks, "benchmark" if index.benchmark else "leakage", rules.near
        )
    # A sidecar that was found by its name speaks only for the files of that name.
    found = sidecars.beside(paths["train"])
    covered = {name: path for name, path in paths.items() if sidecar or sidecars.beside(path) == found}
    report.findings += sidecars.judge(sidecar or found, covered, rules)
    report.findings = _with_switches(report, rules, allow)
    return report


def frozen_name(path: Path, store: Path) -> str:
    """The hash under which a file's present rows are frozen."""
    return _read(path, Scanner(_shown(path)), store).sha256


def _read(path: Path, scanner: Scanner, store: Path | None) -> Split:
    if store is None:
        return Split(path, scan_file(path, scanner))
    with _temporary(store) as copy:
        split = Split(path, scan_file(path, scanner, copy))
        copy.flush()
        os.fsync(copy.fileno())
        split.frozen = store / f"{files.sha256_of(copy.name)}.jsonl"
        os.replace(copy.name, split.frozen)
    return split


@contextlib.contextmanager
def _temporary(folder: Path) -> Iterator[IO[bytes]]:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, open(f"{scratch}/rows", "wb") as file:
        yield file


def _too_few(what: str, rows: int, least: int) -> list[Finding]:
    message = f"The {what} has {count(rows, 'usable row')}, and needs {least:,}"
    return (
        [Finding("data.too_few", "error", message, "Add rows, or lower the recipe's gate.")]
        if rows < least
        else []
    )


def _with_switches(report: Report, rules: DataGates, allow: Sequence[str]) -> list[Finding]:
    findings = list(report.findings)
    if rules.require_lineage_split_isolation and (
        rows := sum(split.scan.ungrouped for split in report.splits.values())
    ):
        message = f"{count(rows, 'row')} have no lineage group, so their isolation cannot be checked"
        findings.append(Finding("leakage.unknown", "unknown", message, "Give each a `lineage_group_id`."))
    switches = {
        "data.pending": rules.reject_pending_review,
        "leakage.lineage": rules.require_lineage_split_isolation,
    }
    findings = [
        dataclasses.replace(f, severity="warning") if switches.get(f.code) is False else f for f in findings
    ]
    never = NEVER_ALLOWED | (set() if report.splits["train"].scan.rows else {"data.too_few"})
    return demote(findings, set(allow) - never)


def _shown(path: Path) -> str:
    with contextlib.suppress(ValueError, OSError):
        return str(path.relative_to(Path.cwd()))
    return str(path)
