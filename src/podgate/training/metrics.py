"""From a model's marks, row by row, to its figures."""

import statistics
from collections.abc import Iterator, Sequence

from podgate.agent.findings import Finding
from podgate.ledger.evaluations import Marks, Subject
from podgate.recipes.promotion import ROW_METRICS, Promotion, reaches


def value_of(row: Marks, metric: str) -> float | None:
    """None where the metric does not apply, which never depends on the model."""
    if metric.startswith("recall_"):
        return float(row.decided == row.expected) if row.expected == metric.removeprefix("recall_") else None
    return row.scores.get(metric)


def classes_of(rows: Sequence[Marks]) -> list[str]:
    return sorted({row.expected for row in rows if row.expected})


def means(rows: Sequence[Marks]) -> dict[str, float]:
    """A class that was never chosen has no precision."""
    classes = classes_of(rows)
    values = {
        metric: [value for row in rows if (value := value_of(row, metric)) is not None]
        for metric in (*ROW_METRICS, *(f"recall_{name}" for name in classes))
    }
    for name in classes:
        values[f"precision_{name}"] = [float(row.expected == name) for row in rows if row.decided == name]
    return {metric: statistics.fmean(found) for metric, found in values.items() if found}


def figures(subject: Subject) -> dict[str, float]:
    return {**means(subject.rows), **({} if subject.latency is None else {"latency": subject.latency})}


def by_family(rows: Sequence[Marks]) -> dict[str, list[Marks]]:
    found: dict[str, list[Marks]] = {}
    for row in rows:
        found.setdefault(row.family, []).append(row)
    return dict(sorted(found.items()))


def needless(rules: Promotion, base: Subject) -> Iterator[Finding]:
    value = figures(base).get(rules.metric or "")
    if (
        rules.metric
        and value is not None
        and rules.target is not None
        and reaches(rules.metric, value, rules.target)
    ):
        message = (
            f"NO TRAINING IS NEEDED: {base.name} already has {rules.metric} {value:.3f}, "
            f"and the target is {rules.target:g}"
        )
        yield Finding(
            "baseline.sufficient", "warning", message, "Use it as it is, or raise promotion.target."
        )
