"""Call the agent's functions on a pod."""

import contextlib
import functools
import inspect
import json
import secrets
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, cast

from podgate.agent import files, protocol
from podgate.agent.site import Site
from podgate.agent.work import Call
from podgate.errors import PodError, PodLost
from podgate.fleet.addresses import RUNPOD_FIX
from podgate.fleet.bundles import SOURCE, bundle
from podgate.fleet.channels import Channel, Route
from podgate.fleet.deadline import deadline
from podgate.fleet.inventory import Pod

P = ParamSpec("P")
R = TypeVar("R")

CALL_SECONDS = 60
CHANNELS = 8  # sshd allows ten sessions on a connection by default.


def call_of(function: Callable[P, Any], *args: P.args, **kwargs: P.kwargs) -> Call:
    arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    return Call(module=function.__module__, function=function.__name__, arguments=dict(arguments))


class Link:
    """The way to one pod. Each call is a fresh agent process, so there is no state to lose."""

    def __init__(self, pod: Pod, site: Site, route: Route) -> None:
        self.pod, self.site, self.route = pod, site, route
        self._channels = threading.Semaphore(CHANNELS)

    def remote(self, function: Callable[P, R], seconds: float = CALL_SECONDS) -> Callable[P, R]:
        """`function` as it runs on the pod. Arguments and result are JSON; `body` is a stream of bytes.

        A generator of bytes comes back as one. The deadline is for each frame, so a transfer
        may take as long as it keeps moving.
        """

        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            exchange = self._exchange(call_of(function, *args, **kwargs), seconds)
            if inspect.isgeneratorfunction(function):
                return cast(R, exchange)
            try:
                next(exchange)
            except StopIteration as end:
                return cast(R, end.value)
            raise AssertionError(f"{function.__name__} sent a stream")

        return call

    def ensure(self, path: str, sha256: str, content: Callable[[], Iterable[bytes]]) -> None:
        """Have one of podgate's own files on the pod, sending it only if it is not there whole."""
        if not self.remote(files.holds, seconds=600)(path, sha256):
            self.remote(files.put)(path, sha256, content())

    def _exchange(self, call: Call, seconds: float) -> Generator[bytes, None, Any]:
        body = call["arguments"].pop("body", None)
        request = {**call, "has_body": body is not None}
        marker = secrets.token_hex(16)
        program = _bootstrap() + f"\nstart({marker!r}, {bundle().sha256!r})\n".encode()
        launch = ["-I", "-S", "-c", f"import sys;exec(sys.stdin.buffer.read({len(program)}))"]
        with self._channels, contextlib.closing(self.route.open(launch)) as channel:
            wire = Wire(channel, self.pod.name, seconds, bytearray())
            wire.send(program + protocol.json_frame(protocol.REQUEST, request))
            wire.skip_to(marker.encode())
            if wire.receive()[0] == protocol.NEED_AGENT:
                wire.send(protocol.frame(protocol.DATA, bundle().content))
            # A pod that stops listening has usually said why, so its reply is read all the same.
            if body is not None and all(wire.send(protocol.frame(protocol.DATA, chunk)) for chunk in body):
                wire.send(protocol.frame(protocol.END))
            while True:
                kind, payload = wire.receive()
                if kind == protocol.DATA:
                    yield payload
                elif kind == protocol.RESULT:
                    return json.loads(payload)
                else:
                    fix = "Mend that on the pod, and try again."
                    raise PodError("pod.failed", json.loads(payload), fix, self.pod.name)


@dataclass
class Wire:
    """Frames over a channel, each within a deadline."""

    channel: Channel
    pod: str
    seconds: float
    buffer: bytearray

    def send(self, data: bytes) -> bool:
        with self._in_time():
            try:
                self.channel.send(data)
            except (OSError, EOFError):
                return False
        return True

    def skip_to(self, marker: bytes) -> None:
        """Pass over whatever the login printed."""
        with self._in_time():
            while marker not in self.buffer:
                del self.buffer[:-4096]
                self._fill()
        del self.buffer[: self.buffer.index(marker) + len(marker)]

    def receive(self) -> tuple[bytes, bytes]:
        with self._in_time():
            kind, size = protocol.HEADER.unpack(self._take(protocol.HEADER.size))
            if kind not in protocol.REPLIES:
                raise EOFError("something else wrote into the agent's reply")
            return kind, self._take(size)

    def _take(self, size: int) -> bytes:
        while len(self.buffer) < size:
            self._fill()
        taken = bytes(self.buffer[:size])
        del self.buffer[:size]
        return taken

    def _fill(self) -> None:
        data = self.channel.receive()
        if not data:
            said = self.channel.complaint().strip().splitlines()
            if b"support PTY" in self.buffer or any("support PTY" in line for line in said):
                raise PodLost(
                    "pod.unreachable",
                    "This is RunPod's proxy, which cannot run commands",
                    RUNPOD_FIX,
                    self.pod,
                )
            raise EOFError(said[-1][:300] if said else "the connection ended")
        self.buffer += data

    @contextlib.contextmanager
    def _in_time(self) -> Iterator[None]:
        try:
            with deadline(self.seconds, self.channel.abort):
                yield
        except (OSError, EOFError) as error:
            fix = "Check that the pod is up, and that `python3` (3.8 or later) runs over SSH."
            raise PodLost("pod.unreachable", f"The agent did not answer: {error}", fix, self.pod) from None


@functools.cache
def _bootstrap() -> bytes:
    return (SOURCE / "agent" / "bootstrap.py").read_bytes()
