"""The process that stays with a job: it keeps the heartbeat and the claims, and records the end."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import os
import signal
import subprocess
import time
import traceback
from typing import Callable, TypedDict

from podgate.agent import files, processes
from podgate.agent.protocol import AgentError
from podgate.agent.serve import describe
from podgate.agent.watchdog import Stop, Watchdog
from podgate.agent.work import Call, delegate, perform

STARTED = "started.json"
EXIT = "exit.json"
HEARTBEAT = "heartbeat"
LOG = "log"
GRACE_SECONDS = 10
PR_SET_CHILD_SUBREAPER = 36


class Started(TypedDict):
    format: int
    processes: list[processes.Identity]  # The supervisor, and then the work.


class Exit(TypedDict):
    format: int
    status: int | None
    cancelled: bool
    stop: Stop | None
    at: float


@dataclasses.dataclass
class Work:
    program: list[str] | Call
    env: dict[str, str]
    claims: list[int]
    watchdog: Watchdog | None


def detach(folder: str, work: Work, turn: int) -> None:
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
                _supervise(folder, work, release=[turn, started])
        except BaseException as error:
            with contextlib.suppress(OSError):
                os.write(started, describe(error).encode(errors="replace"))
            traceback.print_exc()
        finally:
            os._exit(0)
    for descriptor in (log, started, *work.claims):
        os.close(descriptor)
    os.waitpid(first, 0)
    with open(wait_here, "rb") as pipe:
        failure = pipe.read().decode()
    if failure:
        raise AgentError(f"the job did not start: {failure}")


def record_exit(folder: str, status: int | None, cancelled: bool, stop: Stop | None = None) -> None:
    record = Exit(format=1, status=status, cancelled=cancelled, stop=stop, at=time.time())
    files.write_json(os.path.join(folder, EXIT), record)


def _supervise(folder: str, work: Work, release: list[int]) -> None:
    os.chdir(folder)
    family = _Family(work.watchdog)
    signal.signal(signal.SIGTERM, lambda *_: family.cancel())
    with contextlib.suppress(AttributeError):  # Linux alone hands orphans to us and not to init.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    own = processes.identify(os.getpid())
    files.write_json(os.path.join(folder, STARTED), Started(format=1, processes=[own]))
    sign_in = functools.partial(_sign_in, folder, own)
    if isinstance(work.program, list):
        script = work.watchdog.command if work.watchdog else None
        # Kept, since an object that is collected waits for its process.
        program = subprocess.Popen(
            work.program,
            env={**work.env, **(script["env"] if script else {})},
            cwd=script["cwd"] if script else None,
            pass_fds=work.claims,
            start_new_session=True,
            preexec_fn=sign_in,
        )
        pid = program.pid
    else:
        pid = _fork(work.program, folder, work.env, release, sign_in)
    for descriptor in release:
        os.close(descriptor)

    status = family.wait(pid)
    for descriptor in work.claims:
        os.close(descriptor)
    # A script may answer SIGTERM with 0, half done. podgate's own work says 0 only when it is whole.
    cancelled = family.cancelled and (status != 0 or bool(work.watchdog and work.watchdog.command))
    log = os.path.join(folder, LOG)
    stop = work.watchdog.end(status, family.stop, cancelled, log) if work.watchdog else None
    record_exit(folder, status, cancelled, stop)


def _sign_in(folder: str, watcher: processes.Identity) -> None:
    """The work's first act. If its supervisor is dead by then, the job may already count as lost, and must not run."""
    record = Started(format=1, processes=[watcher, processes.identify(os.getpid())])
    with contextlib.suppress(OSError):  # On a full disk, the supervisor alone shows that the job lives.
        files.write_json(os.path.join(folder, STARTED), record)
    if not processes.alive(watcher):
        os._exit(1)


def _fork(
    call: Call, folder: str, env: dict[str, str], release: list[int], sign_in: Callable[[], None]
) -> int:
    pid = os.fork()
    if pid == 0:
        status = 1
        try:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            sign_in()
            for descriptor in release:
                os.close(descriptor)
            status = delegate(call, env) if call["via"] else perform(call, folder)
        finally:
            os._exit(status)
    return pid


class _Family:
    """The work and all its descendants."""

    def __init__(self, watchdog: Watchdog | None) -> None:
        self._watchdog = watchdog
        self._ending: float | None = None
        self._told = False
        self.cancelled = False
        self.stop: Stop | None = None

    def cancel(self) -> None:
        self.cancelled = True
        self._end()

    def wait(self, work: int) -> int | None:
        """The work's exit status, once its last descendant is gone."""
        status, began, beat = None, time.monotonic(), 0.0
        while True:
            try:
                pid, raw = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                _beat(time.monotonic() - began)
                return status
            if pid == work:
                status = -os.WTERMSIG(raw) if os.WIFSIGNALED(raw) else os.WEXITSTATUS(raw)
                if self._watchdog and not self._watchdog.command:
                    self._end()  # What a trainer leaves behind would only hold the GPUs.
            if pid:
                continue
            if time.monotonic() > beat + 1:
                beat = time.monotonic()
                _beat(beat - began)
                if self._watchdog and self._ending is None:
                    self.stop = self._watchdog.check(work)
                    if self.stop:
                        self._end()
            self._signal([work] if status is None else [])
            time.sleep(0.05)

    def _end(self) -> None:
        self._ending = self._ending or time.monotonic()

    def _signal(self, also: list[int]) -> None:
        overdue = self._ending is not None and time.monotonic() > self._ending + GRACE_SECONDS
        if overdue or (self._ending and not self._told):
            self._told = True
            for descendant in {*processes.descendants(os.getpid()), *also}:
                with contextlib.suppress(OSError):
                    os.kill(descendant, signal.SIGKILL if overdue else signal.SIGTERM)


def _beat(seconds: float) -> None:
    """The time, and how long the job has run. Written in place, which works on a full disk."""
    with contextlib.suppress(OSError), open(os.open(HEARTBEAT, os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
        file.write(f"{time.time():.0f} {seconds:12.1f}\n")
