"""Start a detached job on a pod and watch it, through lost connections."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from podgate.agent import claims, jobs
from podgate.agent.watchdog import Watch
from podgate.agent.work import Call
from podgate.errors import Blocked, PodError, PodLost
from podgate.fleet.link import Link

PATIENCE_SECONDS = 600


class Peers(Protocol):
    """Jobs on other pods, which start with a job or not at all."""

    arguments: list[str]  # Once they have started: what the job must be told, to find them.

    def obstacle(self) -> str | None: ...

    def start(self) -> str | None:
        """Why not all of them could, if so."""

    def stop(self) -> None: ...


@dataclass(frozen=True)
class Job:
    folder: str
    work: list[str] | Call = field(repr=False)
    claim: claims.Claim | None = None
    watch: Watch | None = None
    venv: str | None = None  # In place of the canonical one.
    before_start: Callable[[], None] = lambda: None  # Called when its turn has come. It may raise.
    peers: Peers | None = None


def run_job(
    link: Link, job: Job, read: Sequence[str] = (), watch: Callable[[jobs.Status], None] = lambda _: None
) -> jobs.Status:
    """Start the job unless it was started before, and return when it has ended.

    `watch` sees each status on the way, with the JSON files named in `read`.
    """
    heard, pause = time.monotonic(), 0.1
    while True:
        try:
            status = look_at(link, job.folder, read)
            if status["state"] == "absent":
                status = _start(link, job)
                if status["state"] != "queued":
                    pause = 0.1
                    continue
        except PodLost as lost:
            if lost.findings[0].code != "pod.unreachable" or time.monotonic() - heard > PATIENCE_SECONDS:
                raise
            time.sleep(3)
            continue
        heard = time.monotonic()
        watch(status)
        if status["state"] not in ("running", "queued"):
            return status
        time.sleep(pause)
        pause = min(1.3 * pause, 1)


def look_at(link: Link, folder: str, read: Sequence[str] = ()) -> jobs.Status:
    """A job whose records cannot be read, as on a stale mount, is out of reach. It has not failed."""
    try:
        return link.remote(jobs.status)(folder, tuple(read))
    except PodError as error:
        (cause,) = error.findings
        message = f"The job's state cannot be read: {cause.message}"
        raise PodLost("pod.unreachable", message, cause.fix, link.pod.name) from None


def _start(link: Link, job: Job) -> jobs.Status:
    """Every pod's queue is in the same order, so two runs that want the same pods cannot block each other."""
    own = link.remote(claims.obstacle)(link.site, job.claim) if job.claim else None
    if obstacles := list(filter(None, (own, job.peers.obstacle() if job.peers else None))):
        return jobs.queued("; ".join(obstacles))
    try:
        job.before_start()
        if job.peers and (obstacle := job.peers.start()):
            job.peers.stop()
            return jobs.queued(obstacle)
    except (Blocked, PodError):
        if job.claim:
            link.remote(claims.withdraw)(link.site, job.claim)
        raise
    if not job.peers or not isinstance(job.work, list):
        return start_now(link, job)
    status = start_now(link, replace(job, work=[*job.work, *job.peers.arguments]))
    if status["state"] in ("queued", "cancelled"):
        job.peers.stop()
    return status


def start_now(link: Link, job: Job) -> jobs.Status:
    return link.remote(jobs.start)(link.site_with(job.venv), job.folder, job.work, job.claim, job.watch)


def how_it_ended(status: jobs.Status) -> str:
    """For a job that left no better account of its failure."""
    code = status["exit_status"]
    if code is None:
        return "its processes are gone and left no exit record, as after a restart of the pod"
    if code < 0:
        return f"it was killed by signal {-code}" + (", as when memory runs out" if code == -9 else "")
    last = status["detail"].strip().splitlines()[-1:]
    return ": ".join([f"it exited with status {code}", *last])


def next_attempt(link: Link, stem: str) -> str:
    """The folder of the attempt that is running or has succeeded, or else of a new one."""
    for attempt in itertools.count(1):
        status = look_at(link, f"{stem}-{attempt}")
        if status["state"] != "lost" and not (status["state"] == "exited" and status["exit_status"]):
            break
    return f"{stem}-{attempt}"
