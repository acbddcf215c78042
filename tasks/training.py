"""The tasks of an approved training: place each cell, and take it through its stages."""

import contextlib
from typing import Any

from prefect.futures import PrefectFuture

from podgate.agent import run_folder
from podgate.agent.findings import Finding
from podgate.errors import PodgateError, PodLost
from podgate.ledger.gates import Operation
from podgate.ledger.runs import Progress
from podgate.tasks import keeping, live
from podgate.tasks.active import ActiveRun
from podgate.tasks.attempts import destination, run_attempt
from podgate.tasks.step import step
from podgate.training import endings, placement, results
from podgate.training.approved import Training
from podgate.training.checking import for_stage
from podgate.training.launching import pod_of
from podgate.training.manifest import Setup


def train_all(run: ActiveRun, operation: Operation) -> None:
    """A cell that fails stops no other."""
    training, failures = Training(run.lab.ledger, operation), []
    try:
        with live.artifacts(run, training):
            futures: dict[str, PrefectFuture[Any]] = {}
            for cell, keys in training.cells.items():
                _place(run, training, keys)
                futures[cell] = train_cell.submit(run, training, cell)
            for future in futures.values():
                try:
                    future.result()
                except PodgateError as error:
                    failures.append(error)
    finally:
        run.result.update(results.result_of(training))
        run.sections += results.sections_of(training, run.result)
    if failures:
        lost = any(isinstance(error, PodLost) for error in failures)
        kind = PodLost if lost else type(failures[0]) if len(training.cells) == 1 else PodgateError
        raise kind.by(finding for error in failures for finding in error.findings)


@step("train {cell}")
def train_cell(run: ActiveRun, training: Training, cell: str) -> None:
    setup, earlier = None, None
    for key in training.cells[cell]:
        try:
            if not training.stages[key].sealed:
                setup = _train_stage(run, training, key, setup)
                _archive(run, training, key, setup)
                if earlier is not None and training.stages[earlier].recipe.prune:
                    _prune(run, training, earlier, key)
        except PodgateError as error:
            raise type(error).by(for_stage(key, error.findings)) from None
        finally:
            live.report_stage(run, key, None)
        earlier = key


def _place(run: ActiveRun, training: Training, keys: list[str]) -> None:
    key = next((key for key in keys if not training.stages[key].sealed), None)
    if key is None or training.latest(key):
        return

    def waiting(why: str) -> None:
        run.stop_if_cancelled()
        live.report_stage(run, key, Progress(doing=f"queued: {why}"))

    setups = list(training.inputs.pods.values())
    if len(training.cells) == len(setups) == 1:
        training.begin(key, setups[0])
    else:
        training.begin(key, placement.wait_for_room(run.lab, setups, training.claim(key, setups[0]), waiting))


def _train_stage(run: ActiveRun, training: Training, key: str, setup: Setup | None) -> Setup:
    """A stage runs where the one before it did. Returns where that was."""
    attempt = training.latest(key)
    if attempt is None:
        assert setup
        attempt = training.begin(key, setup)
    while attempt.ending is None:  # A `--resume` may add another attempt while this one is watched.
        run_attempt(run, training, attempt)
        attempt = training.latest(key) or attempt
    run.findings += for_stage(key, [f for f in attempt.ending.findings if f.severity == "warning"])
    run.findings += endings.send_telemetry(training, attempt, attempt.ending)
    endings.raise_for(attempt.ending.findings)
    endings.register(training, attempt, attempt.ending)
    return Setup(**attempt.setup)


def _archive(run: ActiveRun, training: Training, key: str, setup: Setup) -> None:
    checkpoint, to = training.result(key), destination(training, key)
    assert checkpoint
    if to and not checkpoint.held("archive"):
        live.report_stage(run, key, Progress(doing=f"archiving to {to.name}"))
        pod, base = pod_of(run.lab, setup), f"{checkpoint.track}/{checkpoint.id}"
        path, name = keeping.bring(run, checkpoint, pod), training.receipt_name(key)
        place = keeping.keep(run, pod, path, checkpoint.files, to, base, name)
        run.lab.ledger.checkpoints.set_place(checkpoint.id, place)


def _prune(run: ActiveRun, training: Training, key: str, following: str) -> None:
    """What stays is only a warning: the training itself has lost nothing."""
    checkpoint, successor, to = training.result(key), training.result(following), destination(training, key)
    assert checkpoint and successor and to
    # A receipt with a source holds more than this stage's output.
    place = next((one for one in checkpoint.held("archive") if one.name == to.name and not one.source), None)
    if (checkpoint.kind, successor.kind) == ("model", "adapter") or place is None:
        reasons = [f"{successor.id} is an adapter that needs it" if place else f"it is not in {to.name}"]
    else:
        try:
            reasons = [finding.message for finding in keeping.prune(run, checkpoint, place, to.archive)]
        except PodgateError as error:
            reasons = [str(error)]
    if reasons:
        message = f"{checkpoint.id} was not pruned: {'; '.join(reasons)}"
        run.findings.append(Finding("prune.kept", "warning", message))
    elif attempt := training.latest(key):
        with contextlib.suppress(PodgateError):
            link = run.lab.link(pod_of(run.lab, Setup(**attempt.setup)))
            link.remote(run_folder.remove_checkpoints, 600)(training.folder(attempt))
