"""Run a program on the pod, with a deadline."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
from typing import Mapping, NamedTuple, Sequence

from podgate.agent.protocol import AgentError


class Timeout(AgentError):
    """The program did not end in time."""


class Output(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def complaint(self) -> str:
        """The last thing the program said."""
        lines = (self.err.strip() or self.out.strip()).splitlines()
        return lines[-1].strip() if lines else f"exit status {self.status}"


def run(argv: Sequence[str], env: Mapping[str, str], seconds: float, cwd: str = "/") -> Output:
    process = subprocess.Popen(
        argv,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        out, err = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        # Not waited for: a process stuck in a driver or on a mount outlasts SIGKILL.
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        raise Timeout(f"{os.path.basename(argv[0])} gave no answer in {seconds:g} s") from None
    return Output(process.returncode, os.fsdecode(out), os.fsdecode(err))


def find(name: str, search_path: str | None) -> str | None:
    """As `shutil.which`. Importing shutil loads three compression libraries, on every look at a pod."""
    folders = os.get_exec_path() if search_path is None else search_path.split(os.pathsep)
    candidates = (os.path.join(folder, name) for folder in folders if folder)
    return next((path for path in candidates if os.access(path, os.X_OK) and not os.path.isdir(path)), None)


def without_passwords(text: str) -> str:
    """A remote's or an index's address can carry a token."""
    return re.sub(r"(?<=://)[^/\s@]+@", "***@", text)
