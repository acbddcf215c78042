"""The private keys with which podgate signs in to pods."""

import contextlib
import copy
import io
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from filelock import FileLock
from paramiko.agent import AgentSSH
from paramiko.auth_strategy import AuthSource, AuthStrategy, InMemoryPrivateKey

from podgate.agent import files
from podgate.errors import UsageError
from podgate.fleet.addresses import USUAL_KEYS, Address
from podgate.fleet.once import once
from podgate.workspace.folder import state_folder
from podgate.workspace.text import read_text

PASSPHRASE = "PODGATE_SSH_PASSPHRASE"


@dataclass(frozen=True)
class PrivateKey:
    text: str = field(repr=False)
    passphrase: str | None = field(default=None, repr=False)


# From an `identity_file` to its key: the file itself in a shell, a block in a flow.
KeySource = Callable[[str], PrivateKey]


def key_from_file(path: str) -> PrivateKey:
    text = read_text(Path(path), "SSH key")
    if "PRIVATE KEY" not in text:
        fix = "Name the private half of an OpenSSH or PEM key, not the .pub or .ppk file."
        raise UsageError("ssh.key", f"{path} is not a private key", fix)
    return PrivateKey(text, os.environ.get(PASSPHRASE) or None)


def write_key(path: Path) -> None:
    key, encoding = Ed25519PrivateKey.generate(), serialization.Encoding
    private = key.private_bytes(
        encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    files.write_atomically(f"{path}.pub", [public, b"\n"])
    files.write_atomically(str(path), [private], mode=0o600)


def provide_key(path: Path) -> None:
    """Pods that were rented with it know no other, so it is never replaced."""
    with FileLock(state_folder(path.parents[2]) / "key.lock"):
        if not path.exists():
            write_key(path)


def public_half(key: PrivateKey) -> str:
    opened = _unlock(key)
    assert opened
    return f"{opened.get_name()} {opened.get_base64()} podgate"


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

    def __init__(self, address: Address, source: KeySource) -> None:
        super().__init__(paramiko.SSHConfig())
        self._user, self._named, self._source = address.user, address.identity_files, source
        self._certificates, self._socket = address.certificates, address.agent
        self._agents: list[paramiko.Agent] = []
        self.advice = "Check `user` and `identity_file`, and that the pod has the public key."

    def get_sources(self) -> Iterator[AuthSource]:
        yield from self._from(self._named, self._source)
        with contextlib.suppress(paramiko.SSHException, OSError):
            self._agents.append(paramiko.Agent() if self._socket is None else AgentAt(self._socket))
            for key in self._agents[-1].get_keys():
                yield from self._offers(key)
        if not self._named:
            usual = (Path.home() / ".ssh" / name for name in USUAL_KEYS)
            yield from self._from([str(path) for path in usual if path.exists()], key_from_file)

    def close(self) -> None:
        for agent in self._agents:
            agent.close()

    def _from(self, paths: Sequence[str], source: KeySource) -> Iterator[AuthSource]:
        """A key that cannot be used matters only if no other works, so it becomes the advice."""
        for path in paths:
            try:
                key = _unlock(source(path))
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
def _unlock(key: PrivateKey) -> paramiko.PKey | None:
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
