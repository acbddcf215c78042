"""What an approval to train covers, and the manifest that each stage gets from it."""

import datetime
import hashlib
import math
import subprocess
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from podgate.ledger.attempts import Attempt
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.gates import Operation
from podgate.ledger.plan import differences
from podgate.recipes.recipe import Recipe, added
from podgate.training.templates import Chat
from podgate.workspace.config import Archive

# These change neither what a probe answers nor how much memory and time a step takes.
NOT_OF_THE_SHAPE: Any = {
    "seed": True,
    "job_name": True,
    "train": {"learning_rate", "epochs", "max_steps", "warmup_steps", "weight_decay", "lr_scheduler"},
}


class DataFile(BaseModel):
    sha256: str
    rows: int


class StagePlan(BaseModel):
    """One stage of one cell. A plain recipe has a single one, with no names."""

    cell: str
    stage: str
    condition: str
    values: dict[str, str]
    recipe: Recipe
    data: dict[str, DataFile]
    dataset: str | None
    base_model: dict[str, str | None] | None
    reward_model: dict[str, str | None] | None = None
    chat: Chat | None = added(None)
    start: str | None  # The registered model that a cell's first stage starts from.
    fingerprint: str  # Of all that decides the result, the earlier stages included.
    sealed: str | None = None  # An earlier run's result, for which this stage is skipped.
    resume_from: str | None = None  # A checkpoint of an earlier run.

    @property
    def can_rehearse(self) -> bool:
        pinned = self.base_model and (self.base_model["revision"] or self.base_model["digest"])
        return bool(pinned) and not (self.recipe.command or self.sealed)

    @property
    def steps(self) -> int:
        train = self.recipe.train
        return train.max_steps or math.ceil(train.epochs * self.steps_a_pass)

    @property
    def steps_a_pass(self) -> int:
        return math.ceil(self.data["train"].rows / self.recipe.train.batch_size)


class Setup(BaseModel):
    """What a pod offers a run."""

    pod: str
    workspace: str
    gpus: list[str]  # Their names.
    price_per_hour: float | None
    venvs: dict[str, dict[str, Any]]  # For "trainer" and "command": `python` and `libraries`.
    bf16: bool = False
    optimizers: list[str] = []
    scripts: dict[str, dict[str, Any]] = {}
    peers: list["Setup"] = []  # The other pods of a run on several.

    def peers_for(self, recipe: Recipe) -> list["Setup"]:
        return self.peers[: recipe.resources.nodes - 1]

    def gpus_for(self, recipe: Recipe) -> int:
        """What the recipe asks for. If it does not say: one GPU where the pod has any."""
        return min(1, len(self.gpus)) if recipe.resources.gpus is None else recipe.resources.gpus

    def rate_for(self, recipe: Recipe) -> float | None:
        """The price of an hour, for the run's share of the pod's GPUs."""
        share = self.gpus_for(recipe) / len(self.gpus) if self.gpus_for(recipe) and self.gpus else 1
        rates = [peer.rate_for(recipe) for peer in self.peers_for(recipe)]
        if self.price_per_hour is None or None in rates:
            return None
        return self.price_per_hour * share + sum(filter(None, rates))

    def unlike(self, other: "Setup", recipe: Recipe) -> str:
        """What would make the recipe run otherwise here than there. Paths may differ."""
        theirs, ours = (
            {**one.environment(recipe), "python": None, "reward_script": None, "managed": None}
            for one in (other, self)
        )
        return ", ".join(f"{name} is {a} and not {b}" for name, (b, a) in differences(theirs, ours).items())

    def environment(self, recipe: Recipe) -> dict[str, Any]:
        """The part of a manifest that depends on the pod."""
        gpus = self.gpus_for(recipe)
        told = {"gpus": gpus, "device": "cuda" if gpus else "cpu"}
        if recipe.command:
            return {**self.venvs["command"], **told, "script": self.scripts[recipe.command.script]}
        dtype = recipe.dtype or "bfloat16"
        optimizer = recipe.train.optimizer
        runs = optimizer in self.optimizers if gpus else "8bit" not in optimizer
        return {
            **self.venvs["trainer"],
            **told,
            "dtype": dtype if gpus and (dtype != "bfloat16" or self.bf16) else "float32",
            "optimizer": optimizer if runs else "adamw",
            "processes": recipe.resources.processes_a_pod,
            "nodes": recipe.resources.nodes,
            "reward_script": self.scripts[recipe.script] if recipe.script else None,
        }


class Inputs(BaseModel):
    track: str
    recipe_sha256: str
    stages: dict[str, StagePlan]  # By CELL/STAGE, in the order in which they run.
    pods: dict[str, Setup]  # A cell runs on the first of these that has room.
    archives: dict[str, Archive]
    bundle: str
    allowed: list[str]

    def all_pods(self) -> dict[str, Setup]:
        return {one.pod: one for setup in self.pods.values() for one in (setup, *setup.peers)}

    def cells(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for key, stage in self.stages.items():
            found.setdefault(stage.cell, []).append(key)
        return found


def cost_of(attempt: Attempt) -> float | None:
    rate = Setup(**attempt.setup).rate_for(Recipe(**attempt.manifest["recipe"]))
    return None if rate is None else rate * attempt.seconds / 3600


def shape_of(recipe: Recipe) -> str:
    return hashlib.sha256(recipe.model_dump_json(exclude=NOT_OF_THE_SHAPE).encode()).hexdigest()[:12]


def manifest_of(
    operation: Operation, inputs: Inputs, key: str, setup: Setup, parent: Checkpoint | None
) -> dict[str, Any]:
    stage, context, decision = inputs.stages[key], operation.plan.context, operation.decision
    environment = setup.environment(stage.recipe)
    approved = datetime.datetime.fromtimestamp(decision.decided_at, datetime.UTC)
    pod_git = context["pod_git"].get(setup.pod)
    return {
        "format": 1,
        "run": operation.run_id,
        **inputs.model_dump(include={"track", "recipe_sha256", "bundle", "allowed"}),
        **stage.model_dump(exclude={"start", "sealed"}),
        "parent": parent and {"id": parent.id, "files": parent.files},
        "seed": stage.recipe.seed,
        "effective_batch": None if stage.recipe.command else stage.recipe.train.batch_size,
        "scorer": setup.scripts.get((stage.recipe.promotion and stage.recipe.promotion.script) or ""),
        "pod": setup.pod,
        "peers": [peer.pod for peer in setup.peers_for(stage.recipe)],
        "sharing": context["rehearsals"].get(shape_of(stage.recipe), {}).get("sharing"),
        "fitted": context["rehearsals"].get(shape_of(stage.recipe), {}).get("fitted"),
        **environment,
        "gpu_names": sorted(set(setup.gpus)) if environment["gpus"] else [],
        **{name: context[name] for name in ("recipe_file", "overrides", "extra")},
        "data_files": context["data_files"][key],
        "data_origins": context.get("data_origins", {}).get(key, {}),
        "git": context["git"] or pod_git,
        "pod_git": pod_git,
        "findings": [finding.as_json() for finding in operation.plan.findings],
        "approval": {
            "gate": operation.gate_id,
            "digest": operation.plan.digest,
            "by": decision.by,
            "note": decision.note,
            "at": approved.isoformat(timespec="seconds"),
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
