"""The environment that a job gets. The checks look at the same one."""

from __future__ import annotations

import os

from podgate.agent.site import Site

# Either would put another installation's packages ahead of the canonical venv's.
FOREIGN = ("PYTHONPATH", "PYTHONHOME")


def interpreter(venv: str) -> str:
    python = os.path.join(venv, "bin", "python")
    return python + "3" if not os.path.lexists(python) and os.path.exists(python + "3") else python


def job_environment(site: Site) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in FOREIGN}
    env["PATH"] = os.pathsep.join([os.path.join(site["venv"], "bin"), env.get("PATH", os.defpath)])
    env.update(VIRTUAL_ENV=site["venv"], PYTHONUNBUFFERED="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
    return env
