"""Carry out an approved training: place each cell, and take it through its stages."""

import dataclasses
from collections.abc import Iterator, Sequence

from podgate.agent import run_folder
from podgate.agent.findings import Finding
from podgate.errors import PodgateError, tolerated
from podgate.fleet.context import RunContext
from podgate.ledger.attempts import Attempt
from podgate.report.outcome import Outcome, contained
from podgate.training import endings, keeping, placement, results
from podgate.training.approved import Training
from podgate.training.attempts import run_attempt
from podgate.training.checking import for_stage
from podgate.training.launching import pod_of
from podgate.training.manifest import setup_of


def placed(run: RunContext, training: Training) -> Iterator[str]:
    """Each cell in turn, as soon as a pod has room for it."""
    setups = list(training.setups.values())
    for cell, keys in training.cells.items():
        key = next((key for key in keys if not training.stages[key].sealed), None)
        if key is not None and not training.latest(key):
            alone = len(training.cells) == len(setups) == 1
            claim = training.claim(key, setups[0])
            training.begin(key, setups[0] if alone else placement.wait_for_room(run, setups, claim, key))
        yield cell


def train_cell(run: RunContext, cell: str, training: Training) -> Outcome:
    """Up to its first stage that fails. That stops no other cell."""
    outcome, keys = Outcome(), training.cells[cell]
    for earlier, key in zip([None, *keys], keys, strict=False):
        if outcome.verdict == "done" and not training.stages[key].sealed:
            stage = _train_stage(run, training, key, earlier)
            if stage.verdict == "done":
                stage += _keep(run, training, key, earlier)
            run.lanes.pop(key, None)
            outcome += dataclasses.replace(stage, findings=for_stage(key, stage.findings))
    return outcome


def archive_result(run: RunContext, training: Training, key: str) -> None:
    checkpoint, to = training.result(key), training.destination(key)
    if checkpoint and to and not checkpoint.held("archive"):
        run.report(f"archiving to {to.name}", key)
        pod, base = pod_of(run, setup_of(_last_attempt(training, key))), f"{checkpoint.track}/{checkpoint.id}"
        path, name = keeping.bring(run, checkpoint, pod), training.receipt_name(key)
        run.ledger.checkpoints.set_place(
            checkpoint.id, keeping.keep(run, pod, path, checkpoint.files, to, base, name)
        )


def report(training: Training, cells: Sequence[Outcome]) -> Outcome:
    result, outcome = results.result_of(training), Outcome.total(cells)
    if outcome.verdict in ("blocked", "invalid") and len(cells) > 1:  # The others may have trained.
        outcome.verdict = "failed"
    return Outcome(result, results.sections_of(training, result)) + outcome


@contained
def _train_stage(run: RunContext, training: Training, key: str, earlier: str | None) -> Outcome:
    """A cell's first stage has been placed, and each other runs where the one before it did."""
    if not (attempt := training.latest(key)):
        before = _last_attempt(training, str(earlier))
        attempt = training.begin(key, training.setups.get(before.pod) or setup_of(before))
    while attempt.ending is None:  # A `--resume` may add another attempt while this one is watched.
        run_attempt(run, training, attempt)
        attempt = _last_attempt(training, key)
    outcome = endings.outcome_of(
        [*attempt.ending.findings, *endings.send_telemetry(training, attempt, attempt.ending)]
    )
    if outcome.verdict == "done":
        endings.register(training, attempt, attempt.ending)
    return outcome


@contained
def _keep(run: RunContext, training: Training, key: str, earlier: str | None) -> Outcome:
    """Archive a stage's result, and then prune the one before it, as far as the recipe asks."""
    archive_result(run, training, key)
    is_due = earlier is not None and training.stages[earlier].recipe.prune
    return Outcome(findings=list(_prune(run, training, str(earlier), key)) if is_due else [])


def _prune(run: RunContext, training: Training, key: str, following: str) -> Iterator[Finding]:
    """What stays is only a warning: the training itself has lost nothing."""
    checkpoint, successor, to = training.result(key), training.result(following), training.destination(key)
    assert checkpoint and successor and to
    # A receipt with a source holds more than this stage's output.
    place = next((one for one in checkpoint.held("archive") if one.name == to.name and not one.source), None)
    is_base = (checkpoint.kind, successor.kind) == ("model", "adapter") and not checkpoint.is_reward_model
    if successor.is_reward_model and not checkpoint.is_reward_model:
        reasons = [f"{successor.id} is a reward model, which does not take its place"]
    elif is_base or place is None:
        reasons = [f"{successor.id} is an adapter that needs it" if place else f"it is not in {to.name}"]
    else:
        try:
            reasons = [finding.message for finding in keeping.prune(run, checkpoint, place, to.archive)]
        except PodgateError as error:
            reasons = [str(error)]
    if reasons:
        yield Finding("prune.kept", "warning", f"{checkpoint.id} was not pruned: {'; '.join(reasons)}")
    elif attempt := training.latest(key):
        with tolerated(f"remove the checkpoints of {checkpoint.id}"):
            link = run.link(pod_of(run, setup_of(attempt)))
            link.remote(run_folder.remove_checkpoints, 600)(training.folder(attempt))


def _last_attempt(training: Training, key: str) -> Attempt:
    return training.ledger.attempts.of_stage(training.id, key)[-1]
