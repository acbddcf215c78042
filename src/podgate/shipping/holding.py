"""Keep a model loaded on a pod for as long as a command lives. No flow stands behind such a run."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from podgate.agent import claims, jobs, talking
from podgate.agent.environment import interpreter
from podgate.agent.findings import Finding
from podgate.agent.watchdog import Watch
from podgate.errors import Ended, PodError, PodgateError, PodLost, tolerated
from podgate.fleet.context import RunContext
from podgate.fleet.jobs import Job, how_it_ended, patiently, start
from podgate.fleet.lab import Lab
from podgate.fleet.managed import trainer_venv
from podgate.fleet.pods import Pod
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.ledger import Ledger
from podgate.training import endings, launching
from podgate.training.probe import send_bundle

KINDS = ("chat", "serve")
# A pod that has not heard from the command for this long ends the job.
LEASE_SECONDS = 60.0
BEAT_SECONDS = 5.0
READY = f"../../{talking.READY}"


@contextlib.contextmanager
def own_run(lab: Lab, kind: str, model: Checkpoint) -> Iterator[RunContext]:
    """A run in the ledger, which is ended however the command ends."""
    end_abandoned(lab.ledger)
    runs = lab.ledger.runs
    record = runs.begin(kind, model.id, str(uuid.uuid4()))
    try:
        with RunContext(lab, record) as run, _Beating(lambda: runs.touch(record.id)):
            yield run
    except PodgateError as error:
        runs.update(record.id, "blocked" if error.verdict == "blocked" else "failed", error.findings)
        raise
    except Ended:
        runs.update(record.id, "cancelled")
        raise PodgateError("run.ended", f"{record.id} was cancelled", "Run the command again.") from None
    except BaseException as error:
        runs.update(record.id, "cancelled" if isinstance(error, KeyboardInterrupt) else "failed")
        raise
    runs.update(record.id, "done")


def end_abandoned(ledger: Ledger) -> list[str]:
    """Close the runs whose command was killed. Their leases have run out, so no pod needs to be asked."""
    silent = [r.id for r in ledger.runs.open() if r.kind in KINDS and r.silent_seconds > 2 * LEASE_SECONDS]
    for run in silent:
        gone = Finding("run.abandoned", "error", "Its command is gone", "Run the command again.")
        ledger.runs.update(run, "failed", [gone])
    return silent


class Held:
    """The job that has the model, and the GPU's lock."""

    def __init__(self, run: RunContext, pod: Pod, job: Job, folder: str) -> None:
        self.run, self.pod, self.link = run, pod, run.link(pod)
        self._job, self._folder = job, folder
        self._status: jobs.Status | None = None
        self._heard = time.monotonic()

    def load(self) -> talking.Ready:
        """Returns once it listens."""
        for status in self.run.follow(self.pod, self._job.folder, (*endings.READ, READY), self._job.claim):
            ready: talking.Ready | None = status["files"].get(READY)
            if status["state"] == "running" and ready and self.link.remote(talking.listens)(ready["socket"]):
                return ready
            if status["state"] == "running":
                self.run.report(endings.progress_of(status).doing)
        raise self._failure(status)

    def renew(self) -> None:
        with contextlib.suppress(PodgateError):  # `check` tells of it, if it lasts.
            self._status = self.link.remote(talking.renew, LEASE_SECONDS / 3)(
                self._folder, self._job.folder, endings.READ
            )
            self._heard = time.monotonic()

    def check(self) -> None:
        """Raise if the job was last seen to have ended, or must have."""
        if self._status and self._status["state"] == "cancelled":
            raise Ended("cancelled")
        if self._status and self._status["state"] != "running":
            raise self._failure(self._status)
        if time.monotonic() - self._heard > LEASE_SECONDS:
            message = f"The pod has not answered for {LEASE_SECONDS:g} seconds, so it has ended the job"
            raise PodLost("pod.unreachable", message, "Run the command again.", self.pod.name)

    def ending(self) -> PodError:
        """For a job that has stopped answering: why, once its last process is gone."""
        *_, status = self.run.follow(self.pod, self._job.folder, endings.READ)
        return self._failure(status)

    def let_go(self) -> None:
        with tolerated(f"stop the job on {self.pod.name}, which ends by itself in {LEASE_SECONDS:g} seconds"):
            claim = self._job.claim
            assert claim
            if time.monotonic() - self._heard <= LEASE_SECONDS or not self._status:
                self.link.remote(jobs.cancel)(self._job.folder)
                self.link.remote(claims.withdraw)(self.link.site, claim)
                owners = self.link.remote(claims.owners)(self.link.site, claim["gpus"] > 0)
                self.run.ledger.pods.note_owners({self.pod.name: owners})

    def _failure(self, status: jobs.Status) -> PodError:
        told = status["files"].get(endings.PROGRESS) or {}
        code, cause = told.get("code") or "", told.get("error") or how_it_ended(status)
        if code == "train.out_of_memory":  # The trainer's own advice is about training.
            cause = "the pod ran out of memory. Name a larger one with --pod"
        code = code if code and code.partition(".")[0] != "train" else f"{self.run.kind}.failed"
        fix = f"`podgate logs {self.run.id}` shows the log."
        return PodError(code, f"The model's job has ended: {cause}", fix, self.pod.name)


@contextlib.contextmanager
def holding(run: RunContext, pod: Pod, request: talking.Request) -> Iterator[Held]:
    link, folder, serving = run.link(pod), pod.own("talks", run.id), request["serving"]
    extras = [*talking.SERVER_NEEDS] if serving and not serving["vllm"] else []
    venv, _ = trainer_venv(run, pod, extras + ["bitsandbytes"] * request["model"]["quantized"])
    link.put_json(f"{folder}/{talking.REQUEST}", request)
    watch = Watch(
        folder=folder,
        track=request["track"],
        limit=None,
        seconds=0,
        stall_seconds=0,
        min_free_bytes=0,
        mirror=None,
        command=None,
        lease_seconds=LEASE_SECONDS,
    )
    argv = [interpreter(venv), "-I", "-u", send_bundle(run, link), "talk", folder]
    claim = claims.Claim(gpus=int(request["device"] == "cuda"), owner=run.id, since=run.created_at)
    job = Job(launching.job_folder(folder, 1), argv, claim, watch, venv)
    held = Held(run, pod, job, folder)
    run.add_job(pod, job.folder)
    try:
        while (status := patiently(start, link, job))["state"] == "queued":
            run.report(f"queued: {pod.name}: {status['detail']}")
            time.sleep(1)
        held.renew()
        with _Beating(held.renew):
            yield held
    finally:
        held.let_go()


class _Beating:
    """Does something every few seconds, whatever the command is waiting for."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action, self._stop = tolerated("show that the command lives")(action), threading.Event()

    def __enter__(self) -> None:
        threading.Thread(target=self._repeat, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    def _repeat(self) -> None:
        while not self._stop.wait(BEAT_SECONDS):
            self._action()
