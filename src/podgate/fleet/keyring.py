"""Which keys are offered to a pod, and in what order."""

import contextlib
import copy
import io
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from paramiko.agent import AgentSSH
from paramiko.auth_strategy import AuthSource, AuthStrategy, InMemoryPrivateKey

from podgate.errors import UsageError
from podgate.fleet.addresses import USUAL_KEYS, Address
from podgate.fleet.keys import PASSPHRASE, KeySource, PrivateKey, key_from_file
from podgate.fleet.once import once


class AgentAt(paramiko.Agent):
    """paramiko's own knows only SSH_AUTH_SOCK, and has no public way to name another socket."""

    def __init__(self, path: str) -> None:
        AgentSSH.__init__(self)
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(path)
        except OSError:
            connection.close()
            raise
        self._connect(connection)  # type: ignore[attr-defined]


class Keyring(AuthStrategy):
    """Offers the named keys, then ssh-agent's, and where none is named, the usual files in ~/.ssh."""

    def __init__(self, address: Address, source: KeySource, usual: KeySource = key_from_file) -> None:
        super().__init__(paramiko.SSHConfig())
        self._user, self._named, self._source = address.user, address.identity_files, source
        self._certificates, self._socket, self._usual = address.certificates, address.agent, usual
        self._agents: list[paramiko.Agent] = []
        self.last_offered: bytes | None = None  # After a sign-in, the key that was accepted.
        self.advice = "Check `user` and `identity_file`, and that the pod has the public key."

    def get_sources(self) -> Iterator[AuthSource]:
        yield from self._from(self._named, self._source)
        with contextlib.suppress(paramiko.SSHException, OSError):
            self._agents.append(paramiko.Agent() if self._socket is None else AgentAt(self._socket))
            for key in self._agents[-1].get_keys():
                yield from self._offers(key)
        if not self._named:
            usual = (Path.home() / ".ssh" / name for name in USUAL_KEYS)
            yield from self._from([str(path) for path in usual if path.exists()], self._usual)

    def has(self, public_key: bytes | None) -> bool:
        with contextlib.closing(self):
            return any(self.last_offered == public_key for _ in self.get_sources())

    def close(self) -> None:
        for agent in self._agents:
            agent.close()

    def _from(self, paths: Sequence[str], source: KeySource) -> Iterator[AuthSource]:
        """A key that cannot be used matters only if no other works, so it becomes the advice."""
        for path in paths:
            try:
                key = unlock(source(path))
            except UsageError as error:
                self.advice = str(error)
                continue
            if key:
                yield from self._offers(copy.copy(key))
            else:
                self.advice = (
                    f"{path} could not be opened. Add it to ssh-agent, or put its passphrase in {PASSPHRASE}."
                )

    def _offers(self, key: paramiko.PKey) -> Iterator[AuthSource]:
        """The key alone, and then with each certificate that is for it."""
        self.last_offered = key.asbytes()
        yield InMemoryPrivateKey(self._user, key)
        for certificate in self._certificates:
            if _certified(certificate) == key.get_base64():
                key.load_certificate(certificate)
                self.advice = (
                    "Check `user`, and the certificate's dates and principals: ssh-keygen -L -f FILE."
                )
                yield InMemoryPrivateKey(self._user, key)


def _certified(certificate: str) -> str | None:
    with contextlib.suppress(ValueError, UnsupportedAlgorithm):
        found = serialization.load_ssh_public_identity(certificate.encode())
        if isinstance(found, serialization.SSHCertificate):
            line = found.public_key().public_bytes(
                serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
            )
            return line.split()[1].decode()
    return None


@once
def unlock(key: PrivateKey) -> paramiko.PKey | None:
    for passphrase in dict.fromkeys((None, key.passphrase)):
        text = key.text
        # paramiko does not read PKCS #8.
        with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
            opened = serialization.load_pem_private_key(
                text.encode(), passphrase.encode() if passphrase else None
            )
            form = (
                serialization.Encoding.PEM,
                serialization.PrivateFormat.OpenSSH,
                serialization.NoEncryption(),
            )
            text = opened.private_bytes(*form).decode()
        for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
            with contextlib.suppress(paramiko.SSHException, ValueError, TypeError, IndexError):
                return kind.from_private_key(io.StringIO(text), passphrase)
    return None
