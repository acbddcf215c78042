"""One of the keeper's connections, and when it and its agent may be used again."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import shlex
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from podgate.agent import protocol, staying
from podgate.errors import PodLost
from podgate.fleet.addresses import Target
from podgate.fleet.keyring import Keyring
from podgate.fleet.ssh import SshChannel, SshRoute
from podgate.fleet.wire import Wire, exchange

if TYPE_CHECKING:
    from podgate.agent.work import Call
    from podgate.fleet.keeper import Request

# The checksum of a login's variables. It ends with the words by which the idle check knows an agent.
LOGIN = f"echo; env | cksum; echo {shlex.quote(protocol.LAUNCH)}"


@dataclass
class _Agent:
    replies: Generator[bytes, None, Any]
    seconds: float
    leaves_at: float


class Kept:
    """It is lent to one call at a time, so a call that hangs cuts off no other."""

    _request: Request
    _ask: Callable[..., Any]  # The caller, for a key or a pin.
    _channel: SshChannel  # The agent's.
    _login: bytes | None  # As the agent was started.

    def __init__(self, name: str, target: Target) -> None:
        keys, usual = (lambda path: self._ask("key", path)), (lambda path: self._ask("usual key", path))
        self._route = SshRoute(name, target, keys, self._pin, usual)
        self._keyring = functools.partial(Keyring, target.hops[0], keys, usual)
        self._host_key, self._signed_in_at = "", 0.0
        self._stamps: list[str] | None = None
        self._agent: _Agent | None = None

    @property
    def is_usable(self) -> bool:
        # The wall clock, which goes on while a laptop sleeps.
        return self._route.is_open and abs(time.time() - self._signed_in_at) < self._request.keep_seconds

    def call(self, request: Request, ask: Callable[..., Any]) -> Any:
        """What a new connection and a new agent would answer."""
        self._request, self._ask = request, ask
        is_same_pod = self.is_usable and self._host_key == request.pinned
        if not (is_same_pod and self._keyring().has(self._route.signed_in_with)):
            self.close()
        stamps, result = json.loads(self._from_last_agent() or self._from_new_agent())
        if self._stamps not in (None, stamps):
            self.close()
            stamps, result = json.loads(self._from_new_agent())
        self._stamps = stamps
        self._route.rest()
        return result

    def open(self, arguments: list[str]) -> SshChannel:
        """As the route that `exchange` starts an agent on."""
        command, channel = f"{LOGIN}; {shlex.join(['python3', *arguments])}", None
        if self._route.is_open:
            with contextlib.suppress(PodLost):
                channel = self._route.run(command, self._request.wake_seconds)
        self._channel = channel or self._route.run(command)
        self._login = self._login_on(self._channel)
        return self._channel

    def close(self) -> None:
        self._route.close()
        self._dismiss()

    def _from_last_agent(self) -> bytes | None:
        """Its answer counts only if a new login has the same variables as it has."""
        agent, request = self._agent, self._request
        if not (agent and self._login and agent.seconds == request.seconds and time.time() < agent.leaves_at):
            return None
        try:
            self._channel.send(json.dumps(request.call).encode() + b"\n")
            check = self._route.run(LOGIN, request.wake_seconds)
        except (PodLost, OSError, EOFError):
            return None
        with contextlib.closing(check):
            if self._login_on(check) != self._login:
                return None
        try:
            return next(agent.replies, None)
        except PodLost:
            if self._route.is_open:  # Only the agent is gone.
                return None
            raise

    def _from_new_agent(self) -> bytes:
        self._dismiss()
        name, seconds = self._request.pod, self._request.seconds
        arguments = {"call": self._request.call}
        call: Call = {"module": staying.__name__, "function": "answer", "arguments": arguments, "via": None}
        self._agent = _Agent(exchange(self, name, call, seconds), seconds, time.time() + staying.STAY_SECONDS)
        return next(self._agent.replies)

    def _dismiss(self) -> None:
        if self._agent:
            self._agent.replies.close()
        self._agent = None

    def _login_on(self, channel: SshChannel) -> bytes | None:
        said = Wire(channel, self._request.pod, self._request.seconds, bytearray()).skip_to(
            f"{protocol.LAUNCH}\n".encode()
        )
        checksum = re.search(rb"\n\d+\s+[1-9]\d*\n\Z", said)
        return checksum[0] if checksum else None

    def _pin(self, name: str, offered: str) -> str:
        self._host_key, self._signed_in_at, self._stamps = offered, time.time(), None
        return self._request.pinned or str(self._ask("pin", name, offered))
