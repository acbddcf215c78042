"""The controller's seams: its calls to a pod, its use of the ledger, and its own files."""

import contextlib
import errno
import os
import socket
import sqlite3
import threading
import time
from types import SimpleNamespace

from faults.files import watch_files
from faults.switch import callers, strike
from sqlalchemy.exc import OperationalError

from podgate.errors import PodError, PodLost
from podgate.fleet import channels, jobs, wire
from podgate.fleet.deadline import deadline
from podgate.fleet.link import Link
from podgate.ledger.database import Database

# It repeats by the clock on threads of its own, and only logs a failure.
BACKGROUND = "supervisor.repeat"


class ForkedChannel:
    def __init__(self, address, arguments):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(address)
        self.send = self._socket.sendall
        self.close, self.abort = self._socket.close, None
        self.send(arguments[-1].encode() + b"\n")

    def receive(self):
        return self._socket.recv(1 << 20)

    def complaint(self):
        return ""


def install(switch, address, on_operation):
    """For a forked process only: nothing is put back."""
    exchange, reading = Link._exchange, Database.reading

    def meet(seam, what):
        frames = [
            one
            for one in callers()
            if not one[0].startswith(("database.", "link.", "wire.", "jobs.patiently", "outcome.call"))
        ]
        names = [name for name, _ in frames]
        if BACKGROUND in names or names == [
            "gates._select",
            "gates.get",
        ]:  # The second is the test's own answer.
            return None
        poll = None
        if loop := dict(frames).get("jobs.follow"):
            poll = f"{loop.f_locals['folder']} {'status' in loop.f_locals}"
        elif "context.report" in names and (loop := dict(frames).get("context.call")):
            poll = loop.f_locals["job"].folder  # Its progress is written after each poll.
        elif names[:3] == ["runs.report", "context.report", "attempts.run_attempt"]:
            poll = dict(frames)["attempts.run_attempt"].f_locals["folder"]
        elif "nodes._start_if_free" in names and "claims." in what:
            poll = "queue"
        name = f"{what} in {' < '.join(names[:3]) or threading.current_thread().name.partition('-')[0]}"
        on_operation(name)
        return switch.meet(seam, name, poll)

    def exchange_watched(link, call, *more):
        mode = meet("pod", f"{call['module'].rpartition('.')[2]}.{call['function']}")
        kind, code = (PodLost, "pod.unreachable") if mode == "lost" else (PodError, "pod.failed")
        error = kind(code, "Input/output error", "", link.pod.name)
        if mode:
            strike(mode, lambda: list(exchange(link, call, *more)), error)
        return (yield from exchange(link, call, *more))

    @contextlib.contextmanager
    def reading_watched(database):
        mode = meet("ledger", "write" if "database.transaction" in dict(callers()) else "read")
        error = OperationalError("", (), sqlite3.OperationalError("disk I/O error"))
        with reading(database) as connection:
            strike(None if mode == "lost" else mode, lambda: None, error)
            yield connection
            if mode == "lost":
                raise error

    def operate(kind, do, target=None):
        mode = meet("own-file", kind) if callers() else None
        return strike(mode, do, OSError(errno.EIO, os.strerror(errno.EIO)))

    watch_files(operate)
    Link._exchange, Database.reading = exchange_watched, reading_watched
    channels.LocalRoute.open = lambda _, arguments: ForkedChannel(address, arguments)
    # A thread for each frame is dear, and on the forked pod the process's own alarm does as well.
    wire.deadline = lambda seconds, abort: deadline(seconds, abort) if abort else contextlib.nullcontext()
    jobs.time = SimpleNamespace(monotonic=time.monotonic, sleep=lambda seconds: time.sleep(seconds / 4))
