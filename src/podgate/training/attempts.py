"""Launch one attempt at a stage, or pick it up, and watch it to its end."""

import contextvars
import posixpath
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from podgate.agent import jobs, messages, run_folder, seals
from podgate.agent.findings import Finding, examples
from podgate.errors import Blocked, PodError, log, tolerated
from podgate.fleet.context import RunContext
from podgate.fleet.jobs import look_at
from podgate.fleet.pods import Pod
from podgate.ledger.attempts import Attempt
from podgate.recipes.recipe import FROM_STAGE
from podgate.training import endings, keeping, nodes, results
from podgate.training.ancestry import HASH_SECONDS, copy_sealed, weights_of
from podgate.training.approved import Training
from podgate.training.launching import Launch, Points, job_folder, pod_of
from podgate.training.manifest import cost_of, setup_of

SPENT_SECONDS = 10


def run_attempt(run: RunContext, training: Training, attempt: Attempt) -> None:
    """Leaves the attempt's ending in the ledger, with the warnings that came up on the way."""
    launch = training.launch(run, attempt)
    pod, folder, warnings = (
        pod_of(run, launch.setup),
        job_folder(launch.folder, attempt.number),
        list[Finding](),
    )
    if len(training.cells) == 1:
        run.ledger.runs.record(run.id, results.result_of(training))
    if (pod.name, folder) not in run.ledger.runs.jobs(run.id) or look_at(run.link(pod), folder)[
        "state"
    ] == "absent":
        resume, warnings = _resume_point(run, training, attempt, pod)
        points = _starting_points(run, training, attempt, nodes.pods_of(run, launch), resume)
        nodes.start_in_turn(run, launch, points, attempt.stage)
    with _Copies(run, training, attempt, launch) as copies:
        noted, cost_at = 0.0, _meter(run, training, attempt)
        for status in run.follow(pod, folder, endings.READ, launch.claim):
            progress = endings.progress_of(status)
            progress.cost = cost_at(status["seconds"])
            run.report(progress, attempt.stage)
            copies.keep_up(status)
            if time.monotonic() - noted > SPENT_SECONDS:
                noted = time.monotonic()
                run.ledger.attempts.spent(attempt, status["seconds"])
        status = nodes.conclude(run, launch, status)
        run.ledger.attempts.spent(attempt, status["seconds"])
        ending = endings.ending_of(run.link(pod), training, attempt, status)
        if ending.status == "failed":
            copies.after_failure(status)
    ending.findings += [*warnings, *copies.warnings]
    run.ledger.attempts.end(attempt, ending)


def archive_checkpoint(
    run: RunContext, training: Training, attempt: Attempt, checkpoint: str, to: keeping.Destination
) -> None:
    pod, key, name = pod_of(run, setup_of(attempt)), attempt.stage, f"{checkpoint}-attempt-{attempt.number}"
    path = f"{training.folder(attempt)}/{run_folder.CHECKPOINTS}/{checkpoint}"
    base = f"{training.inputs.track}/{training.checkpoint_id(key)}.checkpoints/{name}"
    if seal := run.link(pod).remote(seals.read)(path):
        keeping.keep(run, pod, path, seal["files"], to, base, f"{training.receipt_name(key)}.{name}")


def _meter(run: RunContext, training: Training, attempt: Attempt) -> Callable[[float], float | None]:
    """What the attempt's cell has cost, after so many seconds of it. Pods that were rented for it count from their order."""
    if len(training.cells) == 1 and run.ledger.rentals.of_run(run.id):
        return lambda _: sum(rental.cost() for rental in run.ledger.rentals.of_run(run.id))
    stage, tried = training.stages[attempt.stage], run.ledger.attempts.of_run(run.id)
    cell = [one for key in training.cells[stage.cell] for one in tried.get(key, [])]
    before = sum(
        cost_of(one) or 0 for one in cell if (one.stage, one.number) != (attempt.stage, attempt.number)
    )
    rate = setup_of(attempt).rate_for(stage.recipe)
    return lambda seconds: None if rate is None else before + rate * seconds / 3600


def _resume_point(
    run: RunContext, training: Training, attempt: Attempt, pod: Pod
) -> tuple[str | None, list[Finding]]:
    """The newest whole checkpoint, from the pod or else the archive, and a warning about any that is newer."""
    stage = training.stages[attempt.stage]
    if attempt.number == 1 or stage.recipe.command:
        return stage.resume_from, []
    newest, passed_over = run.link(pod).remote(seals.newest_whole, HASH_SECONDS)(
        f"{training.folder(attempt)}/{run_folder.CHECKPOINTS}", stage.fingerprint
    )
    archived = keeping.archived_checkpoints(run.ledger, run.id, attempt.stage)
    for receipt in archived if newest is None else ():
        try:
            newest = keeping.fetch(run, receipt, pod)
            break
        except PodError as error:
            passed_over.append(str(error))
    message = examples("Not every checkpoint is whole", passed_over)
    warnings = [Finding("resume.passed_over", "warning", message, "", pod.name)] if passed_over else []
    if newest is None and archived:
        message, fix = (
            "None of the archived checkpoints could be restored",
            "Check the archive, and resume again.",
        )
        raise Blocked.by([*warnings, Finding("resume.no_checkpoint", "error", message, fix, pod.name)])
    return newest or stage.resume_from, warnings


def _starting_points(
    run: RunContext, training: Training, attempt: Attempt, pods: Sequence[Pod], resume: str | None
) -> dict[str, Points]:
    """Has them on each pod. The first has `resume` already."""
    parent, found = training.parent(attempt.stage), {}
    if training.stages[attempt.stage].recipe.command:
        return {pod.name: Points(input=keeping.bring(run, parent, pod) if parent else None) for pod in pods}
    weights = weights_of(run.ledger, parent)
    if not weights[0] and attempt.manifest["base_model"]["name"].startswith(FROM_STAGE):
        message = "The script before this stage left no whole model, and the recipe names no base_model"
        raise Blocked("model.unknown", message, "Have it save one in {output}, or name a base_model.")
    for pod in pods:
        needed = (*weights, training.judge(attempt.stage))
        model, adapter, judge = (keeping.bring(run, one, pod) if one else None for one in needed)
        own = resume
        if resume and pod is not pods[0]:
            own = pod.own("restored", training.receipt_name(attempt.stage), posixpath.basename(resume))
            copy_sealed(run, pods[0], resume, pod, own)
        found[pod.name] = Points(model, adapter, own, judge=judge)
    return found


class _Copies:
    """What is kept off the pod while it trains: the mirror of its progress, and its checkpoints in the archive."""

    def __init__(self, run: RunContext, training: Training, attempt: Attempt, launch: Launch) -> None:
        self._run, self._training, self._attempt, self._folder = run, training, attempt, launch.folder
        self._pod, self._to = pod_of(run, launch.setup), training.destination(attempt.stage)
        self._mirror = training.mirror(attempt.stage)
        self._uploads = ThreadPoolExecutor(1)
        self._upload: Future[None] | None = None
        self._offered: str | None = None
        self.warnings: list[Finding] = []

    def __enter__(self) -> "_Copies":
        return self

    def __exit__(self, *_: object) -> None:
        self._uploads.shutdown()

    def keep_up(self, status: jobs.Status) -> None:
        told = status["files"].get(endings.PROGRESS)
        if told and self._pod.address:
            self._keep_mirror(told, status["files"].get(endings.SUMMARY))
        if told and status["state"] == "running" and (self._upload is None or self._upload.done()):
            self._offer(told.get("checkpoint"))

    def after_failure(self, status: jobs.Status) -> None:
        """The last good checkpoint goes to the archive too, since the pod may be next to go."""
        told: messages.Progress = status["files"].get(endings.PROGRESS) or {}
        self._keep_mirror({**told, "status": "failed"} if status["state"] == "lost" else told, None)
        self._offer(told.get("checkpoint"))

    def _keep_mirror(self, told: messages.Progress, summary: messages.Summary | None) -> None:
        if self._mirror:
            try:
                run_folder.mirror(self._mirror, told, summary)
            except OSError as error:
                self._warn("mirror.failed", f"{self._mirror} cannot be written: {error.strerror}")
                self._mirror = None

    def _offer(self, checkpoint: str | None) -> None:
        """One upload at a time, always of the newest checkpoint."""
        if self._to and checkpoint and checkpoint != self._offered:
            self._offered = checkpoint
            self._upload = self._uploads.submit(
                contextvars.copy_context().run, self._archive, checkpoint, self._to
            )

    def _archive(self, checkpoint: str, to: keeping.Destination) -> None:
        link = self._run.link(self._pod)
        try:
            link.remote(run_folder.hold)(self._folder, checkpoint)
            archive_checkpoint(self._run, self._training, self._attempt, checkpoint, to)
        except Exception as error:  # Nothing else would see it, in this thread.
            self._warn("archive.failed", f"{checkpoint} was not archived: {error}")
        with tolerated(f"let go of {checkpoint}"):
            link.remote(run_folder.hold)(self._folder, "")

    def _warn(self, code: str, message: str) -> None:
        log.warning("%s: %s", code, message)
        self.warnings.append(Finding(code, "warning", message, "", self._pod.name))
