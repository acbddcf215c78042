"""Whether a candidate has beaten its rival. Pure functions of the marks and the frozen rules."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from podgate.agent.findings import Finding, examples
from podgate.ledger.evaluations import Evaluation, Marks
from podgate.recipes.promotion import Promotion, reaches, sign
from podgate.training.metrics import figures, value_of

FEWEST_GROUPS = 20
RESAMPLES = 10_000
CONFIDENCE = 0.95
RETRAIN = "The rules were frozen before the training, so it takes a new run."


@dataclass(frozen=True)
class Gain:
    """How much better the candidate is, whichever way the metric points."""

    metric: str
    mean: float
    lower_bound: float | None  # None with too few groups.
    groups: int
    families: dict[str, float]
    worse: list[tuple[Marks, Marks]]  # The rival's and the candidate's, the worst first.


def gain_of(evaluation: Evaluation, metric: str) -> Gain | None:
    """None if the metric was not measured, or not alike for both."""
    theirs, ours = (evaluation.subjects[role].rows for role in (evaluation.rival, "candidate"))
    pairs = []
    for old, new in zip(theirs, ours, strict=True):
        before, after = value_of(old, metric), value_of(new, metric)
        if (before is None) != (after is None) or (metric == "loss" and old.tokens != new.tokens):
            return None
        if before is not None and after is not None:
            pairs.append((sign(metric) * (after - before), old, new))
    if not pairs:
        return None
    gains, groups, families = [pair[0] for pair in pairs], [pair[2].group for pair in pairs], {}
    for family in sorted({new.family for _, _, new in pairs}):
        families[family] = statistics.fmean(gain for gain, _, new in pairs if new.family == family)
    bounds = interval(gains, groups, "greater")
    worse = [(old, new) for gain, old, new in sorted(pairs, key=lambda pair: pair[0]) if gain < 0]
    return Gain(metric, statistics.fmean(gains), bounds and bounds[0], len(set(groups)), families, worse)


def interval(
    values: Sequence[float], groups: Sequence[int], side: Literal["two-sided", "greater"] = "two-sided"
) -> tuple[float, float] | None:
    """For the mean of the rows, by resampling whole groups. The seed is fixed, so asking again changes nothing."""
    from scipy.stats import bootstrap  # Slow to import.

    numbers = np.unique(groups, return_inverse=True)[1]
    sums, sizes = np.bincount(numbers, values), np.bincount(numbers)
    if len(sizes) < FEWEST_GROUPS:
        return None

    def mean(sums: Any, sizes: Any, axis: int) -> Any:
        return sums.sum(axis) / sizes.sum(axis)

    found = bootstrap(
        (sums, sizes),
        mean,
        paired=True,
        n_resamples=RESAMPLES,
        batch=max(1, 1_000_000 // len(sizes)),
        confidence_level=CONFIDENCE,
        alternative=side,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return float(found.low), float(found.high)


def judge(evaluation: Evaluation, rules: Promotion, gain: Gain | None) -> Iterator[Finding]:
    """Why the marks do not allow a promotion. Nothing, if they do."""
    if lacking := rules.lacking():
        yield Finding("promotion.no_rule", "error", f"The frozen recipe has {', '.join(lacking)}", RETRAIN)
    if rules.metric and gain is None:
        message = f"{rules.metric} cannot be measured on these rows, or not alike for both models"
        yield Finding("promotion.unmeasured", "unknown", message, RETRAIN)
    if gain:
        yield from _gain(gain, rules, evaluation.subjects[evaluation.rival].name)
    found = figures(evaluation.subjects["candidate"])
    for metric, floor in (rules.floors or {}).items():
        if metric not in found:
            yield Finding(
                "promotion.unmeasured", "unknown", f"{metric} has a floor, and no value here", RETRAIN
            )
        elif not reaches(metric, found[metric], floor):
            limit = "at least" if sign(metric) > 0 else "at most"
            message = f"{metric} is {found[metric]:.4g}, and must be {limit} {floor:g}"
            yield Finding("promotion.floor", "error", message, "Train a better model.")


def verdict_of(findings: Sequence[Finding]) -> Literal["wins", "loses", "unknown"]:
    decided = {"promotion.margin", "promotion.floor", "promotion.family"}
    return "loses" if any(f.code in decided for f in findings) else "unknown" if findings else "wins"


def _gain(gain: Gain, rules: Promotion, rival: str) -> Iterator[Finding]:
    if gain.lower_bound is None:
        message = (
            f"The sealed set has {gain.groups} groups for {gain.metric}, and a verdict needs {FEWEST_GROUPS}"
        )
        yield Finding("promotion.too_few", "unknown", message, "Seal more kinds of request, and train again.")
    elif rules.margin is not None and gain.lower_bound <= rules.margin + 1e-12:
        message = (
            f"The gain in {gain.metric} over {rival} is {gain.mean:+.3f}. Its 95% lower bound, "
            f"{gain.lower_bound:+.3f}, does not exceed the margin of {rules.margin:g}"
        )
        yield Finding("promotion.margin", "error", message, "Train a better model.")
    allowed = rules.max_family_drop
    fallen = [
        f"{f}: {g:+.3f}" for f, g in gain.families.items() if allowed is not None and g < -allowed - 1e-9
    ]
    if fallen:
        message = examples(f"These families are worse in {gain.metric} by more than {allowed:g}", fallen)
        yield Finding("promotion.family", "error", message, "Add training rows for them.")
