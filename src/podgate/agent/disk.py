"""The pod's workspace as a volume: its room, its kind and its identity."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Mapping, TypedDict

from podgate.agent import files
from podgate.agent.serve import describe
from podgate.agent.site import Site, own_path


class Disk(TypedDict):
    path: str
    exists: bool
    free_bytes: int
    fuse: bool  # Such a volume reports the whole cluster's room, and hides the quota.


def measure(path: str) -> Disk:
    real = os.path.realpath(files.nearest_existing(path))
    usage, kinds = os.statvfs(real), mounts()
    mount = max((point for point in kinds if files.within(real, point)), key=len, default="")
    fuse = kinds.get(mount, "").partition(".")[0] == "fuse"
    return Disk(path=path, exists=os.path.isdir(path), free_bytes=usage.f_bavail * usage.f_frsize, fuse=fuse)


def mounts(table: str = "/proc/self/mounts") -> dict[str, str]:
    """The kind of file system at each mount point."""
    rows = (line.split(" ") for line in (files.read_text(table) or "").split("\n") if line)
    return {re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), row[1]): row[2] for row in rows}


def try_write(site: Site) -> str | None:
    """Why 4 MiB could not be written to the workspace, synced and read back; None if they could."""
    content = os.urandom(4 << 20)
    import tempfile  # Slow to import, and most calls only measure.

    try:
        os.makedirs(own_path(site), exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=own_path(site)) as file:
            file.write(content)
            file.flush()
            files.sync(file.fileno())
            file.seek(0)
            return None if file.read() == content else "the bytes came back changed"
    except OSError as error:
        return describe(error)


def make_workspace(site: Site) -> str | None:
    """Why it could not be made; None once it is there."""
    try:
        os.makedirs(site["workspace"], exist_ok=True)
    except OSError as error:
        return describe(error)
    return None


def cache_off_volume(site: Site, env: Mapping[str, str]) -> str | None:
    """The Hugging Face cache, if it is on another volume than the workspace."""
    usual = os.path.join(env.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    cache = os.path.abspath(os.path.expanduser(env.get("HF_HOME") or usual))
    devices = {os.stat(files.nearest_existing(path)).st_dev for path in (cache, site["workspace"])}
    return cache if len(devices) > 1 else None


def volume(site: Site) -> str | None:
    """The name in the workspace's marker file. Pods that share the volume see the same one."""
    marker = own_path(site, "volume")
    if not os.path.exists(marker) and os.path.isdir(site["workspace"]):
        with contextlib.suppress(OSError):
            os.makedirs(own_path(site), exist_ok=True)
            # Appending, so that two pods that race to mark the volume both read the first line.
            with open(marker, "a") as file:
                file.write(f"{os.urandom(16).hex()}\n")
    return (files.read_text(marker) or "").partition("\n")[0] or None


def leave_token(site: Site, token: str, leave: bool) -> bool:
    """Put or remove an empty file, by which a shared volume is told from a copy of one."""
    try:
        if leave:
            os.close(os.open(own_path(site, token), os.O_CREAT | os.O_WRONLY))
        else:
            os.unlink(own_path(site, token))
    except OSError:
        return False
    return True


def sees_token(site: Site, token: str) -> bool:
    return os.path.exists(own_path(site, token))
