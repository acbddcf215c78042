"""An agent that stays for a short while, since starting one takes longer than a look at the pod.

It keeps its code, and no answers.
"""

from __future__ import annotations

import importlib
import json
import os
import select
import sys
import threading
import time
from typing import Any, Iterator

# Well within presence.SHORT_SECONDS, after which the idle check takes an agent for a transfer.
STAY_SECONDS = 40
# sshd reads these once. A connection from before a change to them would show the pod as it was.
READ_AT_SIGN_IN = (
    *("~/.ssh/authorized_keys", "~/.ssh/authorized_keys2", "~/.pam_environment"),
    *("/etc/environment", "/etc/default/locale", "/etc/passwd", "/etc/group", "/etc/nologin"),
    *("/etc/security/pam_env.conf", "/etc/security/limits.conf"),
    *("/etc/ssh", "/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d", "/etc/ssh/ssh_host_ed25519_key"),
)


def answer(call: dict[str, Any]) -> Iterator[bytes]:
    """For this call, and each that follows as a line of JSON: the state of those files, and the result."""
    end = time.monotonic() + STAY_SECONDS
    while True:
        stamps = [_stamp(os.path.expanduser(path)) for path in (*READ_AT_SIGN_IN, sys.executable)]
        result = getattr(importlib.import_module(call["module"]), call["function"])(**call["arguments"])
        yield json.dumps([stamps, result], separators=(",", ":")).encode()
        is_stuck, left = threading.active_count() > 1, end - time.monotonic()
        if is_stuck or left <= 0 or not select.select([sys.stdin], [], [], left)[0]:
            return
        if not (line := sys.stdin.buffer.readline()):
            return
        call = json.loads(line)


def _stamp(path: str) -> str:
    try:
        found = os.stat(path)
    except OSError:
        return ""
    return f"{found.st_ino} {found.st_size} {found.st_ctime_ns}"
