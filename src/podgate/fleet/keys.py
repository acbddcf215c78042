"""The private keys with which podgate signs in to pods."""

import contextlib
import io
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import paramiko

from podgate.errors import UsageError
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


def unlock(key: PrivateKey) -> paramiko.PKey | None:
    """None for a key that the passphrase, if any, does not open. ssh-agent may still hold it."""
    for passphrase in dict.fromkeys((None, key.passphrase)):
        for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
            with contextlib.suppress(paramiko.SSHException, ValueError, TypeError, IndexError):
                return kind.from_private_key(io.StringIO(key.text), passphrase)
    return None
