"""Start a detached job on a pod and watch it, through lost connections."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar

import tenacity

from podgate.agent import claims, jobs
from podgate.agent.watchdog import Watch
from podgate.agent.work import Call
from podgate.errors import PodError, PodLost, log
from podgate.fleet.link import Link

P = ParamSpec("P")
R = TypeVar("R")

PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Job:
    folder: str
    work: list[str] | Call = field(repr=False)
    claim: claims.Claim | None = None
    watch: Watch | None = None
    venv: str | None = None  # In place of the canonical one.


def start(link: Link, job: Job) -> jobs.Status:
    """Start the job unless it was started before. It stays queued while what it claims is taken."""
    return link.remote(jobs.start)(link.site_with(job.venv), job.folder, job.work, job.claim, job.watch)


def follow(link: Link, folder: str, read: Sequence[str] = ()) -> Iterator[jobs.Status]:
    """A started job's states, with the JSON files named in `read`. The last is its end."""
    pause = 0.05
    while (status := patiently(look_at, link, folder, read))["state"] == "running":
        yield status
        time.sleep(pause)
        pause = min(1.3 * pause, 1)
    # A pod that comes back with an empty disk has no word of it.
    yield {**status, "state": "lost"} if status["state"] == "absent" else status


def patiently(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Call it again for as long as a pod may take to come back."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_out_of_reach),
        stop=tenacity.stop_after_delay(PATIENCE_SECONDS),
        wait=tenacity.wait_fixed(3),
        sleep=time.sleep,
        before_sleep=lambda tried: log.warning(
            "Trying again: %r", tried.outcome and tried.outcome.exception()
        ),
        reraise=True,
    )
    return retrying(function, *args, **kwargs)


def _is_out_of_reach(error: BaseException) -> bool:
    return isinstance(error, PodLost) and error.findings[0].code == "pod.unreachable"


def look_at(link: Link, folder: str, read: Sequence[str] = ()) -> jobs.Status:
    """A job whose records cannot be read, as on a stale mount, is out of reach. It has not failed."""
    try:
        return link.remote(jobs.status)(folder, tuple(read))
    except PodError as error:
        (cause,) = error.findings
        message = f"The job's state cannot be read: {cause.message}"
        raise PodLost("pod.unreachable", message, cause.fix, link.pod.name) from None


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
