"""Background processes that outlive the command that started them."""

import contextlib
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
