"""What an approval to train covers, and the manifest that each stage gets from it."""

import datetime
import hashlib
import math
import subprocess
from pathlib import Path
from typing import Annotated, Any, NotRequired, Required, TypedDict, cast

from pydantic import BaseModel, JsonValue

from podgate.agent import messages
from podgate.agent.command import Script
from podgate.agent.managed import Managed
from podgate.ledger.attempts import Attempt
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.gates import Operation
from podgate.ledger.manifest import Manifest, Origin
from podgate.ledger.plan import AS_IT_IS, differences
from podgate.recipes.recipe import PassedThrough, Recipe, added
from podgate.training.templates import Chat
from podgate.workspace.config import Archive

# These change neither what a probe answers nor how much memory and time a step takes.
NOT_OF_THE_SHAPE: Any = {
    "seed": True,
    "job_name": True,
    "train": {"learning_rate", "epochs", "max_steps", "warmup_steps", "weight_decay", "lr_scheduler"},
}


StoredPin = Annotated[messages.Pin, AS_IT_IS]


class Venv(TypedDict):
    python: messages.Python
    libraries: dict[str, str | None]
    managed: NotRequired[Managed]


class Environment(Venv, total=False):
    """The part of a manifest that depends on the pod: `script` for a script, and the rest for the trainer."""

    gpus: Required[int]
    device: Required[messages.Device]
    script: Script
    dtype: str
    optimizer: str
    processes: int
    nodes: int
    reward_script: Script | None


class Rehearsal(messages.RehearsalReport):
    fitted: messages.Fitted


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
    base_model: StoredPin | None
    reward_model: StoredPin | None = None
    chat: Chat | None = added(None)
    pieces: int | None = added(None)  # What the train rows come to, where documents are cut.
    kept: int | None = added(None)  # How many train rows are left, where some are dropped as too long.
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
        return math.ceil((self.pieces or self.kept or self.data["train"].rows) / self.recipe.train.batch_size)


class Setup(BaseModel):
    """What a pod offers a run."""

    pod: str
    workspace: str
    gpus: list[str]  # Their names.
    price_per_hour: float | None
    venvs: dict[str, Annotated[Venv, AS_IT_IS]]  # For "trainer" and "command".
    bf16: bool = False
    optimizers: list[str] = []
    scripts: dict[str, Annotated[Script, AS_IT_IS]] = {}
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
            {
                **one.environment(recipe),
                "python": None,
                "script": None,
                "reward_script": None,
                "managed": None,
            }
            for one in (other, self)
        )
        return ", ".join(f"{name} is {a} and not {b}" for name, (b, a) in differences(theirs, ours).items())

    def environment(self, recipe: Recipe) -> Environment:
        gpus, venv = self.gpus_for(recipe), self.venvs["command" if recipe.command else "trainer"]
        told = cast(Environment, {**venv, "gpus": gpus, "device": "cuda" if gpus else "cpu"})
        if recipe.command:
            return {**told, "script": self.scripts[recipe.command.script]}
        dtype = recipe.dtype or "bfloat16"
        optimizer = recipe.train.optimizer
        runs = optimizer in self.optimizers if gpus else "8bit" not in optimizer
        return {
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


class Context(BaseModel):
    """What a training's plan records beside its inputs."""

    recipe_file: str
    overrides: list[str]
    extra: PassedThrough
    data_files: dict[str, dict[str, str]]  # By stage and split, as are the origins.
    data_origins: dict[str, dict[str, Annotated[Origin, AS_IT_IS]]] = {}
    git: Annotated[messages.Git | None, AS_IT_IS]
    pod_git: dict[str, Annotated[messages.Git, AS_IT_IS]]
    rehearsals: dict[str, Annotated[Rehearsal, AS_IT_IS]]  # By shape.
    estimate: dict[str, JsonValue] | None


def setup_of(attempt: Attempt) -> Setup:
    return Setup.model_validate(attempt.setup)


def recipe_of(manifest: Manifest) -> Recipe:
    return Recipe.model_validate(manifest["recipe"])


def cost_of(attempt: Attempt) -> float | None:
    rate = setup_of(attempt).rate_for(recipe_of(attempt.manifest))
    return None if rate is None else rate * attempt.seconds / 3600


def shape_of(recipe: Recipe) -> str:
    return hashlib.sha256(recipe.model_dump_json(exclude=NOT_OF_THE_SHAPE).encode()).hexdigest()[:12]


def manifest_of(
    operation: Operation, inputs: Inputs, key: str, setup: Setup, parent: Checkpoint | None
) -> Manifest:
    stage, context, decision = (
        inputs.stages[key],
        Context.model_validate(operation.plan.context),
        operation.decision,
    )
    environment, rehearsal = setup.environment(stage.recipe), context.rehearsals.get(shape_of(stage.recipe))
    approved = datetime.datetime.fromtimestamp(decision.decided_at, datetime.UTC)
    manifest = {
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
        "sharing": rehearsal and rehearsal.get("sharing"),
        "fitted": rehearsal and rehearsal.get("fitted"),
        **environment,
        "gpu_names": sorted(set(setup.gpus)) if environment["gpus"] else [],
        **context.model_dump(include={"recipe_file", "overrides", "extra"}),
        "data_files": context.data_files[key],
        "data_origins": context.data_origins.get(key, {}),
        "git": context.git or context.pod_git.get(setup.pod),
        "pod_git": context.pod_git.get(setup.pod),
        "findings": [finding.as_json() for finding in operation.plan.findings],
        "approval": {
            "gate": operation.gate_id,
            "digest": operation.plan.digest,
            "by": decision.by,
            "note": decision.note,
            "at": approved.isoformat(timespec="seconds"),
        },
    }
    return cast(Manifest, manifest)


def git_state(folder: Path) -> messages.Git | None:
    """The commit of the checkout that holds the recipe, if there is one."""

    def git(*arguments: str) -> str:
        argv = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        return subprocess.run(argv, capture_output=True, text=True, check=True, timeout=20).stdout.strip()

    try:
        return {"sha": git("rev-parse", "HEAD"), "dirty": bool(git("status", "--porcelain", "-uno"))}
    except (OSError, subprocess.SubprocessError):
        return None
