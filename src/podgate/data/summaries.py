"""What checks and exports tell as JSON, and what they store."""

from typing import NotRequired

from typing_extensions import TypedDict  # Before Python 3.12, pydantic validates no other.

Counts = dict[str, int]
Problems = dict[str, list[str]]  # By code, the first rows that have it.


class SplitSummary(TypedDict):
    file: str
    source: str
    rows: int
    distinct: int
    format: str
    digest: str
    rows_in: int
    set_aside: Counts
    problems: NotRequired[Problems]


class CheckSummary(TypedDict, total=False):
    splits: dict[str, SplitSummary]
    leakage: Counts
    benchmarks: dict[str, Counts]


class CaptureSummary(TypedDict):
    total: int
    valid: int
    problems: Problems
    review: Counts
    split: Counts
    decision: Counts
    tool_schema_hash: str


class SourceSummary(TypedDict):
    name: str
    digest: str
    rows_in: int
    rows: int


class Account(TypedDict):
    """Where every row of an export went."""

    rows_in: int
    rows_out: int
    set_aside: Counts
    redacted: Counts
    balance: dict[str, Counts]
    sources: list[SourceSummary]


class ExportSummary(Account, CheckSummary):
    """Only an export that made a version has the keys of a check."""

    problems: Problems


class Validator(TypedDict):
    verdict: str
    warnings: list[str]


class Sidecar(Account):
    """A version's NAME.meta.json. A side with no rows has no digest."""

    format: int
    name: str
    version: str
    train_digest: str
    dev_digest: NotRequired[str]
    eval_digest: NotRequired[str]
    method: str
    tool_schema_hash: str | None
    train_count: int
    dev_count: int
    eval_count: int
    train_sha256: str
    dev_sha256: str
    eval_sha256: str
    decision_balance: Counts
    contains_pending: bool
    validator: Validator
    lineage_groups: dict[str, list[str]]


def rows_by_side(sidecar: Sidecar) -> Counts:
    return {"train": sidecar["train_count"], "dev": sidecar["dev_count"], "eval": sidecar["eval_count"]}
