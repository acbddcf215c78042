"""A running `python3` on a pod, seen as bytes in and bytes out."""

import contextlib
import os
import subprocess
import sys
import tempfile
from typing import Protocol

from podgate.errors import PodLost
from podgate.fleet.machine import this_machine
from podgate.fleet.pods import Pod

CONTROLLERS_OWN = ("PREFECT_", "PODGATE_", "VAST_API_KEY", "LAMBDA_API_KEY", "RUNPOD_API_KEY")


class Channel(Protocol):
    def send(self, data: bytes) -> None: ...

    def receive(self) -> bytes:
        """Some bytes, or none at the end."""

    def complaint(self) -> str:
        """What came on standard error."""

    def abort(self) -> None:
        """Make a blocked `send` or `receive` return. Called from another thread."""

    def close(self) -> None: ...


class Route(Protocol):
    def open(self, arguments: list[str]) -> Channel:
        """Start the pod's Python with these arguments."""

    def close(self) -> None: ...


class LocalRoute:
    def __init__(self, pod: Pod) -> None:
        self._pod = pod

    def open(self, arguments: list[str]) -> Channel:
        if self._pod.is_elsewhere:
            message = f"The local pod is on {self._pod.machine}, and this is {this_machine()}"
            fix = "Run this on that machine, or name this pod alone while a cuda worker runs there (docs/team.md)."
            raise PodLost("pod.elsewhere", message, fix, self._pod.name)
        return LocalChannel([sys.executable, *arguments])

    def close(self) -> None:
        """Nothing is kept open between calls."""


class LocalChannel:
    def __init__(self, argv: list[str]) -> None:
        # A job has no use for the controller's passwords, and could print them into its log.
        env = {name: value for name, value in os.environ.items() if not name.startswith(CONTROLLERS_OWN)}
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            argv,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._in, self._out = self._process.stdin, self._process.stdout

    def send(self, data: bytes) -> None:
        self._in.write(data)
        self._in.flush()

    def receive(self) -> bytes:
        return os.read(self._out.fileno(), 1 << 20)

    def complaint(self) -> str:
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace")

    def abort(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self._process.kill()
        for stream in (self._in, self._out, self._errors):
            with contextlib.suppress(OSError):
                stream.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
