"""Keeps watch over a training from its supervisor, so that the limits hold with no controller."""

from __future__ import annotations

import contextlib
import os
import time
from typing import TypedDict

from podgate.agent import command, disk, files, run_folder
from podgate.agent.messages import Progress, Summary
from podgate.agent.protocol import AgentError
from podgate.agent.serve import describe

# Fetching a model, and writing one, show no progress.
STEPPING = ("training", "evaluating")
PATIENCE_SECONDS = 3600
LEASE = "lease"


class Stop(TypedDict):
    code: str
    message: str


class _WatchIfLeased(TypedDict, total=False):
    lease_seconds: float  # For work that waits for a person. It cannot stall, and ends with its controller.


class Watch(_WatchIfLeased):
    folder: str
    track: str
    limit: Stop | None  # What to say after `seconds`.
    seconds: float
    stall_seconds: float
    min_free_bytes: float
    mirror: str | None
    command: command.Command | None  # Present for a lab's own script.


def renew_lease(folder: str) -> None:
    """Written in place, which works on a full disk."""
    with open(os.open(os.path.join(folder, LEASE), os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
        file.write(os.urandom(8).hex())


class Watchdog:
    def __init__(self, watch: Watch) -> None:
        self._watch, self._folder, self.command = watch, watch["folder"], watch["command"]
        self._began = self._moved = time.monotonic()
        self._position: object = None
        run_folder.begin(self._folder, watch["track"])

    def check(self, pid: int) -> Stop | None:
        """Why the run must stop, if it must."""
        watch = self._watch
        if self.command:
            told = run_folder.note(self._folder, {"status": "training", "pid": pid})
        else:
            told = run_folder.progress(self._folder)
        self._mirror(told, None)
        if watch["limit"] and time.monotonic() - self._began > watch["seconds"]:
            return watch["limit"]
        with contextlib.suppress(OSError):
            free = disk.measure(self._folder)["free_bytes"]
            if free < watch["min_free_bytes"]:
                return Stop(code="train.disk_full", message=f"only {free / 1e9:.2f} GB of its disk were left")
        if "lease_seconds" in watch:
            return self._lapse(watch["lease_seconds"])
        return None if self.command else self._stall(told)

    def end(self, status: int | None, stop: Stop | None, cancelled: bool, log: str) -> Stop | None:
        """Once the last process is gone: seal a script's output, and leave a last status that is true."""
        summary, last = None, Progress()
        if status == 0 and not (self.command and (stop or cancelled)):
            stop = None
            try:
                if self.command:
                    run_folder.note(self._folder, {"status": "saving"})
                    command.conclude(self._folder, self.command, log, time.monotonic() - self._began)
                summary = files.read_json(os.path.join(self._folder, run_folder.SUMMARY))
                last = {"status": "done"}
            except (AgentError, OSError) as error:
                stop = Stop(code="train.bad_output", message=f"its output was refused: {describe(error)}")
        if stop:
            last = {"status": "failed", "code": stop["code"], "error": stop["message"]}
        elif cancelled:
            last = {"status": "cancelled"}
        elif not last and run_folder.progress(self._folder).get("status") != run_folder.NO_CUDA:
            last = {"status": "failed"}
        self._mirror(run_folder.note(self._folder, last), summary)
        return stop

    def _stall(self, told: Progress) -> Stop | None:
        position = [told.get(key) for key in ("status", "step", "beat")]
        if position != self._position:
            self._position, self._moved = position, time.monotonic()
        allowed = max(self._watch["stall_seconds"], 0 if told.get("status") in STEPPING else PATIENCE_SECONDS)
        if time.monotonic() - self._moved <= allowed:
            return None
        message = f"it made no progress for {allowed / 60:g} minutes, at step {told.get('step')}"
        return Stop(code="train.stalled", message=message)

    def _lapse(self, seconds: float) -> Stop | None:
        with contextlib.suppress(OSError):
            if (lease := files.read_text(os.path.join(self._folder, LEASE))) != self._position:
                self._position, self._moved = lease, time.monotonic()
        if time.monotonic() - self._moved <= seconds:
            return None
        return Stop(code="run.abandoned", message=f"its command was silent for {seconds:g} seconds")

    def _mirror(self, told: Progress, summary: Summary | None) -> None:
        if self._watch["mirror"] and told:
            with contextlib.suppress(OSError):
                run_folder.mirror(self._watch["mirror"], told, summary)
