"""Give a pod the tools that podgate itself needs there."""

import importlib.metadata
import sys
from collections.abc import Iterable
from pathlib import Path

from uv import find_uv_bin

from podgate.agent import files, tooling
from podgate.errors import PodError
from podgate.fleet.bundles import bundle
from podgate.fleet.link import Link


def provide_uv(link: Link) -> None:
    """A pod that has neither uv nor a working pip gets this machine's copy."""
    place = link.remote(tooling.provide_uv, 700)(link.site, importlib.metadata.version("uv"))
    if place is None:
        return
    if (platform := link.remote(tooling.platform)()) != tooling.platform():
        message = f"pip could not install uv, and this machine's uv does not run on {platform}"
        raise PodError("uv.missing", message, "Install uv on the pod.", link.pod.name)
    ours = Path(find_uv_bin())
    with ours.open("rb") as source:
        link.remote(files.put)(place, files.sha256_of(str(ours)), files.chunks_of(source), 0o755)


def uploader_command(link: Link, clients: Iterable[str]) -> list[str]:
    """The command that runs the uploader on a pod. A local pod has podgate's own environment for that."""
    python, wanted = (
        sys.executable,
        [f"{name}=={importlib.metadata.version(name)}" for name in sorted(clients)],
    )
    if link.pod.address:
        if not link.remote(tooling.has_uploader)(wanted):
            provide_uv(link)
            link.remote(tooling.provide_uploader, 3000)(link.site, wanted)
        python = f"{link.remote(tooling.uploader_folder)(wanted)}/bin/python"
    uploader = bundle("uploader", main="podgate.uploader.main")
    path = f"{link.remote(tooling.cache)()}/uploader-{uploader.sha256[:16]}.zip"
    link.ensure(path, uploader.sha256, lambda: [uploader.content])
    return [python, "-I", "-X", "utf8", path]
