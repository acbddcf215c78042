"""Each try at a stage of a training: where it ran, with what manifest, and how it ended."""

import time
from typing import Annotated, Literal, cast

import sqlalchemy as sa
from pydantic import BaseModel, Field, JsonValue

from podgate.agent.findings import Finding
from podgate.agent.messages import Summary
from podgate.ledger.database import Database
from podgate.ledger.manifest import StoredManifest
from podgate.ledger.plan import AS_IT_IS
from podgate.ledger.tables import attempts


class Ending(BaseModel):
    status: Literal["done", "failed"]
    findings: list[Finding] = []
    losses: list[float | None] = []
    dev_losses: list[tuple[int, float | None]] = []
    summary: Annotated[Summary, AS_IT_IS] = cast(Summary, {})  # Empty for a failure, and without the losses.


class Attempt(BaseModel):
    run_id: str
    stage: str
    number: int
    track: str
    setup: dict[str, JsonValue]  # Its schema is `training.manifest.Setup`.
    manifest: StoredManifest  # The same for all attempts at a stage.
    seconds: float = 0
    ending: Ending | None = None
    created_at: float = Field(default_factory=time.time)

    @property
    def pod(self) -> str:
        return str(self.setup["pod"])

    def following(self) -> "Attempt":
        same = self.model_dump(exclude={"number", "seconds", "ending", "created_at"})
        return Attempt(**same, number=self.number + 1)


class Attempts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, attempt: Attempt) -> Attempt:
        """Of two that race, both get the one that was stored."""
        self._database.insert_once(attempts, **attempt.model_dump(mode="json"))
        return self._select(attempts.select().where(_is(attempt)))[0]

    def of_stage(self, run_id: str, stage: str) -> list[Attempt]:
        return self._select(
            attempts.select().filter_by(run_id=run_id, stage=stage).order_by(attempts.c.number)
        )

    def of_run(self, run_id: str) -> dict[str, list[Attempt]]:
        found: dict[str, list[Attempt]] = {}
        for attempt in self._select(attempts.select().filter_by(run_id=run_id).order_by(attempts.c.number)):
            found.setdefault(attempt.stage, []).append(attempt)
        return found

    def pods_of(self, run_id: str) -> list[str]:
        """Where each stage was last tried."""
        return [tried[-1].pod for tried in self.of_run(run_id).values()]

    def last_run_of(self, track: str) -> str | None:
        query = sa.select(attempts.c.run_id).filter_by(track=track).order_by(attempts.c.created_at.desc())
        return next((row["run_id"] for row in self._database.rows(query.limit(1))), None)

    def tracks(self) -> list[str]:
        return [row["track"] for row in self._database.rows(sa.select(attempts.c.track).distinct())]

    def priced_since(self, since: float) -> list[Attempt]:
        price = attempts.c.setup["price_per_hour"].as_float()
        return self._select(attempts.select().where(attempts.c.created_at >= since, price > 0))

    def unended_on(self, pod: str) -> list[Attempt]:
        return [
            one
            for one in self._select(attempts.select().where(attempts.c.ending.is_(None)))
            if one.pod == pod
        ]

    def move(self, attempt: Attempt, setup: dict[str, JsonValue]) -> None:
        """For one that has not started, and whose pod is another machine now."""
        self._database.change(
            attempts.update().where(_is(attempt), attempts.c.ending.is_(None)).values(setup=setup)
        )

    def spent(self, attempt: Attempt, seconds: float) -> None:
        row = attempts.update().where(_is(attempt), attempts.c.seconds < seconds)
        self._database.change(row.values(seconds=seconds))

    def end(self, attempt: Attempt, ending: Ending) -> None:
        row = attempts.update().where(_is(attempt), attempts.c.ending.is_(None))
        self._database.change(row.values(ending=ending.model_dump(mode="json")))

    def _select(self, query: sa.Executable) -> list[Attempt]:
        return [Attempt(**row) for row in self._database.rows(query)]


def _is(attempt: Attempt) -> sa.ColumnElement[bool]:
    return sa.and_(*(key == getattr(attempt, key.name) for key in attempts.primary_key))
