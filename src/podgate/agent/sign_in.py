"""What sshd reads once, at a sign-in. A connection from before a change to it would show the pod as it was."""

from __future__ import annotations

import importlib
import os
from typing import Any

READ_ONCE = (
    *("~/.ssh/authorized_keys", "~/.ssh/authorized_keys2", "~/.pam_environment"),
    *("/etc/environment", "/etc/default/locale", "/etc/passwd", "/etc/group", "/etc/nologin"),
    *("/etc/security/pam_env.conf", "/etc/security/limits.conf"),
    *("/etc/ssh", "/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d", "/etc/ssh/ssh_host_ed25519_key"),
)


def stamped(module: str, function: str, arguments: dict[str, Any]) -> tuple[list[str], Any]:
    """The state of those files, and what the function returns."""
    stamps = [_stamp(os.path.expanduser(path)) for path in READ_ONCE]
    return stamps, getattr(importlib.import_module(module), function)(**arguments)


def _stamp(path: str) -> str:
    try:
        found = os.stat(path)
    except OSError:
        return ""
    return f"{found.st_ino} {found.st_size} {found.st_ctime_ns}"
