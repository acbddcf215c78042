"""The losses in a log, and the health of that run."""

from pathlib import Path

from podgate.agent.findings import Finding
from podgate.report.document import facts
from podgate.report.outcome import Outcome
from podgate.training.curves import collapse_in, rating_of_log
from podgate.training.losses import read_losses


def loss_report(file: Path) -> Outcome:
    losses = read_losses(file)
    train, dev, rewards = losses.train, losses.dev, losses.rewards
    health = rating_of_log(losses)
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
    return Outcome(data, [facts("", told)], findings)


def _shown(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.5g}"
