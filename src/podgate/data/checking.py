"""Check the files of a dataset. `data check`, `data export` and `train` all come through here."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from podgate.agent import files
from podgate.agent.findings import Finding, demote
from podgate.data import judging, sidecars
from podgate.data.leakage import HeldOut, Hit
from podgate.data.origins import Origin
from podgate.data.scanning import Scan, Scanner, Tally, scan_file, scan_rows
from podgate.data.settings import DataChecks
from podgate.data.summaries import CheckSummary, SplitSummary
from podgate.report.document import count

# What is left after these cannot stand for the data.
NEVER_ALLOWED = {"data.unreadable", "data.mixed", "data.wrong_kind"}
TRAINED = ("train", "dev")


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
        is_local = self.origin.is_one_file and not self.origin.name.startswith(("hf:", "s3://"))
        return self.source.name if is_local else self.origin.name

    @property
    def sha256(self) -> str:
        assert self.frozen
        return self.frozen.stem

    def as_json(self) -> SplitSummary:
        scan, at_files = self.scan, self.origin.at_files
        return {
            "file": str(self.source),
            "source": self.origin.name,
            "rows": scan.rows,
            "distinct": judging.distinct(scan),
            "format": "+".join(shape for shape, _ in scan.shapes.most_common()),
            "digest": scan.digest,
            "rows_in": scan.rows + scan.set_aside.total(),
            "set_aside": dict(scan.set_aside),
            "problems": {code: list(map(at_files, rows)) for code, rows in scan.problems.examples.items()},
        }


@dataclass
class Report:
    splits: dict[str, Split]
    leakage: dict[str, int] = field(default_factory=lambda: {"exact": 0, "near": 0, "lineage": 0})
    benchmarks: dict[str, dict[str, int]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    dataset: str | None = None

    @property
    def trained(self) -> dict[str, Path]:
        """The frozen rows that go to a pod. The eval split is sealed, so it does not travel."""
        return {name: split.frozen for name, split in self.splits.items() if name in TRAINED and split.frozen}

    def as_json(self) -> CheckSummary:
        splits = {name: split.as_json() for name, split in self.splits.items()}
        return {"splits": splits, "leakage": self.leakage, "benchmarks": self.benchmarks}


def check(
    paths: Mapping[str, Path | Origin],
    rules: DataChecks,
    allow: Sequence[str] = (),
    sidecar: Path | None = None,
    store: Path | None = None,
    names: Mapping[str, str] | None = None,
) -> Report:
    """`paths` has train, and may have dev and eval. With `store`, each is also frozen there."""
    origins = {
        split: Origin((names or {}).get(split) or shown(given), [given]) if isinstance(given, Path) else given
        for split, given in paths.items()
    }
    report, evaluated = Report({}), {}
    held: dict[str, HeldOut] = {}
    if "eval" in origins:
        evaluated["eval"] = split = _read(origins["eval"], store, hold=True)
        held[split.origin.name] = HeldOut(split.scan.held, rules.similarity, benchmark=False)
        split.scan.held = []
    for path in map(Path, rules.benchmarks):
        scan = scan_file(path, Scanner(shown(path), hold=True, as_questions=True))
        report.findings += [f for f in judging.row_findings(scan.problems) if f.code in scan.set_aside]
        report.findings += _too_few(f"benchmark {shown(path)}", scan.rows, 1)
        held[f"the benchmark {shown(path)}"] = HeldOut(scan.held, rules.similarity, benchmark=True)
    trained = {name: _read(origins[name], store, list(held.values())) for name in TRAINED if name in origins}
    report.splits = trained | evaluated

    report.findings += _of_files(report.splits)
    for name, least in (("train", rules.min_train), ("eval", max(rules.min_eval, "eval" in origins))):
        rows = report.splits[name].scan.rows if name in origins else 0
        report.findings += _too_few(f"{name} data", rows, least)
    for which, (name, index) in enumerate(held.items()):
        hits = {hit: at for one in trained.values() for (n, hit), at in one.scan.hits.items() if n == which}
        _add_leaks(report, name, index, hits, rules)
    report.findings += _of_sidecar(origins, sidecar, rules)
    for origin in origins.values():
        report.findings = [replace(f, message=origin.at_files(f.message)) for f in report.findings]
    report.findings = _with_switches(report, rules, allow)
    return report


def still_holds(path: Path, frozen: Path) -> bool:
    """Whether a file has the rows that were frozen. 0.1.0 gave all rows of one line one number."""
    now = _read(Origin(shown(path), [path]), frozen.parent).frozen
    if now is None or now == frozen or not files.holds(str(frozen), frozen.stem):
        return now == frozen
    with now.open("rb") as ours, frozen.open("rb") as theirs:
        pairs = itertools.zip_longest(ours, theirs, fillvalue=b"")
        return all(new.rpartition(b',"line":')[0] == old.rpartition(b',"line":')[0] for new, old in pairs)


def digest_of(origin: Origin) -> str:
    """Of all its rows, also where a split takes only some."""
    return _read(replace(origin, takes=None), None).scan.digest


def _read(origin: Origin, store: Path | None, against: Sequence[HeldOut] = (), hold: bool = False) -> Split:
    scanner = Scanner(origin.name, against, hold, columns=origin.columns)
    if store is None:
        return Split(origin, scan_rows(origin.rows(), scanner))
    store.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store) as scratch, open(f"{scratch}/rows", "wb") as copy:
        scan = scan_rows(origin.rows(), scanner, copy)
        copy.flush()
        files.sync(copy.fileno())
        frozen = Path(copy.name).replace(store / f"{files.sha256_of(copy.name)}.jsonl")
    return Split(origin, scan, frozen)


def _of_files(splits: Mapping[str, Split]) -> Iterator[Finding]:
    """Shares of one file are one file to its owner, so the problems of their rows are told once."""
    of_shares = Tally()
    for split in splits.values():
        if split.origin.takes:
            of_shares.merge(split.scan.problems)
    yield from judging.row_findings(of_shares)
    for name, split in splits.items():
        noun = f"{name} row" if len(splits) > 1 else "row"
        if not split.origin.takes:
            yield from judging.row_findings(split.scan.problems, noun)
        yield from judging.file_findings(split.origin.name, split.scan, noun)


def _add_leaks(report: Report, name: str, index: HeldOut, hits: dict[Hit, str], rules: DataChecks) -> None:
    leaks = index.leaks(hits)
    counts = {how: len(rows) for how, rows in leaks.items()}
    if index.benchmark:
        name = name.removeprefix("the benchmark ")
        report.benchmarks[name] = counts
    else:
        report.leakage = counts
    prefix = "benchmark" if index.benchmark else "leakage"
    report.findings += judging.leak_findings(name, index.lines, leaks, prefix, rules.near)


def _of_sidecar(origins: Mapping[str, Origin], named: Path | None, rules: DataChecks) -> Iterator[Finding]:
    """A sidecar that was found by its name speaks only for the files of that name."""
    whole = {name: origin.files[0] for name, origin in origins.items() if len(origin.files) == 1}
    found = sidecars.beside(whole["train"]) if "train" in whole else None
    covered = {name: path for name, path in whole.items() if named or sidecars.beside(path) == found}
    covered = {name: path for name, path in covered.items() if name == "train" or not origins[name].takes}
    return sidecars.judge(named or found, covered, rules)


def _too_few(what: str, rows: int, least: int) -> list[Finding]:
    message = f"The {what} has {count(rows, 'usable row')}, and needs {least:,}"
    fix = "Add rows, or lower the recipe's gate."
    return [Finding("data.too_few", "error", message, fix)] if rows < least else []


def _with_switches(report: Report, rules: DataChecks, allow: Sequence[str]) -> list[Finding]:
    findings = list(report.findings)
    rows = sum(split.scan.ungrouped for split in report.splits.values())
    if rules.require_lineage_split_isolation and rows:
        message = f"{count(rows, 'row')} have no lineage group, so their isolation cannot be checked"
        findings.append(Finding("leakage.unknown", "unknown", message, "Give each a `lineage_group_id`."))
    switches = {
        "data.pending": rules.reject_pending_review,
        "leakage.lineage": rules.require_lineage_split_isolation,
    }
    findings = [replace(f, severity="warning") if switches.get(f.code) is False else f for f in findings]
    never = NEVER_ALLOWED | (set() if report.splits["train"].scan.rows else {"data.too_few"})
    return demote(findings, set(allow) - never)


def shown(path: Path) -> str:
    with contextlib.suppress(ValueError, OSError):
        return str(path.relative_to(Path.cwd()))
    return str(path)
