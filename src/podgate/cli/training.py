"""`train`."""

import os
from argparse import Namespace
from pathlib import Path

from podgate.cli.connect import connect
from podgate.cli.context import allowed, fleet_of, lab_of
from podgate.cli.gated import followed, through_gate
from podgate.cli.outcomes import outcome_of
from podgate.cli.output import Outcome
from podgate.errors import Blocked, UsageError
from podgate.recipes.pipeline import load_pipeline


def train(arguments: Namespace) -> Outcome:
    try:
        return _resume(arguments) if arguments.resume is not None else _start(arguments)
    except Blocked as refusal:
        outcome = Outcome.of_error(refusal)
        outcome.data = {"run": arguments.resume, "status": "blocked"}
        return outcome


def _start(arguments: Namespace) -> Outcome:
    if arguments.recipe is None:
        raise UsageError("call.invalid", "No recipe is named", "Name one, or a run with --resume.")
    fleet, path = fleet_of(arguments), Path(os.path.abspath(arguments.recipe))
    # The flow checks these too. Here a typing mistake is caught before a server is started for it.
    load_pipeline(path, arguments.set)
    if arguments.pod is not None:
        fleet.select(arguments.pod.split(","))
    driver = connect(fleet)
    run = driver.start(
        "train",
        recipe=str(path.relative_to(fleet.root) if path.is_relative_to(fleet.root) else path),
        dry_run=arguments.dry_run,
        pod=arguments.pod,
        overrides=arguments.set,
        rehearsal=not arguments.no_rehearsal,
        fresh=arguments.fresh,
        allow=allowed(arguments),
        cwd=os.getcwd(),
    )
    return through_gate(
        driver, run, arguments, "--confirm-experiment" if arguments.confirm_experiment else None
    )


def _resume(arguments: Namespace) -> Outcome:
    from podgate.training import resuming

    if arguments.dry_run or arguments.fresh or (arguments.set and not arguments.recipe):
        message = "--resume goes on with a run as it was approved"
        raise UsageError("call.invalid", message, "Leave out --dry-run, --fresh and --set.")
    with lab_of(arguments) as lab:
        fleet, run = fleet_of(arguments), lab.ledger.runs.get(arguments.resume)
        training = resuming.training_of(lab, run)
        if arguments.recipe:
            resuming.require_same_recipe(
                lab, training, arguments.recipe.absolute(), arguments.set, Path.cwd()
            )
        driver = connect(fleet)
        pods = [tried[-1].setup["pod"] for tried in lab.ledger.attempts.of_run(run.id).values()]
        if any(
            pod.is_elsewhere
            for pod in fleet.pods.values()
            if pod.name in ([arguments.pod] if arguments.pod else pods)
        ):
            asked = driver.start("resume", training=run.id, pod=arguments.pod, allow=allowed(arguments))
            if asked.status != "done":
                return outcome_of(lab.ledger, asked)
            return followed(driver, lab.ledger.runs.get(run.id), follow=not arguments.detach)
        warnings = resuming.resume(lab, training, arguments.pod and fleet.pod(arguments.pod).name)
    driver.reopen(run, claim=not arguments.detach)
    outcome = followed(driver, run, follow=not arguments.detach)
    outcome.findings = [*warnings, *outcome.findings]
    return outcome
