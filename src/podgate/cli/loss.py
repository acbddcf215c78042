"""The losses of a run or in a log: a plot, the figures, and their health."""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING

from podgate import codes
from podgate.agent.findings import Finding
from podgate.cli import context
from podgate.cli.output import out
from podgate.errors import PodgateError, UsageError
from podgate.report.document import Section, facts
from podgate.report.outcome import Outcome
from podgate.report.plot import Points, loss_plot
from podgate.training.curves import collapse_in, rating_of_log
from podgate.training.losses import Losses, read_losses

if TYPE_CHECKING:
    from podgate.fleet.lab import Lab
    from podgate.ledger.attempts import Attempt

WIDEST_PLOT = 100


def loss_report(named: Path) -> Outcome:
    """A file of that name comes first. A folder does not, since a run's or a model's may have its id."""
    is_file = named.exists() and not named.is_dir()
    if not is_file and str(named) == named.name and context.in_a_workspace():
        with context.lab() as lab:
            if found := _attempts(lab, str(named)):
                return _of_run(lab, found)
    losses = read_losses(named)
    # A log's dev losses have no steps, so they are left out of its plot.
    return _report(losses, rating_of_log(losses), [])


def _attempts(lab: "Lab", name: str) -> "list[Attempt]":
    """The last attempt at each stage of a run, of a model, or of a track's latest run. Empty if the name is none."""
    ledger = lab.ledger
    if not (whole := ledger.attempts.last_run_of(name) or ledger.whole_id(name)):
        if re.fullmatch(rf"({'|'.join(codes.KINDS)})-[0-9a-f]+", name):
            ledger.runs.get(name)  # It says that there is no such run.
        return []
    if model := ledger.checkpoints.find(whole):
        found = ledger.attempts.of_stage(model.run_id, model.stage)[-1:]
    else:
        found = [tried[-1] for tried in ledger.attempts.of_run(whole).values()]
    if not found:
        raise UsageError(
            "loss.none", f"{whole} has trained nothing", "Name a run that was approved to train."
        )
    return found


def _of_run(lab: "Lab", attempts: "list[Attempt]") -> Outcome:
    run = attempts[0].run_id
    stages = {
        attempt.stage: _of_attempt(lab, attempt, height=8 if attempts[1:] else 12) for attempt in attempts
    }
    data = {"run": run, "stages": {name: stage.data for name, stage in stages.items()}}
    total = Outcome.total(stages.values())
    return dataclasses.replace(total, data=data if attempts[1:] else total.data | data).judged()


def _of_attempt(lab: "Lab", attempt: "Attempt", height: int) -> Outcome:
    """One that has not ended is asked on its pod."""
    from podgate.training import endings
    from podgate.training.checking import for_stage

    heading = f"{attempt.run_id} {attempt.stage}".strip()
    try:
        ending = attempt.ending or endings.so_far(lab, attempt)
    except PodgateError as error:
        return Outcome(findings=error.findings)
    if not ending.losses:
        return Outcome(
            {"losses": [], "dev_losses": [], "health": None}, [Section(heading, ["It has logged no loss."])]
        )
    rewards = ending.summary.get("metrics", {}).get("reward", [])
    losses = Losses(ending.losses, [loss for _, loss in ending.dev_losses], list(rewards))
    outcome = _report(losses, endings.rating_of(ending) or 0, ending.dev_losses, height)
    outcome.sections[0].heading = heading
    outcome.findings = for_stage(
        attempt.stage, [one for one in outcome.findings if one.code == "loss.not_finite"]
    )
    return outcome


def _report(losses: Losses, health: float, dev_points: Points, height: int = 12) -> Outcome:
    train, dev, rewards = losses.train, losses.dev, losses.rewards
    told = {
        "Losses": f"{len(train):,}",
        "First": _shown(train[0]),
        "Last": _shown(train[-1]),
        "Lowest": _shown(min((value for value in train if value is not None), default=None)),
        "Last dev loss": _shown(dev[-1]) if dev else None,
        "Reward": f"{_shown(rewards[0])} at first, {_shown(rewards[-1])} at last" if rewards else None,
        "Health": f"{health:.2f} of 1" + ", by the reward" * bool(rewards),
    }
    findings = [found] if (found := collapse_in(losses)) else []
    for name, series in (("Training", train), ("Dev", dev)):
        if None in series:
            message = (
                f"{name} loss {series.index(None) + 1:,} of {len(series):,} is the first that is not finite"
            )
            fix = "Lower the learning rate, or train in bfloat16 or float32."
            findings.append(Finding("loss.not_finite", "warning", message, fix))
    if len(train) == 1:
        message = "One loss shows no trend, so the health says little"
        findings.append(
            Finding("loss.one_point", "warning", message, "Name the run's log or trainer_state.json.")
        )
    data = {"losses": train, "dev_losses": dev, "health": health} | ({"rewards": rewards} if rewards else {})
    width, plain = min(out.width, WIDEST_PLOT) - 1, not out.encoding.startswith("utf")
    plot = (
        [] if context.options.json else loss_plot(list(enumerate(train, 1)), dev_points, width, height, plain)
    )
    return Outcome(data, [*([Section(lines=plot)] if plot else []), facts("", told)], findings)


def _shown(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.5g}"
