"""One of the agent's own functions as the work of a detached job."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import subprocess
import threading
import time
import traceback
from typing import Any, Dict, Iterable, Iterator, TypedDict

from podgate.agent import files
from podgate.agent.protocol import AgentError
from podgate.agent.serve import describe

PROGRESS = "progress.json"
RESULT = "result.json"
# Passed through by name. The function's signature is their schema.
Arguments = Dict[str, Any]

_job_folder: list[str] = []


class Call(TypedDict):
    """It reaches the job through memory alone, so its arguments may hold secrets."""

    module: str
    function: str
    arguments: Arguments
    via: list[str] | None  # A program that makes the call, where the standard library is not enough.


class Progress(TypedDict):
    """The file PROGRESS."""

    doing: str
    done: int
    total: int | None
    unit: str


class Result(TypedDict, total=False):
    """The file RESULT, which has one of the two."""

    value: Any  # What the function returned.
    error: str


def delegate(call: Call, env: dict[str, str]) -> int:
    return subprocess.run(call["via"] or [], input=json.dumps(call).encode(), env=env).returncode & 0xFF


def perform(call: Call, folder: str) -> int:
    _job_folder.append(folder)
    try:
        function = getattr(importlib.import_module(call["module"]), call["function"])
        result = Result(value=function(**call["arguments"]))
    except Exception as error:
        if not isinstance(error, (AgentError, OSError)):
            traceback.print_exc()
        result = Result(error=describe(error))
        os.write(2, os.fsencode(result["error"] + "\n"))
    files.write_json(os.path.join(folder, RESULT), result)
    return int("error" in result)


class Meter:
    """Tells the controller what a job is doing, and with a total, how many bytes are behind it."""

    def __init__(self, doing: str, total: int | None = None, done: int = 0) -> None:
        self._doing, self._total, self._done, self._told = doing, total, done, 0.0
        self._lock = threading.Lock()
        self.add(0)

    def add(self, size: int) -> None:
        with self._lock:
            self._done += size
            if not _job_folder or time.monotonic() < self._told + 0.5:
                return
            self._told = time.monotonic()
        with contextlib.suppress(OSError):
            progress = Progress(doing=self._doing, done=self._done, total=self._total, unit="bytes")
            files.write_json(os.path.join(_job_folder[0], PROGRESS), progress)

    def expect(self, more: int) -> None:
        with self._lock:
            self._total = (self._total or 0) + more

    def counting(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            yield chunk
            self.add(len(chunk))
