"""The manifest: all that a run was made of. It follows from the operation, so it never changes."""

import datetime
import subprocess
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from podgate.fleet.inventory import Pod
from podgate.ledger.gates import Operation
from podgate.runs.probe import data_path


class DataFile(BaseModel):
    sha256: str
    rows: int


class Inputs(BaseModel):
    """What an approval to train is an approval of."""

    recipe: dict[str, Any]
    recipe_sha256: str
    data: dict[str, DataFile]
    base_model: dict[str, str | None]
    pod: str
    workspace: str
    python: dict[str, str]
    libraries: dict[str, str]
    bundle: str
    gpus: int
    device: Literal["cuda", "cpu"]
    dtype: Literal["bfloat16", "float32"]
    allowed: list[str]


def run_folder(pod: Pod, run_id: str) -> str:
    return pod.own("runs", run_id)


def manifest_of(operation: Operation, pod: Pod) -> dict[str, Any]:
    inputs, decision = Inputs(**operation.plan.inputs), operation.decision
    data = {
        name: {**file.model_dump(), **({} if name == "eval" else {"path": data_path(pod, file.sha256)})}
        for name, file in inputs.data.items()
    }
    return {
        "format": 1,
        "run": operation.run_id,
        "track": inputs.recipe["name"],
        **inputs.model_dump(),
        "data": data,
        **operation.plan.context,
        "findings": [finding.as_json() for finding in operation.plan.findings],
        "approval": {
            "gate": operation.gate_id,
            "digest": operation.plan.digest,
            "by": decision.by,
            "note": decision.note,
            "at": datetime.datetime.fromtimestamp(decision.decided_at, datetime.UTC).isoformat(
                timespec="seconds"
            ),
        },
    }


def git_state(folder: Path) -> dict[str, Any] | None:
    """The commit of the checkout that holds the recipe, if there is one."""

    def git(*arguments: str) -> str:
        argv = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        return subprocess.run(argv, capture_output=True, text=True, check=True, timeout=20).stdout.strip()

    try:
        return {"sha": git("rev-parse", "HEAD"), "dirty": bool(git("status", "--porcelain", "-uno"))}
    except (OSError, subprocess.SubprocessError):
        return None
