"""One call of the agent, and the controller's end of its frames."""

from __future__ import annotations

import contextlib
import json
import secrets
import threading
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from podgate.agent import bootstrap, protocol
from podgate.errors import PodError, PodgateError, PodLost
from podgate.fleet.addresses import RUNPOD_FIX
from podgate.fleet.bundles import SOURCE, bundle
from podgate.fleet.deadline import deadline
from podgate.fleet.once import once

if TYPE_CHECKING:  # The keeper would be slow to start with all that these import.
    from podgate.agent.work import Call
    from podgate.fleet.channels import Channel, Route


def exchange(
    route: Route, pod: str, call: Call, seconds: float, streams: bool = False
) -> Generator[bytes, None, Any]:
    """Start the agent, yield the bytes that it sends, and return its result."""
    body = call["arguments"].pop("body", None)
    request = {**call, "has_body": body is not None}
    marker = secrets.token_hex(16)
    program = _bootstrap() + f"start({marker!r}, *AGENT)\n".encode()
    launch = ["-I", "-S", "-X", "utf8", "-c", f"{protocol.LAUNCH}{len(program)}))"]
    with contextlib.closing(route.open(launch)) as channel:
        wire = Wire(channel, pod, seconds, bytearray())
        wire.send(program + protocol.json_frame(protocol.REQUEST, request))
        wire.skip_to(marker.encode())
        if wire.receive()[0] == protocol.NEED_AGENT:
            wire.send(protocol.frame(protocol.DATA, bundle().content))
        failures: list[PodgateError] = []
        if body is not None and streams:
            threading.Thread(target=wire.send_alongside, args=(body, failures), daemon=True).start()
        elif body is not None:
            wire.send_body(body)
        while True:
            kind, payload = wire.receive()
            if kind == protocol.DATA:
                yield from [payload] if payload else []
            elif failures:
                raise failures[0]
            elif kind == protocol.RESULT:
                return json.loads(payload)
            else:
                fix = "Mend that on the pod, and try again."
                raise PodError("pod.failed", json.loads(payload), fix, pod)


def result_of(reply: Generator[bytes, None, Any]) -> Any:
    try:
        next(reply)
    except StopIteration as end:
        return end.value
    raise AssertionError("The agent sent a stream")


@once
def _bootstrap() -> bytes:
    agent = (bundle().sha256, bootstrap.checksum(bundle().content))
    return (SOURCE / "agent" / "bootstrap.py").read_bytes() + f"\nAGENT = {agent!r}\n".encode()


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
            except (OSError, EOFError, ValueError):  # ValueError: a local pipe was closed meanwhile.
                return False
        return True

    def send_body(self, body: Iterable[bytes]) -> None:
        """A pod that stops listening has usually said why, so that is no error here: its reply is read next."""
        if all(self.send(protocol.frame(protocol.DATA, chunk)) for chunk in body):
            self.send(protocol.frame(protocol.END))

    def send_alongside(self, body: Iterable[bytes], failures: list[PodgateError]) -> None:
        try:
            self.send_body(body)
        except PodgateError as error:
            failures.append(error)
            with contextlib.suppress(PodLost):
                self.send(protocol.frame(protocol.END))

    def skip_to(self, marker: bytes) -> bytes:
        """Pass over whatever the login printed, and return its end."""
        with self._in_time():
            while marker not in self.buffer:
                del self.buffer[:-4096]
                self._fill()
        skipped, _, self.buffer = self.buffer.partition(marker)
        return bytes(skipped)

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
