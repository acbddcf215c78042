"""How well a run trained, from 0 to 1. docs/recipes.md gives the formula."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import TypedDict

from podgate.agent.collapse import fell_to_zero_at
from podgate.agent.findings import Finding
from podgate.data.methods import METHODS
from podgate.training.losses import Losses

CONVERGED_BELOW = 0.1
WEIGHTS = {"improvement": 0.6, "stability": 0.2, "dev": 0.2}
FULL_IMPROVEMENT = 0.3
FULL_UNREST = 0.25
FULL_GAP = 0.5
ONE_POINT = 0.5
IF_IT_CLIMBS = 0.25
IF_EVER_NOT_FINITE = 0.5
BLOCKS = 10
ZEROS_IN_A_ROW = 3
# The median size of a second difference of normal noise, in standard deviations.
MEDIAN_BEND = 0.6745 * math.sqrt(6)


class Telemetry(TypedDict):
    """What a job manifest's sink is told."""

    mode: str
    steps: int
    initial_loss: float | None
    final_loss: float | None
    loss_history: list[float | None]
    converged_below: float
    converged: bool
    health: float


def rating_of_log(log: Losses) -> float:
    if collapse_in(log):
        return 0.0
    rewards = [reward for reward in log.rewards if reward is not None]
    if rewards and log.train[-1] is not None:
        return reward_rating(rewards)
    return loss_rating(log.train, log.dev)


def collapse_in(log: Losses) -> Finding | None:
    """Trainers hide a loss that is not finite by logging 0, or the mean of the steps before it."""
    norms = log.gradient_norms
    # float16 skips a step now and then, with such a norm, and goes on.
    if norms and all(norm is None for norm in norms[-2:]):
        message = "The gradient norm is not finite at the end, whatever the loss shows"
    elif not log.rewards and (place := fell_to_zero_at(log.train, ZEROS_IN_A_ROW)):
        message = (
            f"The loss is exactly 0 from loss {place:,} of {len(log.train):,} on, without nearing it first"
        )
    else:
        return None
    fix = (
        "Lower the learning rate, train in bfloat16 or float32, and check that the rows have tokens to learn."
    )
    return Finding("loss.collapsed", "warning", message, fix)


def loss_rating(train: Sequence[float | None], dev: Sequence[float | None] = ()) -> float:
    if not train or finite(train[-1]) is None or (dev and finite(dev[-1]) is None):
        return 0.0
    losses, held = ([x for x in map(finite, series) if x is not None] for series in (train, dev))
    was_finite = len(losses) + len(held) == len(train) + len(dev)
    # Every part is a ratio, so scaling changes nothing, and it keeps sums of huge losses finite.
    largest = max(map(abs, [*losses, *held])) or 1.0
    losses, held = ([x / largest for x in series] for series in (losses, held))
    score = ONE_POINT if len(losses) == 1 else _weighed(losses, held)
    if _climbs(losses) or (held and held[-1] - held[0] > 0.1 * abs(held[0])):
        score *= IF_IT_CLIMBS
    return round(score * (1 if was_finite else IF_EVER_NOT_FINITE), 4)


def reward_rating(rewards: Sequence[float]) -> float:
    """A policy's loss hovers about zero whether it learns or not, so what its reward falls short by stands in."""
    top = max(1.0, *rewards)
    return loss_rating([top - reward for reward in rewards])


def telemetry(mode: str, losses: Sequence[float | None], health: float) -> Telemetry:
    history = [finite(loss) for loss in losses]
    is_policy = mode in METHODS and METHODS[mode].is_policy
    first, last = (history[0], history[-1]) if history else (None, None)
    return {
        "mode": mode,
        "steps": len(history),
        "initial_loss": first,
        "final_loss": last,
        "loss_history": history,
        "converged_below": CONVERGED_BELOW,
        "converged": not is_policy and last is not None and last < CONVERGED_BELOW,
        "health": health,
    }


def _weighed(losses: list[float], dev: list[float]) -> float:
    start, end = _start(losses), _block_means(losses)[-1]
    scale = max(abs(start), abs(end)) or 1.0
    rises = statistics.fmean(max(0.0, after - before) for before, after in itertools.pairwise(losses))
    parts = {
        "improvement": _share((start - end) / scale, FULL_IMPROVEMENT),
        "stability": 1 - _share(rises / scale, FULL_UNREST),
    }
    if dev:
        parts["dev"] = 1 - _share((dev[-1] - min(end, *dev)) / scale, FULL_GAP)
    return sum(WEIGHTS[name] * part for name, part in parts.items()) / sum(WEIGHTS[name] for name in parts)


def _climbs(losses: list[float]) -> bool:
    means = _block_means(losses)
    start, end, lowest = _start(losses), means[-1], min(means)
    fall, rebound = start - lowest, end - lowest
    bends = [abs(a - 2 * b + c) for a, b, c in zip(losses, losses[1:], losses[2:], strict=False)]
    noise = statistics.median(bends or [0.0]) / MEDIAN_BEND
    beyond_noise = rebound > 4 * noise * math.sqrt(2 * len(means) / len(losses))
    ends_in_a_spike = losses[-1] > max(start, end + 6 * noise)
    return end > start or rebound > fall / 2 or (rebound > fall / 10 and beyond_noise) or ends_in_a_spike


def _start(losses: list[float]) -> float:
    """A long run can do most of its learning within its first tenth."""
    first = losses[: max(1, len(losses) // BLOCKS)]
    return max(statistics.mean(first), statistics.mean(first[:5]))


def _block_means(losses: list[float]) -> list[float]:
    blocks = min(BLOCKS, len(losses))
    edges = [len(losses) * block // blocks for block in range(blocks + 1)]
    # statistics.mean is exact, so blocks of a constant loss are equal whatever their length.
    return [statistics.mean(losses[first:last]) for first, last in itertools.pairwise(edges)]


def _share(value: float, full: float) -> float:
    return min(1.0, max(0.0, value / full))


def finite(loss: float | None) -> float | None:
    return loss if loss is not None and math.isfinite(loss) else None
