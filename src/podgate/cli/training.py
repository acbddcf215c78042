"""The commands that train, and look at how a training went."""

import os
from collections.abc import Sequence
from pathlib import Path

from podgate.cli import context
from podgate.cli.app import TRAINING, Allow, By, Detach, Overrides, app
from podgate.errors import Blocked, UsageError
from podgate.report.outcome import Outcome


@app.command(group=TRAINING)
def train(
    recipe: Path | None = None,
    /,
    *,
    pod: str | None = None,
    dry_run: bool = False,
    no_rehearsal: bool = False,
    fresh: bool = False,
    resume: str | None = None,
    overrides: Overrides = None,
    confirm_experiment: bool = False,
    by: By = None,
    allow: Allow = None,
    detach: Detach = False,
) -> Outcome:
    """Check a recipe, wait for approval, and train it.

    Args:
        recipe: a recipe or a job manifest
        pod: a pod, several, or a tag (default: any that fits)
        dry_run: stop after the rehearsal; it needs no approval
        no_rehearsal: take no trial step
        fresh: also run the stages that an earlier run has sealed
        resume: go on from this run's newest whole checkpoint
        confirm_experiment: approve the plan that is printed; no check is skipped
    """
    from podgate.cli import gated

    try:
        if resume is not None:
            if dry_run or fresh or (overrides and not recipe):
                message = "--resume goes on with a run as it was approved"
                raise UsageError("call.invalid", message, "Leave out --dry-run, --fresh and --set.")
            return _resume(resume, recipe, pod, overrides or [], allow, detach)
        driver, run = gated.start(
            "train",
            recipe=_checked(recipe, pod, overrides or []),
            dry_run=dry_run,
            pod=pod,
            overrides=overrides,
            rehearsal=not no_rehearsal,
            fresh=fresh,
            allow=context.allowed(allow),
            cwd=os.getcwd(),
        )
    except (Blocked, UsageError) as refusal:
        return Outcome({"run": resume, "status": "blocked"}) + Outcome.of(refusal)
    return gated.through_gates(driver, run, detach, by, "--confirm-experiment" * confirm_experiment)


@app.command(group=TRAINING)
def compare(runs: list[str], /) -> Outcome:
    """Tabulate runs, with mean and spread over seeds."""
    from podgate.training import comparing, results
    from podgate.training.approved import Training

    ledger, found = context.ledger(), []
    for run in {one.id: one for one in map(ledger.runs.get, runs)}.values():
        if not (training := Training.of_run(ledger, run.id)):
            raise UsageError(
                "call.invalid", f"{run.id} has trained nothing", "Name runs that were approved to train."
            )
        found += results.comparable(training)
    comparison = comparing.compare(found)
    return Outcome(comparison.data, comparison.sections, comparison.findings)


@app.command(group=TRAINING)
def loss(run: Path, /) -> Outcome:
    """Plot a run's losses, and rate their health.

    Args:
        run: a run, a model, a track for its latest run, or a log file of any trainer
    """
    from podgate.cli.loss import loss_report

    return loss_report(run)


def _checked(recipe: Path | None, pod: str | None, overrides: Sequence[str]) -> str:
    """The flow checks these too. Here a typing mistake is caught before a server is started for it."""
    from podgate.cli.data_check import require_data
    from podgate.recipes.pipeline import load_pipeline

    if recipe is None:
        raise UsageError("call.invalid", "No recipe is named", "Name one, or a run with --resume.")
    fleet, path = context.fleet(), Path(os.path.abspath(recipe))
    require_data(load_pipeline(path, overrides))
    if pod is not None:
        fleet.select(pod.split(","))
    return str(path.relative_to(fleet.root) if path.is_relative_to(fleet.root) else path)


def _resume(
    name: str,
    recipe: Path | None,
    pod: str | None,
    overrides: Sequence[str],
    allow: list[str] | None,
    detach: bool,
) -> Outcome:
    from podgate.cli import gated
    from podgate.training import resuming

    with context.lab(allow) as lab:
        run = lab.ledger.runs.get(name)
        training = resuming.training_of(lab, run)
        if recipe:
            resuming.require_same_recipe(lab, training, recipe.absolute(), overrides, Path.cwd())
        pods = [pod] if pod else lab.ledger.attempts.pods_of(run.id)
        if any(one.is_elsewhere for one in lab.fleet.pods.values() if one.name in pods):
            driver, asked = gated.start("resume", training=run.id, pod=pod, allow=context.allowed(allow))
            return (
                gated.follow(driver, run, detach)
                if asked.status == "done"
                else gated.outcome_of(lab.ledger, asked)
            )
        driver = context.driver()
        warnings = resuming.resume(lab, training, pod and lab.fleet.pod(pod).name)
    driver.reopen(run, claim=not detach)
    return Outcome(findings=warnings) + gated.follow(driver, run, detach)
