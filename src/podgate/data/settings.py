"""The rules for data: a recipe's `gates:`, which `data check` takes as flags."""

from typing import Annotated, Literal

from pydantic import Field

from podgate.workspace.config import Lower, Words
from podgate.workspace.documents import Section

SIMILARITY = 0.6


class DataChecks(Section):
    min_train: int = Field(
        1, ge=1, description="The fewest train rows, not counting those that are dropped as too long."
    )
    min_eval: int = Field(0, ge=0, description="The fewest eval rows.")
    near: Annotated[Literal["warning", "error"], Lower] = Field(
        "warning",
        description="Whether an eval or benchmark row with a paraphrase in training only warns, or blocks.",
    )
    similarity: float = Field(
        SIMILARITY,
        ge=0.3,
        le=1,
        description="Two requests are near if they share this much of their words and word pairs.",
    )
    benchmarks: Words = Field([], description="Files of questions that must not be in training.")
    require_validator_pass: bool | None = Field(
        None,
        description="The sidecar's verdict must be PASS. True needs a sidecar, false only warns, and left "
        "out it applies if there is one.",
    )
    require_lineage_split_isolation: bool | None = Field(
        None,
        description="No lineage group may be in both training and eval. True needs a group on every row, "
        "and false only warns.",
    )
    reject_pending_review: bool | None = Field(
        None, description="No row may still wait for review. True needs a sidecar, and false only warns."
    )
    tool_schema_hash: str | None = Field(
        None, description="The hash of the tool inventory that the data must have been exported with."
    )
    tool_schema_path: str | None = Field(
        None,
        description="That inventory's file. For a `dataset`, the default is the one that it was exported "
        "with.",
    )
    baseline_report: str | None = Field(
        None,
        description="A file with a baseline that was measured elsewhere. If it exists, `baseline.missing` "
        "does not warn.",
    )
