"""The environment that a job gets. The checks look at the same one."""

from __future__ import annotations

import contextlib
import os

from podgate.agent import dotenv, files, indexes
from podgate.agent.site import Site

# Either would put another installation's packages ahead of the canonical venv's.
FOREIGN = ("PYTHONPATH", "PYTHONHOME")
# A provider's cluster sets these for its own launcher. A job that saw them would wait for peers that never come.
CLUSTER = ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "RANK", "LOCAL_RANK", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")
# RunPod keeps a pod's variables in a file, and Vast only in its first process. SSH passes on neither.
PROVIDER_FILE = "/etc/rp_environment"
FIRST_PROCESS = "/proc/1/environ"


def interpreter(venv: str) -> str:
    python = os.path.join(venv, "bin", "python")
    return python + "3" if not os.path.lexists(python) and os.path.exists(python + "3") else python


def env_file(site: Site) -> str:
    return os.path.join(site["project"] or site["workspace"], ".env")


def job_environment(site: Site) -> dict[str, str]:
    """The provider's variables, then the login's, then the canonical venv, then the project's .env."""
    inherited = {**_provider_variables(site), **os.environ}
    dropped = {*FOREIGN, *CLUSTER, *(name for name in inherited if name.startswith("PET_"))}
    env = {name: value for name, value in inherited.items() if name not in dropped}
    env["PATH"] = os.pathsep.join([os.path.join(site["venv"], "bin"), env.get("PATH", os.defpath)])
    env.update(VIRTUAL_ENV=site["venv"], PYTHONUNBUFFERED="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
    with contextlib.suppress(IsADirectoryError):  # Some people name a venv .env.
        env.update(dotenv.parse(files.read_text(env_file(site)) or "", env))
    return env


def _provider_variables(site: Site) -> dict[str, str]:
    found = {}
    with contextlib.suppress(OSError):
        pairs = (entry.partition("=") for entry in (files.read_text(FIRST_PROCESS) or "").split("\0"))
        wanted = {"HF_HOME", "HF_TOKEN", "HF_ENDPOINT", *indexes.VARIABLES, *site["policy"]["require_env"]}
        found.update({name: value for name, _, value in pairs if name in wanted})
    with contextlib.suppress(OSError):
        found.update(dotenv.parse(files.read_text(PROVIDER_FILE) or "", os.environ))
    return found
