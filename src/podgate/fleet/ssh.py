"""One Fabric connection to a pod, with its host key pinned by the pod's name."""

import contextlib
import logging
import shlex
import socket
import threading
import time
from collections.abc import Callable

import fabric
import paramiko

from podgate.errors import PodLost
from podgate.fleet.channels import Channel
from podgate.fleet.deadline import deadline
from podgate.fleet.inventory import Address
from podgate.fleet.keys import PASSPHRASE, KeySource, unlock

CONNECT_SECONDS = 15
ATTEMPTS = 4
# Given a name and the key that a host offers, gives the key pinned under that name, pinning on first use.
Pin = Callable[[str, str], str]

# paramiko logs a traceback for each failure that it also raises.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


class SshRoute:
    def __init__(self, name: str, address: Address, keys: KeySource, pin: Pin) -> None:
        self._name, self._address, self._keys, self._pin = name, address, keys, pin
        self._connection: fabric.Connection | None = None
        self._lock = threading.Lock()

    def connection(self) -> fabric.Connection:
        with self._lock:
            if self._connection is None or not self._connection.is_connected:
                self._connection = self._connect()
            return self._connection

    def open(self, arguments: list[str]) -> Channel:
        connection = self.connection()
        try:
            with deadline(CONNECT_SECONDS, lambda: _cut(connection)):
                session = connection.create_session()
                session.exec_command(shlex.join(["python3", *arguments]))
        except (paramiko.SSHException, OSError, EOFError) as error:
            _cut(connection)
            raise self._unreachable(error) from None
        return SshChannel(session, connection)

    def close(self) -> None:
        if self._connection is not None:
            _cut(self._connection)

    def _connect(self) -> fabric.Connection:
        for attempt in range(1, ATTEMPTS + 1):
            began = time.monotonic()
            try:
                return self._sign_in()
            except (paramiko.SSHException, OSError, EOFError, UnicodeError) as error:
                # A busy sshd drops newcomers at once (MaxStartups). A silent one is not worth a second wait.
                dropped = "protocol banner" in str(error) or isinstance(
                    error, ConnectionResetError | EOFError
                )
                if attempt == ATTEMPTS or not dropped or time.monotonic() - began > 3:
                    raise self._unreachable(error) from None
                time.sleep(0.2 * attempt)
        raise AssertionError

    def _sign_in(self) -> fabric.Connection:
        address = self._address
        keys = [unlock(self._keys(path)) for path in address.identity_files]
        sock = socket.create_connection((address.host, address.port), CONNECT_SECONDS)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        options = {
            "sock": sock,
            "pkey": next(filter(None, keys), None),
            "look_for_keys": not keys,
            "banner_timeout": CONNECT_SECONDS,
            "auth_timeout": CONNECT_SECONDS,
        }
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
        connection.client.set_missing_host_key_policy(PinnedKey(self._name, self._pin))
        try:
            connection.open()
        except BaseException as error:
            connection.client.close()
            sock.close()
            if isinstance(error, paramiko.AuthenticationException) or "No authentication" in str(error):
                raise self._not_let_in(locked=None in keys) from None
            raise
        connection.transport.set_keepalive(30)
        return connection

    def _unreachable(self, error: BaseException) -> PodLost:
        reason = getattr(error, "strerror", None) or str(error) or "the connection was closed"
        fix = "Check that the pod is running, and its host and port: providers change them at a restart."
        return PodLost("pod.unreachable", f"Cannot reach {self._address}: {reason}", fix, self._name)

    def _not_let_in(self, locked: bool) -> PodLost:
        fix = "Check `user` and `identity_file`, and that the pod has the public key."
        if locked:
            fix = f"The key could not be opened. Add it to ssh-agent, or set {PASSPHRASE}."
        return PodLost("pod.unreachable", f"{self._address} accepted none of the SSH keys", fix, self._name)


class PinnedKey(paramiko.MissingHostKeyPolicy):
    """No known_hosts file is loaded, so every host key comes here, before any sign-in."""

    def __init__(self, name: str, pin: Pin) -> None:
        self._name, self._pin = name, pin

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        offered = f"{key.get_name()} {key.fingerprint}"
        pinned = self._pin(self._name, offered)
        if pinned != offered:
            message = f"The host key is now {offered}; the pinned one is {pinned}"
            fix = f"If the pod was restarted or replaced, run `podgate pods trust {self._name}`."
            raise PodLost("pod.host_key", message, fix, self._name)


class SshChannel:
    def __init__(self, session: paramiko.Channel, connection: fabric.Connection) -> None:
        self._session, self._connection = session, connection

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
        _cut(self._connection)

    def close(self) -> None:
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException):
            self._session.close()


def _cut(connection: fabric.Connection) -> None:
    """End the connection from below: a polite close can block on a frozen sshd."""
    transport = connection.transport
    with contextlib.suppress(OSError):
        transport.sock.shutdown(socket.SHUT_RDWR)
    transport.close()
