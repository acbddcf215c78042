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
from podgate.data import judging, sidecars
from podgate.data.leakage import HeldOut
from podgate.data.origins import Origin
from podgate.data.scanning import Scan, Scanner, scan_file, scan_rows
from podgate.data.settings import DataGates
from podgate.report.document import count

# What is left after these cannot stand for the data.
NEVER_ALLOWED = {"data.unreadable", "data.mixed", "data.wrong_kind"}


@dataclass
class Split:
    origin: Origin
    scan: Scan
    frozen: Path | None = None  # The rows as they were read, in the one form, named by their hash.

    @property
    def source(self) -> Path:
        return self.origin.files[0]

    @property
    def label(self) -> str:
        return (
            self.source.name
            if self.origin.is_one_file and not self.origin.name.startswith("hf:")
            else self.origin.name
        )

    @property
    def sha256(self) -> str:
        assert self.frozen
        return self.frozen.stem

    def as_json(self) -> dict[str, Any]:
        scan = self.scan
        return {
            "file": str(self.source),
            "source": self.origin.name,
            "rows": scan.rows,
            "distinct": judging.distinct(scan),
            "format": "+".join(shape for shape, _ in scan.shapes.most_common()),
            "digest": scan.digest,
            "rows_in": scan.rows + scan.set_aside.total(),
            "set_aside": dict(scan.set_aside),
            "problems": {
                code: list(map(self.origin.at_files, shown)) for code, shown in scan.problems.examples.items()
            },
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
    paths: Mapping[str, Path | Origin],
    rules: DataGates,
    allow: Sequence[str] = (),
    sidecar: Path | None = None,
    store: Path | None = None,
    names: Mapping[str, str] | None = None,
) -> Report:
    """`paths` has train, and may have dev and eval. With `store`, each is also frozen there."""
    origins = {
        split: given
        if isinstance(given, Origin)
        else Origin((names or {}).get(split) or shown(given), [given])
        for split, given in paths.items()
    }
    names = {split: origin.name for split, origin in origins.items()}
    report, held = Report({}), {}
    if "eval" in paths:
        report.splits["eval"] = sealed = _read(origins["eval"], Scanner(names["eval"], hold=True), store)
        held[names["eval"]] = HeldOut(sealed.scan.held, rules.similarity, benchmark=False)
        sealed.scan.held = []
    for path in map(Path, rules.benchmarks):
        scan = scan_file(path, Scanner(shown(path), hold=True, as_questions=True))
        report.findings += [f for f in judging.row_findings(scan.problems) if f.code in scan.set_aside]
        report.findings += _too_few(f"benchmark {shown(path)}", scan.rows, 1)
        held[f"the benchmark {shown(path)}"] = HeldOut(scan.held, rules.similarity, benchmark=True)
    against = list(held.values())
    trained = {
        name: _read(origins[name], Scanner(names[name], against), store)
        for name in ("train", "dev")
        if name in paths
    }
    report.splits = {**trained, **report.splits}

    for name, split in report.splits.items():
        report.findings += judging.file_findings(names[name], split.scan)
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
        report.findings += judging.leak_findings(
            name, index.lines, leaks, "benchmark" if index.benchmark else "leakage", rules.near
        )
    # A sidecar that was found by its name speaks only for the files of that name.
    whole = {name: origin.files[0] for name, origin in origins.items() if len(origin.files) == 1}
    found = sidecars.beside(whole["train"]) if "train" in whole else None
    covered = {name: path for name, path in whole.items() if sidecar or sidecars.beside(path) == found}
    covered = {name: path for name, path in covered.items() if name == "train" or not origins[name].takes}
    report.findings += sidecars.judge(sidecar or found, covered, rules)
    for origin in origins.values():
        report.findings = [
            dataclasses.replace(f, message=origin.at_files(f.message)) for f in report.findings
        ]
    report.findings = _with_switches(report, rules, allow)
    return report


def frozen_name(path: Path, store: Path) -> str:
    """The hash under which a file's present rows are frozen."""
    return _read(Origin(shown(path), [path]), Scanner(shown(path)), store).sha256


def digest_of(origin: Origin) -> str:
    """Of all its rows, also where a split takes only some."""
    return _read(dataclasses.replace(origin, takes=None), Scanner(origin.name), None).scan.digest


def _read(origin: Origin, scanner: Scanner, store: Path | None) -> Split:
    scanner = dataclasses.replace(scanner, columns=origin.columns)
    if store is None:
        return Split(origin, scan_rows(origin.rows(), scanner))
    with _temporary(store) as copy:
        split = Split(origin, scan_rows(origin.rows(), scanner, copy))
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


def shown(path: Path) -> str:
    with contextlib.suppress(ValueError, OSError):
        return str(path.relative_to(Path.cwd()))
    return str(path)
