"""The process that stays with a job: it keeps the heartbeat and the claims, and records the end."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import time
import traceback

from podgate.agent import files, processes
from podgate.agent.protocol import AgentError
from podgate.agent.serve import describe
from podgate.agent.work import Call, delegate, perform

STARTED = "started.json"
EXIT = "exit.json"
HEARTBEAT = "heartbeat"
LOG = "log"
GRACE_SECONDS = 10
PR_SET_CHILD_SUBREAPER = 36


def detach(folder: str, work: list[str] | Call, env: dict[str, str], claims: list[int], turn: int) -> None:
    """Return once the job has started, in a session that no lost connection can end.

    The supervisor inherits the lock `turn` and keeps it until the start is on disk, so that nobody
    starts the job again even if this process dies now.
    """
    os.makedirs(folder, exist_ok=True)
    log = os.open(os.path.join(folder, LOG), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    wait_here, started = os.pipe()
    first = os.fork()
    if first == 0:
        try:
            os.setsid()
            if os.fork() == 0:
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.dup2(log, 1)
                os.dup2(log, 2)
                _supervise(folder, work, env, claims, release=[turn, started])
        except BaseException as error:
            with contextlib.suppress(OSError):
                os.write(started, describe(error).encode(errors="replace"))
            traceback.print_exc()
        finally:
            os._exit(0)
    for descriptor in (log, started, *claims):
        os.close(descriptor)
    os.waitpid(first, 0)
    with open(wait_here, "rb") as pipe:
        failure = pipe.read().decode()
    if failure:
        raise AgentError(f"the job did not start: {failure}")


def record_exit(folder: str, status: int | None, cancelled: bool) -> None:
    record = {"format": 1, "status": status, "cancelled": cancelled, "at": time.time()}
    files.write_json(os.path.join(folder, EXIT), record)


def _supervise(
    folder: str, work: list[str] | Call, env: dict[str, str], claims: list[int], release: list[int]
) -> None:
    os.chdir(folder)
    asked_to_stop: list[float] = []
    signal.signal(signal.SIGTERM, lambda *_: asked_to_stop.append(time.monotonic()))
    with contextlib.suppress(AttributeError):  # Linux alone hands orphans to us and not to init.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    own = processes.identify(os.getpid())
    files.write_json(os.path.join(folder, STARTED), {"format": 1, "processes": [own]})
    if isinstance(work, list):
        program = subprocess.Popen(work, env=env, pass_fds=claims, start_new_session=True)
        pid = program.pid
    else:
        pid = _fork(work, folder, env, release)
    record = {"format": 1, "processes": [own, processes.identify(pid)]}
    with contextlib.suppress(OSError):  # The work has begun: a full disk must not leave it unwatched.
        files.write_json(os.path.join(folder, STARTED), record)
    for descriptor in release:
        os.close(descriptor)

    status = _wait_for_all(pid, asked_to_stop)
    for descriptor in claims:
        os.close(descriptor)
    record_exit(folder, status, cancelled=bool(asked_to_stop) and status != 0)


def _fork(call: Call, folder: str, env: dict[str, str], release: list[int]) -> int:
    pid = os.fork()
    if pid == 0:
        status = 1
        try:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for descriptor in release:
                os.close(descriptor)
            status = delegate(call, env) if call["via"] else perform(call, folder)
        finally:
            os._exit(status)
    return pid


def _wait_for_all(work: int, asked_to_stop: list[float]) -> int | None:
    """The work's exit status, once its last descendant is gone."""
    status, beat, told = None, 0.0, False
    while True:
        try:
            pid, raw = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return status
        if pid == work:
            status = -os.WTERMSIG(raw) if os.WIFSIGNALED(raw) else os.WEXITSTATUS(raw)
        if pid:
            continue
        overdue = bool(asked_to_stop) and time.monotonic() > asked_to_stop[0] + GRACE_SECONDS
        if overdue or (asked_to_stop and not told):
            told = True
            for descendant in {*processes.descendants(os.getpid()), *([work] if status is None else [])}:
                with contextlib.suppress(OSError):
                    os.kill(descendant, signal.SIGKILL if overdue else signal.SIGTERM)
        if time.monotonic() > beat + 2:
            beat = time.monotonic()
            with contextlib.suppress(OSError), open(HEARTBEAT, "w") as heartbeat:
                heartbeat.write(f"{time.time():.0f}\n")
        time.sleep(0.05)
