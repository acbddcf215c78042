"""Detached jobs, as the controller sees them: start once, look, cancel.

A job is a folder. `started.json` is written before the work begins and `exit.json` after its last
process is gone, so the two files and the process table tell every state apart.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Any, Iterator, Literal, TypedDict

from podgate.agent import files, locks, processes, supervisor
from podgate.agent.environment import job_environment
from podgate.agent.site import Site
from podgate.agent.work import Call

State = Literal["absent", "queued", "running", "exited", "cancelled", "lost"]


class Status(TypedDict):
    state: State
    detail: str  # Why it is queued, or the end of its log.
    exit_status: int | None
    files: dict[str, Any]


def start(site: Site, folder: str, work: list[str] | Call, claim: int | None) -> Status:
    """Start the job unless it was started before. `claim` is a number of GPUs, or 0 for the CPU slot."""
    with _turn(folder) as turn:
        if status(folder)["state"] == "absent":
            env = job_environment(site)
            held: list[int] = []
            if claim is not None:
                try:
                    held, uuids = locks.claim(site, claim, env)
                except locks.Busy as busy:
                    return Status(state="queued", detail=str(busy), exit_status=None, files={})
                env["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
            supervisor.detach(folder, work, env, held, turn)
    return status(folder)


def status(folder: str, read: tuple[str, ...] = ()) -> Status:
    """The job's state, with the JSON files named in `read` as they were at or after that state."""
    started = files.read_json(os.path.join(folder, supervisor.STARTED))
    # Liveness first: a job that ends between the two looks has left its exit record by then.
    alive = started is not None and any(map(processes.alive, started["processes"]))
    ended = files.read_json(os.path.join(folder, supervisor.EXIT))
    state: State
    if ended is not None:
        state = "cancelled" if ended["cancelled"] else "exited"
    else:
        state = "absent" if started is None else "running" if alive else "lost"
    return Status(
        state=state,
        detail="" if state == "running" else files.tail(os.path.join(folder, supervisor.LOG), 2000),
        exit_status=ended and ended["status"],
        files={name: files.read_json(os.path.join(folder, name)) for name in read},
    )


def cancel(folder: str) -> Status:
    """End the job and all that it started. A job that has not started never will."""
    with _turn(folder):
        if status(folder)["state"] == "running":
            watcher, *work = files.read_json(os.path.join(folder, supervisor.STARTED))["processes"]
            with contextlib.suppress(ProcessLookupError):
                if processes.alive(watcher):
                    os.kill(watcher["pid"], signal.SIGTERM)
                elif work and processes.alive(work[0]):
                    os.killpg(work[0]["pid"], signal.SIGKILL)
            deadline = time.monotonic() + supervisor.GRACE_SECONDS + 10
            while status(folder)["state"] == "running" and time.monotonic() < deadline:
                time.sleep(0.1)
        if status(folder)["state"] in ("absent", "lost"):
            supervisor.record_exit(folder, None, cancelled=True)
    return status(folder)


def log(folder: str, size: int) -> str:
    return files.tail(os.path.join(folder, supervisor.LOG), size)


@contextlib.contextmanager
def _turn(folder: str) -> Iterator[int]:
    """One starter or canceller at a time."""
    lock = locks.take(f"job:{folder}", wait=True)
    assert lock is not None
    try:
        yield lock
    finally:
        os.close(lock)
