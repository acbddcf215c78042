"""Programs from conda-forge, on a machine that need not have conda."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from typing import Mapping

from podgate.agent import commands, files, indexes, uv
from podgate.agent.environment import job_environment
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site
from podgate.agent.work import Meter

CHANNEL, MICROMAMBA, RATTLER = "conda-forge", "micromamba==2.9.0", "py-rattler==0.30.0"
# rattler checks each package against the channel's hash.
WITH_RATTLER = """
import asyncio, sys, rattler
channel, spec, prefix = sys.argv[1:]
async def main():
    client = rattler.Client.from_config(rattler.Config.from_toml('tls-root-certs = "system"'))
    gateway = rattler.Gateway(cache_dir=prefix + "/index", client=client)
    found = await rattler.solve([channel], [spec], gateway, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(found, prefix, prefix + "/packages", show_progress=False, client=client)
asyncio.run(main())
"""
SECONDS = 1800


def install(site: Site, spec: str, folder: str, scratch: str) -> None:
    env = job_environment(site)
    micromamba = commands.find("micromamba", env.get("PATH")) or _micromamba(site, env, scratch)
    Meter(f"installing {spec.partition('=')[0]}")
    # With its root in the scratch folder, it leaves no second copy of the packages.
    places = ["--root-prefix", f"{scratch}/root", "--prefix", folder, "--override-channels", "-c", CHANNEL]
    # Not by commands.run: in the job's own process group, it ends with the job.
    argv = [micromamba, "create", "--yes", "--quiet", *places, spec]
    said = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if said.returncode:
        complaint = " ".join((said.stderr or said.stdout).split())[-400:]
        raise AgentError(f"micromamba: {commands.without_passwords(complaint)}")


def _micromamba(site: Site, env: Mapping[str, str], scratch: str) -> str:
    """PyPI has no micromamba by its makers, but it has rattler, which can fetch conda-forge's."""
    Meter("fetching micromamba")
    python = os.path.realpath(sys.executable) if sys.version_info >= (3, 10) else ">=3.10"
    tool, venv = uv.Uv(site, indexes.for_uv(env), SECONDS), f"{scratch}/rattler"
    tool("/", "venv", "--no-project", "--python", python, venv)
    tool("/", "pip", "install", "--python", f"{venv}/bin/python", "--only-binary=:all:", RATTLER)
    argv = [f"{venv}/bin/python", "-I", "-c", WITH_RATTLER, _channel(env), MICROMAMBA, f"{scratch}/mamba"]
    if (said := commands.run(argv, env, SECONDS)).status:
        raise AgentError(f"micromamba could not be fetched: {commands.without_passwords(said.complaint)}")
    return f"{scratch}/mamba/bin/micromamba"


def _channel(env: Mapping[str, str]) -> str:
    """rattler does not read conda's settings, and those are where a mirror is named."""
    paths = [env.get("CONDARC"), os.path.expanduser("~/.condarc"), "/etc/conda/.condarc"]
    settings = "\n".join(files.read_text(path) or "" for path in paths if path)
    named = re.findall(rf"""^(?:channel_alias|\s+{CHANNEL}):[ \t]*["']?(\w+://[^\s"']+)""", settings, re.M)
    alias = env.get("CONDA_CHANNEL_ALIAS") or env.get("MAMBA_CHANNEL_ALIAS") or next(iter(named), "")
    return f"{alias.rstrip('/')}/{CHANNEL}" if alias else CHANNEL
