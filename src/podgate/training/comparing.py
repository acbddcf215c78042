"""Set runs side by side, with the mean and spread over seeds of those that are otherwise the same."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from podgate.agent.findings import Finding, examples
from podgate.recipes.overrides import flattened
from podgate.report.document import Section

# Where a run reports and is kept, and what may stop it, do not change its result.
NOT_A_DIFFERENCE = {
    "seed",
    "job_name",
    "output_dir",
    "telemetry_sink",
    "report_to",
    "archive",
    "prune",
    "limits",
}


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
    libraries: dict[str, Any]
    settings: dict[str, Any]
    measures: dict[str, float | None]

    @property
    def label(self) -> str:
        return " ".join(part for part in (self.run, self.cell, self.stage) if part)


@dataclass(frozen=True)
class Comparison:
    data: dict[str, Any]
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
    runs = [asdict(r) | {"measures": {name: _measure(r, name) for name in r.measures}} for r in results]
    summaries = [_summary(g, label, names) for g, label in zip(groups, _labels(groups), strict=True)]
    shown = [name for name in names if any(_measure(result, name) is not None for result in results)]
    sections = [_run_table(results, shown), _group_table(summaries, shown)]
    findings = [*_left_out(groups, names), *_unlike(results)]
    return Comparison({"runs": runs, "groups": summaries}, sections if results else [], findings)


def _grouped(results: Sequence[Result]) -> list[_Group]:
    groups: dict[str, _Group] = {}
    chains: dict[tuple[str, str], dict[str, dict[str, str]]] = defaultdict(dict)
    for result in results:
        chain = chains[result.run, result.cell]
        chain[result.stage] = own = _settings(result)
        earlier = list(chain)[: list(chain).index(result.stage)]
        settings = own | {
            f"{stage}: {key}": value for stage in earlier for key, value in chain[stage].items()
        }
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
        keys = sorted({key for peer in peers for key in peer if len({p.get(key) for p in peers}) > 1})
        values = {key: group.settings.get(key, "none") for key in keys}
        differences = [
            f"{key}={value[:10] if key.endswith(' data') else value}" for key, value in values.items()
        ]
        labels.append(", ".join(filter(None, [condition, *differences])) or group.settings.get("name", "all"))
    return labels


def _summary(group: _Group, label: str, names: Sequence[str]) -> dict[str, Any]:
    measures = {}
    for name in names:
        values = [value for result in group.counted if (value := _measure(result, name)) is not None]
        measures[name] = {
            "n": len(values),
            "mean": statistics.mean(values) if values else None,
            "std": statistics.stdev(values) if len(values) > 1 else None,
        }
    return {
        "label": label,
        "stage": group.first.stage,
        "condition": group.first.condition,
        "n": len(group.counted),
        "seeds": [result.seed for result in group.counted],
        "runs": [result.label for result in group.counted],
        "left_out": [result.label for result in (*group.unfinished, *group.repeats)],
        "measures": measures,
    }


def _measure(result: Result, name: str) -> float | None:
    value = result.measures.get(name)
    return value if value is not None and math.isfinite(value) else None


def _left_out(groups: Sequence[_Group], names: Sequence[str]) -> Iterator[Finding]:
    if lines := [f"{result.label}: {result.status}" for group in groups for result in group.unfinished]:
        message = examples("These are not done, so no mean counts them:", lines)
        yield Finding(
            "compare.left_out", "warning", message, "If failures go with a condition, its mean is biased."
        )
    if lines := [f"{result.label}: seed {result.seed}" for group in groups for result in group.repeats]:
        message = examples("These repeat a seed of their group, so only the first with it counts:", lines)
        yield Finding("compare.same_seed", "warning", message, "Give each run its own seed.")
    lines = [
        f"{result.label}: {name}"
        for group in groups
        for name in names
        if any(_measure(result, name) is not None for result in group.counted)
        for result in group.counted
        if _measure(result, name) is None
    ]
    if lines:
        message = examples("These lack a measure that others of their group have:", lines)
        yield Finding("compare.missing", "warning", message, "That mean is over fewer seeds, as its n says.")


def _unlike(results: Sequence[Result]) -> Iterator[Finding]:
    aspects: list[tuple[str, str, Callable[[Result], dict[str, Any]]]] = [
        ("batch", "effective batch", lambda r: {} if r.batch_size is None else {"batch": r.batch_size}),
        ("data", "data", lambda r: r.data),
        ("libraries", "libraries", lambda r: r.libraries),
    ]
    for stage in dict.fromkeys(result.stage for result in results):
        for code, noun, facts_of in aspects:
            known = [(r, facts_of(r)) for r in results if r.stage == stage and facts_of(r)]
            keys = {key for _, facts in known for key in facts}
            differing = sorted(key for key in keys if len({str(facts.get(key)) for _, facts in known}) > 1)
            holders = defaultdict(list)
            for result, facts in known:
                values = [
                    f"{key} {str(facts.get(key, 'none'))[: 10 if code == 'data' else None]}"
                    for key in differing
                ]
                holders[", ".join(values)].append(result.label)
            if differing:
                lines = [f"{values}: {_first_of(labels)}" for values, labels in holders.items()]
                message = examples(
                    f"The runs{f' of stage {stage}' if stage else ''} differ in {noun}:", lines
                )
                yield Finding(f"compare.{code}", "warning", message, "That alone can explain a difference.")


def _first_of(labels: Sequence[str]) -> str:
    return labels[0] + (f" and {len(labels) - 1:,} more" if len(labels) > 1 else "")


def _run_table(results: Sequence[Result], names: Sequence[str]) -> Section:
    rows = [
        [
            r.run,
            r.cell,
            r.stage,
            r.status,
            *map(_shown, (r.seed, r.batch_size, *(_measure(r, n) for n in names))),
        ]
        for r in results
    ]
    return _table("", ["Run", "Cell", "Stage", "Status", "Seed", "Batch", *map(_title, names)], rows)


def _group_table(summaries: Sequence[dict[str, Any]], names: Sequence[str]) -> Section:
    rows = [
        [s["label"], s["stage"], str(s["n"]), *(_spread(s["measures"][name], s["n"]) for name in names)]
        for s in summaries
    ]
    return _table("Mean ± standard deviation over seeds", ["Group", "Stage", "n", *map(_title, names)], rows)


def _table(heading: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Section:
    used = [place for place in range(len(columns)) if any(row[place] for row in rows)]
    return Section(
        heading=heading, columns=[columns[p] for p in used], rows=[[row[p] for p in used] for row in rows]
    )


def _spread(measure: dict[str, Any], n: int) -> str:
    spread = "" if measure["std"] is None else f" ± {measure['std']:.2g}"
    return _shown(measure["mean"]) + spread + (f" (n={measure['n']})" if 0 < measure["n"] < n else "")


def _shown(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()
