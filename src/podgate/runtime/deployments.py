"""Deploy the flows that prefect.yaml lists."""

import os
import subprocess
from pathlib import Path

from podgate.errors import PodgateError
from podgate.runtime.embedded import PREFECT
from podgate.workspace.documents import read_yaml
from podgate.workspace.folder import PACKAGED


def prefect_file(root: Path) -> Path:
    """The workspace's list of deployments, or the packaged one."""
    own = root / "prefect.yaml"
    return own if own.exists() else PACKAGED / "prefect.yaml"


def deploy_all(config: Path) -> None:
    listed = prefect_file(config.parent)
    read_yaml(listed, "list of deployments")  # Prefect's own word on a syntax error is less clear.
    done = subprocess.run(
        [*PREFECT, "--no-prompt", "deploy", "--all", "--prefect-file", str(listed)],
        cwd=config.parent,
        env={**os.environ, "PODGATE_CONFIG": str(config), "COLUMNS": "500"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        said = [line for line in (done.stdout + done.stderr).splitlines() if line.strip()]
        cause = next((line for line in reversed(said) if line != "An exception occurred."), "")
        fix = "Correct it, or delete it to use the one that comes with podgate."
        raise PodgateError("server.deploy", f"{listed} could not be deployed: {cause}", fix)
