"""Background processes that outlive the command that started them."""

import contextlib
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from pydantic import BaseModel


class Daemon(BaseModel):
    pid: int
    born: float

    @classmethod
    def start(cls, argv: list[str], env: dict[str, str], log: Path) -> "Daemon":
        with log.open("ab") as out:
            process = psutil.Popen(
                argv,
                env=env,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                start_new_session=True,
            )
        return cls(pid=process.pid, born=_born(process))

    @property
    def alive(self) -> bool:
        return self._process() is not None

    def stop(self) -> None:
        """End it and its children, except jobs on a local pod: those have left the family."""
        process = self._process()
        if process is None:
            return
        family = [process, *process.children(recursive=True)]
        for end, seconds in ((psutil.Process.terminate, 5), (psutil.Process.kill, 5)):
            for member in filter(_running, family):
                with contextlib.suppress(psutil.NoSuchProcess):
                    end(member)
            deadline = time.monotonic() + seconds
            while any(map(_running, family)) and time.monotonic() < deadline:
                time.sleep(0.05)

    def _process(self) -> psutil.Process | None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if _running(process) and abs(_born(process) - self.born) < 1.5:
                return process
        return None


def _born(process: psutil.Process) -> float:
    """On Linux psutil's start time moves when the clock is set, so count from boot."""
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


def _running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def free_port(preferred: int | None = None) -> int:
    """A loopback port that nothing listens on: the preferred one if it can be had."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred or 0))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
