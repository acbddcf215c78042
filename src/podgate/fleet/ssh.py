"""One Fabric connection to a pod, with its host key pinned by the pod's name."""

import contextlib
import logging
import random
import shlex
import socket
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import fabric
import paramiko

from podgate.errors import PodLost
from podgate.fleet.addresses import Address, Target, resolve
from podgate.fleet.deadline import deadline
from podgate.fleet.keyring import Keyring
from podgate.fleet.keys import KeySource, key_from_file

if TYPE_CHECKING:  # The keeper has no ledger.
    from podgate.ledger.host_keys import HostKeys

CONNECT_SECONDS = 15
ATTEMPTS = 4
# Given a name and the key that a host offers, gives the key pinned under that name, pinning on first use.
Pin = Callable[[str, str], str]

# paramiko logs a traceback for each failure that it also raises.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


class SshRoute:
    def __init__(
        self, name: str, target: Target, keys: KeySource, pin: Pin, usual_keys: KeySource = key_from_file
    ) -> None:
        self._name, self._target, self._pin = name, target, pin
        self._keys, self._usual_keys = keys, usual_keys
        self.signed_in_with: bytes | None = None
        self._connections: list[fabric.Connection] = []  # The jump hosts', then the pod's.
        self._spares: set[SshRoute] = set()
        self._lock = threading.Lock()

    @property
    def is_open(self) -> bool:
        return any(connection.is_connected for connection in self._connections[-1:])

    def connection(self) -> fabric.Connection:
        with self._lock:
            if not self.is_open:
                self._hang_up()
                *jumps, pod = resolve(self._target)
                try:
                    for jump in jumps:
                        self._connections.append(self._connect(jump, f"jump host {jump.host}:{jump.port}"))
                    self._connections.append(self._connect(pod, self._name))
                except BaseException:
                    self._hang_up()
                    raise
            return self._connections[-1]

    def open(self, arguments: list[str]) -> "SshChannel":
        """For calls side by side. One that sshd has no session for gets a spare connection, to itself.

        Counting our own sessions is not enough: sshd counts a closed one until its process has ended.
        """
        command, shared = shlex.join(["python3", *arguments]), self.connection()
        if session := self._start(shared, command, CONNECT_SECONDS):
            return SshChannel(session, lambda: self._drop(shared))
        spare = SshRoute(self._name, self._target, self._keys, self._pin, self._usual_keys)
        self._spares.add(spare)

        def end() -> None:
            spare.close()
            self._spares.discard(spare)

        try:
            return spare.run(command, closed=end)
        except BaseException:
            end()
            raise

    def run(
        self, command: str, seconds: float | None = None, closed: Callable[[], None] | None = None
    ) -> "SshChannel":
        """For one who has the connection alone. `closed` is called when the channel has been."""
        connection = self.connection()
        if session := self._start(connection, command, seconds or CONNECT_SECONDS):
            return SshChannel(session, lambda: self._drop(connection), closed)
        self._drop(connection)
        message = f"{self._target} accepted the key, but runs no command"
        fix = "Check that the pod allows a shell, and that MaxSessions in its sshd_config is not 0."
        raise PodLost("pod.unreachable", message, fix, self._name)

    def _start(self, connection: fabric.Connection, command: str, seconds: float) -> paramiko.Channel | None:
        """None if sshd refuses, which leaves the connection and its other sessions as they are."""
        try:
            with deadline(seconds, lambda: self._drop(connection)):
                session: paramiko.Channel = connection.transport.open_session()
                session.exec_command(command)
        except (paramiko.SSHException, OSError, EOFError) as error:
            if isinstance(error, paramiko.SSHException) and connection.is_connected:
                return None
            self._drop(connection)
            raise self._unreachable(str(self._target), error) from None
        return session

    def rest(self) -> None:
        """For one that will mostly lie idle: paramiko's thread would wake ten times a second."""
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.transport.sock.settimeout(5)

    def close(self) -> None:
        self._hang_up()
        for spare in list(self._spares):
            spare.close()

    def _drop(self, connection: fabric.Connection) -> None:
        """Unless another call has already made a new one in its place."""
        if any(own is connection for own in self._connections):
            self._hang_up()

    def _hang_up(self) -> None:
        connections, self._connections = self._connections, []
        for connection in connections:
            _cut(connection)

    def _connect(self, address: Address, name: str) -> fabric.Connection:
        for attempt in range(1, ATTEMPTS + 1):
            began = time.monotonic()
            try:
                return self._sign_in(address, name)
            except (paramiko.SSHException, OSError, EOFError, UnicodeError) as error:
                # A busy sshd drops newcomers at once (MaxStartups). A silent one is not worth a second wait.
                dropped = "protocol banner" in str(error) or isinstance(
                    error, ConnectionResetError | EOFError
                )
                if attempt == ATTEMPTS or not dropped or time.monotonic() - began > 3:
                    raise self._unreachable(str(address), error) from None
                time.sleep(random.uniform(0.1, 0.3) * attempt)
        raise AssertionError

    def _sign_in(self, address: Address, name: str) -> fabric.Connection:
        sock, keyring = self._socket(address), Keyring(address, self._keys, self._usual_keys)
        options = {"sock": sock, "auth_strategy": keyring, "banner_timeout": CONNECT_SECONDS}
        # Fabric's own reading of ssh_config is left out: it ignores Include and trips over valid lines.
        config = fabric.Config(lazy=True, ssh_config=paramiko.SSHConfig())
        connection = fabric.Connection(
            address.host,
            address.user,
            address.port,
            config,
            connect_timeout=CONNECT_SECONDS,
            connect_kwargs=options,
        )
        connection.client.set_missing_host_key_policy(PinnedKey(name, self._name, self._pin))
        try:
            with deadline(4 * CONNECT_SECONDS, connection.client.close):
                connection.open()
        except BaseException as error:
            connection.client.close()
            sock.close()
            if isinstance(error, paramiko.AuthenticationException):
                message = f"{address} accepted none of the SSH keys"
                raise PodLost("pod.unreachable", message, keyring.advice, self._name) from None
            raise
        finally:
            keyring.close()
        self.signed_in_with = keyring.last_offered
        connection.transport.set_keepalive(30)
        return connection

    def _socket(self, address: Address) -> Any:
        place = (address.host, address.port)
        if self._connections:
            gateway = self._connections[-1].transport
            return gateway.open_channel("direct-tcpip", place, ("", 0), timeout=CONNECT_SECONDS)
        if address.proxy_command:
            return paramiko.ProxyCommand(shlex.join(["sh", "-c", f"exec {address.proxy_command}"]))
        sock = socket.create_connection(place, CONNECT_SECONDS)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock

    def _unreachable(self, place: str, error: BaseException) -> PodLost:
        reason = getattr(error, "strerror", None) or str(error) or "the connection was closed"
        if reason == "No existing session":  # paramiko's words for a server that has said nothing in time.
            reason = "its SSH server does not answer"
        fix = "Check that the pod is running, and its host and port: providers change them at a restart."
        return PodLost("pod.unreachable", f"Cannot reach {place}: {reason}", fix, self._name)


def trust(name: str, target: Target, keys: "HostKeys") -> dict[str, tuple[str | None, str]]:
    """Pin the keys that a pod and its jump hosts offer now. Returns the old and the new key of each."""
    pinned: dict[str, tuple[str | None, str]] = {}

    def replace(host: str, offered: str) -> str:
        pinned[host] = (keys.pinned(host), offered)
        return keys.replace(host, offered)

    with contextlib.closing(SshRoute(name, target, key_from_file, replace)) as route:
        route.connection()
    return pinned


class PinnedKey(paramiko.MissingHostKeyPolicy):
    """No known_hosts file is loaded, so every host key comes here, before any sign-in."""

    def __init__(self, name: str, pod: str, pin: Pin) -> None:
        self._name, self._pod, self._pin = name, pod, pin

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        offered = f"{key.get_name()} {key.fingerprint}"
        pinned = self._pin(self._name, offered)
        if pinned != offered:
            message = f"The host key of {self._name} is now {offered}; the pinned one is {pinned}"
            fix = f"If the pod was restarted or replaced, run `podgate pods trust {self._pod}`."
            raise PodLost("pod.host_key", message, fix, self._pod)


class SshChannel:
    def __init__(
        self, session: paramiko.Channel, cut: Callable[[], None], closed: Callable[[], None] | None = None
    ) -> None:
        self._session, self._cut, self._closed = session, cut, closed

    def send(self, data: bytes) -> None:
        view = memoryview(data)
        for start in range(0, len(data), 32_000):  # paramiko copies all that is left after each packet.
            self._session.sendall(bytes(view[start : start + 32_000]))

    def receive(self) -> bytes:
        return self._session.recv(1 << 20)

    def complaint(self) -> str:
        ready = self._session.recv_stderr_ready()
        return self._session.recv_stderr(1 << 16).decode(errors="replace") if ready else ""

    def abort(self) -> None:
        self._cut()

    def close(self) -> None:
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException):
            self._session.close()
        if self._closed:
            self._closed()


def _cut(connection: fabric.Connection) -> None:
    """End the connection from below: a polite close can block on a frozen sshd."""
    transport = connection.transport
    with contextlib.suppress(OSError, EOFError):
        if isinstance(transport.sock, socket.socket):
            transport.sock.shutdown(socket.SHUT_RDWR)
    with contextlib.suppress(OSError, EOFError):
        transport.close()
