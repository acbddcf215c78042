"""Join a job on one pod to a folder archive on another."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterator

from podgate.agent.archive import relay
from podgate.errors import PodgateError
from podgate.fleet.jobs import PATIENCE_SECONDS
from podgate.fleet.link import Link

# A sender waits this long for the other side to sync a large file.
STALL_SECONDS = 600


class Relay:
    """Passes bytes for as long as it is open, and connects again when a link breaks."""

    def __init__(self, source: Link, socket: str, holder: Link, folder: str) -> None:
        self._source, self._socket, self._holder, self._folder = source, socket, holder, folder
        self._closed = threading.Event()
        self._failure: PodgateError | None = None
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raise if one of the pods has been out of reach for long. The job goes on waiting."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._closed.set()
        self._thread.join(10)

    def _keep_up(self) -> None:
        worked = time.monotonic()
        while not self._closed.is_set():
            began = time.monotonic()
            try:
                self._pass_bytes()
                worked = time.monotonic()
            except PodgateError as error:
                worked = time.monotonic() if time.monotonic() - began > 120 else worked
                if time.monotonic() - worked > PATIENCE_SECONDS:
                    self._failure = error
                    return
                self._closed.wait(1)

    def _pass_bytes(self) -> None:
        replies: queue.Queue[bytes] = queue.Queue(4)
        over = threading.Event()

        def to_source() -> Iterator[bytes]:
            while not (over.is_set() or self._closed.is_set()):
                with contextlib.suppress(queue.Empty):
                    yield replies.get(timeout=0.05)

        requests = self._source.remote(relay.bridge, STALL_SECONDS)(self._socket, to_source())
        try:
            for reply in self._holder.remote(relay.serve, STALL_SECONDS)(self._folder, requests):
                replies.put(reply, timeout=STALL_SECONDS)
        except queue.Full:
            pass
        finally:
            over.set()
