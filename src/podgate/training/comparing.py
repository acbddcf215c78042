"""Set runs side by side, with the mean and spread over seeds of those that are otherwise the same."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Self

from podgate.agent.findings import Finding, examples
from podgate.recipes.kinds import NOT_OF_THE_RESULT
from podgate.recipes.overrides import flattened
from podgate.report.document import Section
from podgate.training.curves import finite
from podgate.workspace.documents import Written

# Where a run reports and is kept, and what may stop it, do not change its result.
NOT_A_DIFFERENCE = {*NOT_OF_THE_RESULT, "seed", "report_to", "archive", "limits"}


@dataclass
class Result:
    run: str
    cell: str
    condition: str
    stage: str
    seed: int | None
    status: str
    method: str
    base_model: str | None
    batch_size: int | None
    data: dict[str, str]
    libraries: Mapping[str, object]
    settings: Written
    measures: dict[str, float | None]

    def __post_init__(self) -> None:
        self.measures = {name: finite(value) for name, value in self.measures.items()}

    @property
    def label(self) -> str:
        return " ".join(part for part in (self.run, self.cell, self.stage) if part)


@dataclass(frozen=True)
class Spread:
    n: int
    mean: float | None
    std: float | None

    @classmethod
    def of(cls, measures: Iterable[float | None]) -> Self:
        values = [value for value in measures if value is not None]
        mean = statistics.mean(values) if values else None
        return cls(len(values), mean, statistics.stdev(values) if values[1:] else None)

    def shown(self, seeds: int) -> str:
        spread = "" if self.std is None else f" ± {self.std:.2g}"
        return _shown(self.mean) + spread + (f" (n={self.n})" if 0 < self.n < seeds else "")


@dataclass(frozen=True)
class Summary:
    label: str
    stage: str
    condition: str
    n: int
    seeds: list[int | None]
    runs: list[str]
    left_out: list[str]
    measures: dict[str, Spread]


@dataclass(frozen=True)
class Comparison:
    data: dict[str, object]  # The results as `runs` and the summaries as `groups`, for JSON.
    sections: list[Section]
    findings: list[Finding]


@dataclass
class _Group:
    first: Result
    settings: dict[str, str]
    counted: list[Result] = field(default_factory=list)
    unfinished: list[Result] = field(default_factory=list)
    repeats: list[Result] = field(default_factory=list)

    def add(self, result: Result) -> None:
        if result.status != "done":
            self.unfinished.append(result)
        elif any(result.seed == other.seed for other in self.counted):
            self.repeats.append(result)
        else:
            self.counted.append(result)


def compare(results: Sequence[Result]) -> Comparison:
    """The stages of a cell must come in their order: a stage is also told apart by those before it."""
    groups = _grouped(results)
    names = list(dict.fromkeys(name for result in results for name in result.measures))
    summaries = [_summary(g, label, names) for g, label in zip(groups, _labels(groups), strict=True)]
    shown = [name for name in names if any(result.measures.get(name) is not None for result in results)]
    sections = [_run_table(results, shown), _group_table(summaries, shown)]
    findings = [*_left_out(groups, names), *_unlike(results)]
    data: dict[str, object] = {"runs": list(map(asdict, results)), "groups": list(map(asdict, summaries))}
    return Comparison(data, sections if results else [], findings)


def _grouped(results: Sequence[Result]) -> list[_Group]:
    groups: dict[str, _Group] = {}
    chains: dict[tuple[str, str], dict[str, dict[str, str]]] = defaultdict(dict)
    for result in results:
        chain = chains[result.run, result.cell]
        chain[result.stage] = own = _settings(result)
        earlier = list(chain)[: list(chain).index(result.stage)]
        inherited = {f"{stage}: {key}": value for stage in earlier for key, value in chain[stage].items()}
        settings = own | inherited
        key = json.dumps([result.stage, result.condition, settings], sort_keys=True)
        groups.setdefault(key, _Group(result, settings)).add(result)
    return list(groups.values())


def _settings(result: Result) -> dict[str, str]:
    kept = {key: value for key, value in result.settings.items() if key not in NOT_A_DIFFERENCE}
    whole = {key: int(v) if isinstance(v, float) and v.is_integer() else v for key, v in flattened(kept)}
    digests = {f"{split} data": sha256 for split, sha256 in result.data.items()}
    return {key: str(value) for key, value in whole.items() if value is not None} | digests


def _labels(groups: Sequence[_Group]) -> list[str]:
    """The condition, and the settings that tell apart the groups of a stage that share it."""
    labels = []
    for group in groups:
        stage, condition = group.first.stage, group.first.condition
        peers = [g.settings for g in groups if (g.first.stage, g.first.condition) == (stage, condition)]
        keys = _differing(peers)
        differences = [f"{key}={_short(group.settings.get(key), key.endswith(' data'))}" for key in keys]
        labels.append(", ".join(filter(None, [condition, *differences])) or group.settings.get("name", "all"))
    return labels


def _differing(facts: Sequence[Mapping[str, object]]) -> list[str]:
    keys = {key for one in facts for key in one}
    return sorted(key for key in keys if len({str(one.get(key)) for one in facts}) > 1)


def _short(value: object, is_digest: bool) -> str:
    return "none" if value is None else str(value)[: 10 if is_digest else None]


def _summary(group: _Group, label: str, names: Sequence[str]) -> Summary:
    return Summary(
        label=label,
        stage=group.first.stage,
        condition=group.first.condition,
        n=len(group.counted),
        seeds=[result.seed for result in group.counted],
        runs=[result.label for result in group.counted],
        left_out=[result.label for result in (*group.unfinished, *group.repeats)],
        measures={name: Spread.of(result.measures.get(name) for result in group.counted) for name in names},
    )


def _left_out(groups: Sequence[_Group], names: Sequence[str]) -> Iterator[Finding]:
    if lines := [f"{result.label}: {result.status}" for group in groups for result in group.unfinished]:
        message = examples("These are not done, so no mean counts them:", lines)
        fix = "If failures go with a condition, its mean is biased."
        yield Finding("compare.left_out", "warning", message, fix)
    if lines := [f"{result.label}: seed {result.seed}" for group in groups for result in group.repeats]:
        message = examples("These repeat a seed of their group, so only the first with it counts:", lines)
        yield Finding("compare.same_seed", "warning", message, "Give each run its own seed.")
    lines = [
        f"{result.label}: {name}"
        for group in groups
        for name in names
        if any(result.measures.get(name) is not None for result in group.counted)
        for result in group.counted
        if result.measures.get(name) is None
    ]
    if lines:
        message = examples("These lack a measure that others of their group have:", lines)
        yield Finding("compare.missing", "warning", message, "That mean is over fewer seeds, as its n says.")


def _unlike(results: Sequence[Result]) -> Iterator[Finding]:
    aspects: list[tuple[str, str, Callable[[Result], Mapping[str, object]]]] = [
        ("batch", "effective batch", lambda r: {} if r.batch_size is None else {"batch": r.batch_size}),
        ("data", "data", lambda r: r.data),
        ("libraries", "libraries", lambda r: r.libraries),
    ]
    for stage in dict.fromkeys(result.stage for result in results):
        for code, noun, facts_of in aspects:
            known = [(r, facts_of(r)) for r in results if r.stage == stage and facts_of(r)]
            if differing := _differing([facts for _, facts in known]):
                holders = defaultdict(list)
                for result, facts in known:
                    values = (f"{key} {_short(facts.get(key), code == 'data')}" for key in differing)
                    holders[", ".join(values)].append(result.label)
                lines = [f"{values}: {_first_of(labels)}" for values, labels in holders.items()]
                heading = f"The runs{f' of stage {stage}' if stage else ''} differ in {noun}:"
                message = examples(heading, lines)
                yield Finding(f"compare.{code}", "warning", message, "That alone can explain a difference.")


def _first_of(labels: Sequence[str]) -> str:
    return labels[0] + (f" and {len(labels) - 1:,} more" if len(labels) > 1 else "")


def _run_table(results: Sequence[Result], names: Sequence[str]) -> Section:
    """The cells of one run have it as their heading, which leaves the table its width."""
    rows, only = [], results[0].run if results[1:] and len({result.run for result in results}) == 1 else ""
    for result in results:
        numbers = (result.seed, result.batch_size, *map(result.measures.get, names))
        rows.append(
            ["" if only else result.run, result.cell, result.stage, result.status, *map(_shown, numbers)]
        )
    return _table(only, ["Run", "Cell", "Stage", "Status", "Seed", "Batch", *map(_title, names)], rows)


def _group_table(summaries: Sequence[Summary], names: Sequence[str]) -> Section:
    rows = [[s.label, s.stage, str(s.n), *(s.measures[name].shown(s.n) for name in names)] for s in summaries]
    return _table("Mean ± standard deviation over seeds", ["Group", "Stage", "n", *map(_title, names)], rows)


def _table(heading: str, columns: list[str], rows: list[list[str]]) -> Section:
    used = [place for place in range(len(columns)) if any(row[place] for row in rows)]
    columns, *rows = ([line[place] for place in used] for line in (columns, *rows))
    return Section(heading=heading, columns=columns, rows=rows)


def _shown(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()
