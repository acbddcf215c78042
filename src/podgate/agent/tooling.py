"""Tools that podgate installs on a pod for its own use, and room for its own files."""

from __future__ import annotations

import os
import sys

from podgate.agent import commands, disk, indexes, locks, uv
from podgate.agent.environment import job_environment
from podgate.agent.site import Site, own_path

SCRATCH_BYTES = 200 << 20


def cache(*parts: str) -> str:
    """On the pod's own disk, which is seldom the volume that is full."""
    return os.path.join(os.path.expanduser("~/.cache/podgate"), *parts)


def scratch(site: Site) -> str:
    """Where archive jobs keep their records: in the workspace, unless it is full or absent."""
    roomy = os.path.isdir(site["workspace"]) and disk.measure(site["workspace"])["free_bytes"] > SCRATCH_BYTES
    return own_path(site) if roomy and disk.try_write(site) is None else cache()


def provide_uv(site: Site, version: str) -> str | None:
    """See that the pod has a recent uv, by pip if need be. Failing that, returns where a copy should go."""
    env = _own_environment(site)
    program = uv.find(env)
    if program and uv.is_recent(program, env):
        return None
    target = os.path.dirname(os.path.dirname(uv.own_uv()))
    flags = ["--quiet", "--retries=0", "--only-binary=:all:", "--upgrade", "--target", target]
    pip = [sys.executable, "-m", "pip", "install", *flags, f"uv=={version}"]
    return None if commands.run(pip, env, 600).status == 0 else uv.own_uv()


def platform() -> str:
    return f"{sys.platform} {os.uname().machine}"


def uploader_folder(wanted: list[str]) -> str:
    return cache("uploader-" + "-".join(one.partition("==")[2] for one in wanted))


def has_uploader(wanted: list[str]) -> bool:
    return all(os.path.exists(f"{uploader_folder(wanted)}/{name}") for name in ("ready", "bin/python"))


def provide_uploader(site: Site, wanted: list[str]) -> None:
    """A venv with these clients, and nothing of the lab's."""
    locks.take("uploader:" + cache(), wait=True)  # Held until this call ends.
    if has_uploader(wanted):
        return
    folder, tool = uploader_folder(wanted), uv.Uv(site, indexes.for_uv(_own_environment(site)), 900)
    own = os.path.realpath(sys.executable) if sys.version_info >= (3, 10) else ">=3.10"
    tool("/", "venv", "--clear", "--no-project", "--python", own, folder)
    tool("/", "pip", "install", "--python", os.path.join(folder, "bin", "python"), *wanted)
    open(os.path.join(folder, "ready"), "w").close()


def _own_environment(site: Site) -> dict[str, str]:
    """Images put these caches on the volume, and the command that frees a full one must not need room there."""
    return {**job_environment(site), "UV_CACHE_DIR": cache("uv-cache"), "PIP_CACHE_DIR": cache("pip-cache")}
