"""The rules for data: a recipe's `gates:`, which `data check` takes as flags."""

from typing import Annotated, Literal

from pydantic import Field

from podgate.workspace.config import Lower, Words
from podgate.workspace.documents import Section

SIMILARITY = 0.6


class DataChecks(Section):
    min_train: int = Field(1, ge=1)
    min_eval: int = Field(0, ge=0)
    near: Annotated[Literal["warning", "error"], Lower] = "warning"
    similarity: float = Field(SIMILARITY, ge=0.3, le=1)
    benchmarks: Words = []
    # A switch that is true needs the sidecar. One that is false only warns. One left out applies if there is a sidecar.
    require_validator_pass: bool | None = None
    require_lineage_split_isolation: bool | None = None
    reject_pending_review: bool | None = None
    tool_schema_hash: str | None = None
    tool_schema_path: str | None = None
    baseline_report: str | None = None
