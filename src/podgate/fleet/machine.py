"""Which machine this is, since a local pod can be used on only one."""

import hashlib
import os
import secrets
import socket
from pathlib import Path

from podgate.errors import tolerated

MACHINE = "PODGATE_MACHINE"
SYSTEM_ID = Path("/etc/machine-id")


def this_machine() -> str:
    """It is stored when it is first asked for, since a laptop's host name follows the network."""
    if named := os.environ.get(MACHINE):
        return named
    # Machines that share a home folder have a file each.
    file = Path(
        os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "podgate", f"machine-{_stamp()}"
    )
    with tolerated("store this machine's name", OSError):
        if not (file.exists() and file.read_text()):
            from filelock import FileLock  # It imports asyncio.

            with FileLock(file.with_suffix(".lock")), file.open("a") as stored:
                own = _stamp() if SYSTEM_ID.exists() else secrets.token_hex(4)
                stored.write("" if stored.tell() else f"{socket.gethostname()}-{own}")
        return file.read_text()
    return _by_host_name()


def is_here(machine: str | None) -> bool:
    """podgate.yaml names a machine by its PODGATE_MACHINE, or if it has none, by its host name."""
    if named := os.environ.get(MACHINE):
        return machine == named
    return machine in (this_machine(), socket.gethostname(), _by_host_name())


def _by_host_name() -> str:
    """As podgate 0.1.0 named a machine, in the blocks that it saved."""
    return f"{socket.gethostname()}-{_stamp()}"


def _stamp() -> str:
    return hashlib.sha256(SYSTEM_ID.read_bytes() if SYSTEM_ID.exists() else b"").hexdigest()[:8]
