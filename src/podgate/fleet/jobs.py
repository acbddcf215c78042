"""Start a detached job on a pod and watch it, through lost connections."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from podgate.agent import jobs
from podgate.agent.work import Call
from podgate.errors import PodLost
from podgate.fleet.link import Link

PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Job:
    folder: str
    work: list[str] | Call = field(repr=False)
    claim: int | None = None  # A number of GPUs, or 0 for the CPU slot.


def run_job(
    link: Link, job: Job, read: Sequence[str] = (), watch: Callable[[jobs.Status], None] = lambda _: None
) -> jobs.Status:
    """Start the job unless it was started before, and return when it has ended.

    `watch` sees each status on the way, with the JSON files named in `read`.
    """
    heard, pause = time.monotonic(), 0.1
    while True:
        try:
            status = link.remote(jobs.status)(job.folder, tuple(read))
            if status["state"] == "absent":
                status = link.remote(jobs.start)(link.site, job.folder, job.work, job.claim)
                if status["state"] != "queued":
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
        pause = min(1.3 * pause, 1.5)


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
        status = link.remote(jobs.status)(f"{stem}-{attempt}")
        if status["state"] != "lost" and not (status["state"] == "exited" and status["exit_status"]):
            break
    return f"{stem}-{attempt}"
