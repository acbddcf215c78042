"""Detached jobs, as the controller sees them: start once, look, cancel.

A job is a folder. `started.json` is written before the work begins and `exit.json` after its last
process is gone, so the two files and the process table tell every state apart.
"""

from __future__ import annotations

import codecs
import contextlib
import os
import signal
import time
from typing import Any, ContextManager, Dict, Literal, TypedDict

from podgate.agent import claims, files, locks, processes, supervisor
from podgate.agent.environment import job_environment
from podgate.agent.site import Site
from podgate.agent.watchdog import Stop, Watch, Watchdog
from podgate.agent.work import Call

State = Literal["absent", "queued", "running", "exited", "cancelled", "lost"]
# JSON files by name, passed through unread, or None where one is absent. Whoever writes one has its schema.
JsonFiles = Dict[str, Any]


class Status(TypedDict):
    state: State
    detail: str  # Why it is queued, or the end of its log.
    exit_status: int | None
    stop: Stop | None  # Why the watchdog ended it.
    seconds: float
    files: JsonFiles


def queued(why: str) -> Status:
    return Status(state="queued", detail=why, exit_status=None, stop=None, seconds=0, files={})


def start(
    site: Site, folder: str, work: list[str] | Call, claim: claims.Claim | None, watch: Watch | None = None
) -> Status:
    """Start the job unless it was started before."""
    with _turn(folder) as turn:
        if status(folder)["state"] == "absent":
            env = job_environment(site)
            held: list[int] = []
            if claim is not None:
                try:
                    held, slots = claims.take(site, claim, env)
                except claims.Busy as busy:
                    return queued(str(busy))
                uuids, indexes = [str(s["uuid"]) for s in slots], [str(s["index"]) for s in slots]
                # Launchers such as DeepSpeed's take only numbers. In this order, those are nvidia-smi's.
                by_index = watch and watch["command"] and all(index.isdigit() for index in indexes)
                visible = ",".join(indexes if by_index else uuids)
                env.update(CUDA_VISIBLE_DEVICES=visible, CUDA_DEVICE_ORDER="PCI_BUS_ID")
                gpus = {"format": 1, "owner": claim["owner"], "gpus": uuids}
                files.write_json(os.path.join(folder, "claim.json"), gpus)
            watchdog = Watchdog(watch) if watch else None
            supervisor.detach(folder, supervisor.Work(work, env, held, watchdog), turn)
            with contextlib.suppress(OSError):  # The folder is absent on a pod that has no idle watcher.
                os.symlink(folder, os.path.join(signs(site), os.urandom(8).hex()))
    return status(folder)


def signs(site: Site) -> str:
    """Where each job leaves a link to its folder, so that the idle watcher misses none, however short."""
    return locks.path_of(f"jobs:{site['workspace']}")


def status(folder: str, read: tuple[str, ...] = ()) -> Status:
    """The job's state, with the JSON files named in `read` as they were at or after that state."""
    started: supervisor.Started | None = files.read_json(os.path.join(folder, supervisor.STARTED))
    # Liveness first: a job that ends between the two looks has left its exit record by then.
    alive = started is not None and any(map(processes.alive, started["processes"]))
    ended: supervisor.Exit | None = files.read_json(os.path.join(folder, supervisor.EXIT))
    state: State
    if ended is not None:
        state = "cancelled" if ended["cancelled"] else "exited"
    else:
        state = "absent" if started is None else "running" if alive else "lost"
    return Status(
        state=state,
        detail="" if state == "running" else files.tail(os.path.join(folder, supervisor.LOG), 2000),
        exit_status=ended["status"] if ended else None,
        stop=ended.get("stop") if ended else None,
        seconds=_seconds(folder),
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


def log(folder: str, size: int, start: int = 0) -> tuple[str, int]:
    """At most the last `size` bytes of what follows `start`, and where they end."""
    try:
        with open(os.path.join(folder, supervisor.LOG), "rb") as source:
            source.seek(max(start, os.fstat(source.fileno()).st_size - size))
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            return decoder.decode(source.read(size)), source.tell() - len(decoder.getstate()[0])
    except FileNotFoundError:
        return "", 0


def _seconds(folder: str) -> float:
    with contextlib.suppress(ValueError, IndexError):
        return float((files.read_text(os.path.join(folder, supervisor.HEARTBEAT)) or "").split()[1])
    return 0


def _turn(folder: str) -> ContextManager[int]:
    """One starter or canceller at a time."""
    return locks.held(f"job:{folder}")
