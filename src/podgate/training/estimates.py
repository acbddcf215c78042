"""Time, cost and disk, from what the rehearsals measured."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from podgate.agent import run_folder
from podgate.agent.findings import Finding
from podgate.training.fitting import described
from podgate.training.manifest import Inputs, Rehearsal, StagePlan, shape_of


@dataclass(frozen=True)
class Estimate:
    """Sums over the stages that were rehearsed, but for the parameters and the memory, which are the largest."""

    trainable_parameters: int
    parameters: int
    peak_memory_bytes: int
    seconds: float
    cost: float | None
    disk_bytes: int
    complete: bool  # No script is among the stages.
    sharing: list[str]  # Whether shared prefixes are computed once, and why.
    fitted: list[str]  # What was changed, for want of memory.


def estimate(inputs: Inputs, rehearsals: Mapping[str, Rehearsal]) -> Estimate | None:
    due = [stage for stage in inputs.stages.values() if not stage.sealed]
    measured = [
        (stage, rehearsals[shape_of(stage.recipe)]) for stage in due if shape_of(stage.recipe) in rehearsals
    ]
    if not measured:
        return None
    setup = next(iter(inputs.pods.values()))
    hours = [(stage, stage.steps * found["step_seconds"] / 3600) for stage, found in measured]
    cost = sum(spent * (setup.rate_for(stage.recipe) or 0) for stage, spent in hours)
    return Estimate(
        trainable_parameters=max(found["trainable_parameters"] for _, found in measured),
        parameters=max(found["parameters"] for _, found in measured),
        peak_memory_bytes=max(found["peak_memory_bytes"] for _, found in measured),
        seconds=3600 * sum(spent for _, spent in hours),
        cost=None if any(setup.rate_for(stage.recipe) is None for stage, _ in hours) else cost,
        disk_bytes=sum(_disk(stage, found) for stage, found in measured),
        complete=len(measured) == len(due),
        sharing=sorted({found["sharing"]["reason"] for _, found in measured if found.get("sharing")}),
        fitted=sorted({described(found["fitted"]) for _, found in measured if found.get("fitted")}),
    )


def beyond_means(inputs: Inputs, expected: Estimate, free_bytes: int | None) -> Iterator[Finding]:
    limits, cells = next(iter(inputs.stages.values())).recipe.limits, len(inputs.cells())
    for chosen in expected.fitted:
        message = f"The rehearsal ran out of memory, so the run uses {chosen}"
        yield Finding(
            "recipe.fitted", "warning", message, "Put that in the recipe, to save the tries next time."
        )
    if limits.hours and expected.seconds / cells > 3600 * limits.hours:
        message = f"The run is expected to reach its limit of {limits.hours:g} hours before it ends"
        yield Finding("limit.too_low", "warning", message, "Raise limits.hours.")
    if limits.cost and (expected.cost or 0) > limits.cost:
        message = f"The run is expected to cost ${expected.cost:.2f}, and stops at ${limits.cost:g}"
        yield Finding("limit.too_low", "warning", message, "Raise limits.cost.")
    if free_bytes is not None and expected.disk_bytes > free_bytes:
        message = (
            f"The run needs about {expected.disk_bytes / 1e9:.1f} GB, and {free_bytes / 1e9:.1f} GB are free"
        )
        yield Finding("disk.low", "error", message, "Free some space, or lower train.save_total_limit.")


def _disk(stage: StagePlan, found: Rehearsal) -> int:
    """An old checkpoint goes only once the new one is sealed, and the best on the dev data stays."""
    train = stage.recipe.train
    every = run_folder.every(train.save_steps, stage.steps)
    saves = stage.steps // every if every else stage.steps * found["step_seconds"] // 900
    kept = min(saves, train.save_total_limit + 1 + ("dev" in stage.data))
    return int(found["output_bytes"] + kept * found["checkpoint_bytes"])
