"""Processes on the pod, told apart from later ones that reuse their number."""

from __future__ import annotations

import os
import time
from typing import NamedTuple, TypedDict


class Identity(TypedDict):
    pid: int
    born: str | None


class Standing(NamedTuple):
    parent: int
    terminal: int  # Its device number, or 0.
    age: float


def standing(pid: int) -> Standing | None:
    fields = _stat(pid)
    if not fields:
        return None
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return Standing(int(fields[1]), int(fields[4]), age)


def identify(pid: int) -> Identity:
    return Identity(pid=pid, born=_born(pid))


def alive(process: Identity) -> bool:
    return process["born"] is not None and _born(process["pid"]) == process["born"]


def descendants(pid: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for other in pids():
        fields = _stat(other)
        if fields:
            children.setdefault(int(fields[1]), []).append(other)
    found = list(children.get(pid, []))
    for child in found:
        found.extend(children.get(child, []))
    return found


def lives_apart(pid: int) -> bool:
    """Whether the process is still there, and is neither this one nor one that it has started."""
    fields = _stat(pid)
    present = bool(fields)
    while fields and pid != os.getpid():
        pid = int(fields[1])
        fields = _stat(pid)
    return present and pid != os.getpid()


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()] if os.path.isdir("/proc") else []


def _born(pid: int) -> str | None:
    if not os.path.exists("/proc/self/stat"):  # macOS, as a local pod: the number is all there is.
        try:
            os.kill(pid, 0)
        except OSError:
            return None
        return "running"
    fields = _stat(pid)
    if not fields or fields[0] in "ZX":
        return None
    with open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{boot.read().strip()}:{fields[19]}"


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat that follow the command's name, from the state on."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].decode().split()
    except OSError:
        return []
