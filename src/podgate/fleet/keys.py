"""The private keys with which podgate signs in to pods. Most commands use none, so SSH's libraries load late."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from podgate.agent import files
from podgate.errors import UsageError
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
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, encoding = Ed25519PrivateKey.generate(), serialization.Encoding
    private = key.private_bytes(
        encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    files.write_atomically(f"{path}.pub", [public, b"\n"])
    files.write_atomically(str(path), [private], mode=0o600)


def provide_key(path: Path) -> None:
    """Pods that were rented with it know no other, so it is never replaced."""
    from filelock import FileLock

    with FileLock(state_folder(path.parents[2]) / "key.lock"):
        if not path.exists():
            write_key(path)


def public_half(key: PrivateKey) -> str:
    from podgate.fleet.keyring import unlock

    opened = unlock(key)
    assert opened
    return f"{opened.get_name()} {opened.get_base64()} podgate"
