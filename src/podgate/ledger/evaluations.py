"""What models answered on sealed sets. Nothing here is changed once it is stored."""

import time
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from podgate.ledger.database import Database
from podgate.ledger.tables import evaluations

Role = Literal["base", "incumbent", "candidate"]


class Marks(BaseModel):
    """One model's answer to one row."""

    line: int
    group: int
    family: str
    scores: dict[str, float]
    tokens: int | None = None
    answer: str | None = None
    cut: bool = False  # The answer reached its limit of tokens before its end.
    too_long: bool = False  # For the model's context, so the row has no scores.
    expected: str | None = None
    decided: str | None = None


class Subject(BaseModel):
    name: str
    latency: float | None
    rows: list[Marks]


class Evaluation(BaseModel):
    run_id: str
    track: str
    exam: str  # The rows, in any order and with any labels, so that reshuffling makes no new set.
    eval_sha256: str
    candidate: str | None  # None for a baseline.
    incumbent: str | None
    base_model: str  # As the recipe names it.
    conditions: dict[str, str | int | None]  # The pod, device, dtype, bundle and scorer.
    subjects: dict[Role, Subject]
    created_at: float = Field(default_factory=time.time)

    @property
    def is_current(self) -> bool:
        """The first scorer had no number. It misread native calls and reasoning, so its marks prove nothing."""
        return bool(self.conditions.get("scorer"))

    @property
    def rival(self) -> Role:
        """What the candidate has to beat."""
        return "incumbent" if self.incumbent else "base"


class Evaluations:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, evaluation: Evaluation) -> Evaluation:
        self._database.insert_once(evaluations, **evaluation.model_dump(mode="json"))
        return self.of(run_id=evaluation.run_id)[0]

    def of(self, limit: int | None = None, **same: str) -> list[Evaluation]:
        """Those with these values, newest first."""
        query = evaluations.select().filter_by(**same).order_by(evaluations.c.created_at.desc()).limit(limit)
        return [Evaluation(**row) for row in self._database.rows(query)]

    def uses(self, exam: str) -> tuple[int, int]:
        """How many evaluations a sealed set has served, and for how many candidates."""
        counts = (
            sa.func.count().label("runs"),
            sa.func.count(evaluations.c.candidate.distinct()).label("models"),
        )
        (row,) = self._database.rows(sa.select(*counts).where(evaluations.c.exam == exam))
        return row["runs"], row["models"]
