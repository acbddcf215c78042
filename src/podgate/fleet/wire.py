"""The controller's end of the agent's frames."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from podgate.agent import protocol
from podgate.errors import PodgateError, PodLost
from podgate.fleet.addresses import RUNPOD_FIX
from podgate.fleet.channels import Channel
from podgate.fleet.deadline import deadline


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
