"""Launch one attempt at a stage, or pick it up, and watch it to its end."""

import contextlib
import contextvars
import functools
import posixpath
import time
from concurrent.futures import Future, ThreadPoolExecutor

from podgate.agent import jobs, run_folder, seals
from podgate.agent.findings import Finding, examples
from podgate.errors import Blocked, PodError, PodgateError
from podgate.fleet.jobs import Job, look_at
from podgate.fleet.pods import Pod
from podgate.ledger.attempts import Attempt
from podgate.tasks import keeping, live
from podgate.tasks.active import ActiveRun
from podgate.training import endings, launching, nodes, results
from podgate.training.ancestry import HASH_SECONDS, copy_sealed, weights_of
from podgate.training.approved import Training
from podgate.training.checking import FROM_STAGE, for_stage
from podgate.training.manifest import Setup
from podgate.training.resuming import archived_checkpoints

SPENT_SECONDS = 10


def run_attempt(run: ActiveRun, training: Training, attempt: Attempt) -> None:
    """Leaves the attempt's ending in the ledger."""
    with ThreadPoolExecutor(1) as uploads:
        watch = _Watch(run, training, attempt, uploads)
        link, folder = run.lab.link(watch.pod), launching.job_folder(watch.folder, attempt.number)
        if len(training.cells) == 1:
            run.result.update(results.result_of(training))
            run.save("running")
        begun = (watch.pod.name, folder) in run.lab.ledger.runs.jobs(run.id)
        begun = begun and look_at(link, folder)["state"] != "absent"
        job = Job(folder, [], watch.launch().claim) if begun else nodes.prepare(run.lab, watch.launch())
        status = run.job(watch.pod, job, (endings.PROGRESS, endings.SUMMARY), watch.see)
        status = nodes.conclude(run.lab, watch.launch(), status)
        run.lab.ledger.attempts.spent(attempt, status["seconds"])
        ending = endings.ending_of(link, training, attempt, status)
        if ending.status == "failed":
            watch.after_failure(status)
    run.lab.ledger.attempts.end(attempt, ending)


def destination(training: Training, key: str) -> keeping.Destination | None:
    name = training.stages[key].recipe.archive
    return (
        keeping.Destination(name, training.inputs.archives[name], training.operation.decision.by)
        if name
        else None
    )


class _Watch:
    def __init__(
        self, run: ActiveRun, training: Training, attempt: Attempt, uploads: ThreadPoolExecutor
    ) -> None:
        self._run, self._training, self._attempt, self._uploads = run, training, attempt, uploads
        self._key, self._stage, self._setup = (
            attempt.stage,
            training.stages[attempt.stage],
            Setup(**attempt.setup),
        )
        self.pod, self.folder = launching.pod_of(run.lab, self._setup), training.folder(attempt)
        self._link, self._to = run.lab.link(self.pod), destination(training, self._key)
        mirror = self._stage.recipe.output_dir
        self._mirror = str(training.local_path(mirror)) if mirror else None
        self._upload: Future[None] | None = None
        self._offered: str | None = None
        self._noted = 0.0

    def launch(self) -> launching.Launch:
        return launching.Launch(
            self._stage,
            self._setup,
            self._attempt.manifest,
            self.folder,
            self._attempt.number,
            self._training.claim(self._key, self._setup),
            self._starting_points,
            self._training.limit(self._key, self._setup),
            # On this machine the supervisor keeps the mirror, also when no flow is watching.
            None if self.pod.address else self._mirror,
        )

    def see(self, status: jobs.Status) -> None:
        live.report_stage(self._run, self._key, endings.progress_of(status))
        if time.monotonic() - self._noted > SPENT_SECONDS:
            self._noted = time.monotonic()
            self._run.lab.ledger.attempts.spent(self._attempt, status["seconds"])
        told = status["files"].get(endings.PROGRESS)
        if told and self.pod.address:
            self._keep_mirror(told, status["files"].get(endings.SUMMARY))
        if told and status["state"] == "running" and (self._upload is None or self._upload.done()):
            self._offer(told.get("checkpoint"))

    def after_failure(self, status: jobs.Status) -> None:
        """The last good checkpoint goes to the archive too, since the pod may be next to go."""
        told = status["files"].get(endings.PROGRESS) or {}
        self._keep_mirror({**told, "status": "failed"} if status["state"] == "lost" else told, None)
        self._offer(told.get("checkpoint"))

    def _keep_mirror(self, told: dict[str, object], summary: dict[str, object] | None) -> None:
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
            self._upload = self._uploads.submit(contextvars.copy_context().run, self._archive, checkpoint)

    def _archive(self, checkpoint: str) -> None:
        assert self._to
        path, training = f"{self.folder}/{run_folder.CHECKPOINTS}/{checkpoint}", self._training
        name = f"{checkpoint}-attempt-{self._attempt.number}"
        base = f"{training.inputs.track}/{training.checkpoint_id(self._key)}.checkpoints/{name}"
        try:
            self._link.remote(run_folder.hold)(self.folder, checkpoint)
            if hashes := keeping.sealed_hashes(self._run, self.pod, path):
                keeping.keep(
                    self._run,
                    self.pod,
                    path,
                    hashes,
                    self._to,
                    base,
                    f"{training.receipt_name(self._key)}.{name}",
                )
        except PodgateError as error:
            self._warn("archive.failed", f"{checkpoint} was not archived: {error}")
        finally:
            with contextlib.suppress(PodgateError):
                self._link.remote(run_folder.hold)(self.folder, "")

    def _starting_points(self, pod: Pod) -> dict[str, str | None]:
        run, parent = self._run, self._training.parent(self._key)
        if self._stage.recipe.command:
            return {"input": keeping.bring(run, parent, pod) if parent else None}
        model, adapter = (
            keeping.bring(run, one, pod) if one else None for one in weights_of(run.lab.ledger, parent)
        )
        if not model and self._attempt.manifest["base_model"]["name"].startswith(FROM_STAGE):
            message = "The script before this stage left no whole model, and the recipe names no base_model"
            raise Blocked("model.unknown", message, "Have it save one in {output}, or name a base_model.")
        resume = self._resume_point
        if resume and pod.name != self.pod.name:
            copy = pod.own("restored", self._training.receipt_name(self._key), posixpath.basename(resume))
            copy_sealed(run.lab, self.pod, resume, pod, copy)
            resume = copy
        return {"model": model, "adapter": adapter, "resume": resume}

    @functools.cached_property
    def _resume_point(self) -> str | None:
        if self._attempt.number == 1:
            return self._stage.resume_from
        newest, passed_over = self._link.remote(seals.newest_whole, HASH_SECONDS)(
            f"{self.folder}/{run_folder.CHECKPOINTS}", self._stage.fingerprint
        )
        archived = archived_checkpoints(self._training, self._key)
        for receipt in archived if newest is None else ():
            try:
                newest = keeping.fetch(self._run, receipt, self.pod)
                break
            except PodError as error:
                passed_over.append(str(error))
        if passed_over:
            self._warn("resume.passed_over", examples("Not every checkpoint is whole", passed_over))
        if newest is None and archived:
            message = "None of the archived checkpoints could be restored"
            raise Blocked(
                "resume.no_checkpoint", message, "Check the archive, and resume again.", self.pod.name
            )
        return newest or self._stage.resume_from

    def _warn(self, code: str, message: str) -> None:
        self._run.findings += for_stage(self._key, [Finding(code, "warning", message, "", self.pod.name)])
