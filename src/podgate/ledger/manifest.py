"""A stage's manifest. It never changes, and says enough to run the stage again."""

from collections.abc import Mapping
from typing import Annotated, NotRequired, TypedDict

from pydantic import JsonValue

from podgate.agent import messages
from podgate.agent.command import Script
from podgate.agent.exports import Proof
from podgate.agent.managed import Managed
from podgate.ledger.plan import AS_IT_IS


class Approval(TypedDict):
    gate: str
    digest: str
    by: str
    note: str
    at: str


class Parent(TypedDict):
    id: str
    files: dict[str, str]


class Origin(TypedDict):
    """What it takes to read a split's rows again, where they are more than one file as it is."""

    name: str
    files: list[str]
    columns: Mapping[str, list[str]]
    digest: str


class Export(TypedDict):
    to: str
    quant: str | None
    proof: Proof
    scores: dict[str, dict[str, float]]  # On the sealed set, of the `original` and the `export`.


class Manifest(messages.Manifest):
    """The keys that the trainer reads, and those for the record. A script's has none of the trainer's settings."""

    recipe_file: str
    recipe_sha256: str
    overrides: list[str]
    extra: dict[str, JsonValue]  # The keys of another tool's recipe that were kept for the record.
    cell: str
    stage: str
    condition: str
    values: dict[str, str]
    seed: int
    effective_batch: int | None
    parent: Parent | None
    resume_from: str | None
    dataset: str | None
    kept: NotRequired[int]  # How many train rows were left, where some were dropped as too long.
    data_files: dict[str, str]
    data_origins: NotRequired[dict[str, Origin]]
    pod: str
    peers: list[str]
    gpus: int
    gpu_names: list[str]
    python: messages.Python
    managed: NotRequired[Managed]
    bundle: str
    script: NotRequired[Script]
    reward_script: NotRequired[Script | None]
    scorer: Script | None
    pod_git: messages.Git | None
    allowed: list[str]
    findings: list[dict[str, str]]
    approval: Approval
    export: NotRequired[Export]  # An export has its model's manifest, and this.


StoredManifest = Annotated[Manifest, AS_IT_IS]
