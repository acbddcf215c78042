"""Rented machines, each from before it exists until its provider says that it is gone, and what they have cost."""

import datetime
import time
from collections.abc import Sequence
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from podgate.errors import Blocked
from podgate.ledger.database import Database
from podgate.ledger.tables import rentals
from podgate.providers import base

State = Literal["ordered", "gone"] | base.State


class Terms(BaseModel):
    """What an approval to rent covers, for each of its pods."""

    gpu: list[str]
    gpus: int
    memory_gb: float = 0  # The least that each GPU must have.
    max_price: float
    providers: list[str]
    spot: bool
    disk_gb: int
    idle_seconds: float  # 0 for never.
    archive: str | None  # Where its files go, if podgate gives it back unasked.
    # Set for the pods of a training, which serve only that, and go when it ends.
    track: str | None = None
    max_cost: float | None = None  # Of all of them together.


class Rental(BaseModel):
    token: (
        str  # The machine's name at the provider. Accounts are shared, and only this tells it for podgate's.
    )
    pod: str
    run_id: str
    approved_by: str
    terms: Terms
    offer: base.Offer
    price_per_hour: float  # The offer's, until the provider has named the real one.
    state: State = "ordered"
    machine: str | None = None
    host: str | None = None
    port: int | None = None
    user: str = "root"
    is_ready: bool = False  # It has been handed over, so its disk may hold somebody's work.
    is_doomed: bool = (
        False  # Nothing is only there, and it is terminated until the provider says that it is gone.
    )
    why: str = ""  # It was stopped or ended.
    rates: list[tuple[float, float]] = []  # From when on, how much an hour.
    created_at: float = Field(default_factory=time.time)

    @property
    def rate(self) -> float:
        return {"gone": 0, "stopped": self.offer.stopped_per_hour}.get(self.state, self.price_per_hour)

    def cost(self, since: float = 0) -> float:
        ends = [begin for begin, _ in self.rates[1:]] + [time.time()]
        spans = zip(self.rates, ends, strict=False)
        return sum(max(0, end - max(begin, since)) * rate / 3600 for (begin, rate), end in spans)


class Rentals:
    def __init__(self, database: Database) -> None:
        self._database = database

    def order(self, rental: Rental, per_hour: float | None, per_month: float | None) -> Rental:
        """Record it if the budget allows. Where another holds its pod's name, that one is returned instead."""
        rental.rates = [(rental.created_at, rental.rate)]
        with self._database.transaction(alone=True) as connection:
            others = [Rental(**record) for record in connection.scalars(sa.select(rentals.c.record))]
            holder = connection.scalar(sa.select(rentals.c.record).filter_by(holds=rental.pod))
            if holder:
                return Rental(**holder)
            refuse_beyond(others, rental.run_id, rental.rate, rental.terms.max_cost, per_hour, per_month)
            row = rental.model_dump(include={"token", "run_id", "created_at"})
            connection.execute(
                rentals.insert().values(**row, holds=rental.pod, record=rental.model_dump(mode="json"))
            )
        return rental

    def change(self, token: str, **values: object) -> Rental:
        """On the record as it is now, since several processes look at a machine. A new rate counts from now."""
        with self._database.transaction(alone=True) as connection:
            before = Rental(**connection.scalar(sa.select(rentals.c.record).filter_by(token=token)))
            rental = before.model_copy(update=values)
            if rental.state == "gone" and not rental.machine:
                rental.rates = []  # It was never made.
            elif len(rental.rates) == 1 and before.rate == before.price_per_hour != rental.price_per_hour:
                rental.rates = [
                    (rental.created_at, rental.price_per_hour)
                ]  # The real price has held from the start.
            if rental.rate != (rental.rates[-1][1] if rental.rates else 0):
                rental.rates = [
                    *rental.rates,
                    (time.time() if rental.rates else rental.created_at, rental.rate),
                ]
            holder = connection.scalar(sa.select(rentals.c.token).filter_by(holds=rental.pod))
            holds = rental.state != "gone" and holder in (None, token) and (holder or not rental.is_doomed)
            row = {"record": rental.model_dump(mode="json"), "holds": rental.pod if holds else None}
            connection.execute(rentals.update().filter_by(token=token).values(**row))
        return rental

    def get(self, token: str) -> Rental:
        return self._select(rentals.c.token == token)[0]

    def holding(self, pod: str) -> Rental | None:
        return next(iter(self._select(rentals.c.holds == pod)), None)

    def held(self) -> list[Rental]:
        return self._select(rentals.c.holds.is_not(None))

    def of_run(self, run_id: str) -> list[Rental]:
        return self._select(rentals.c.run_id == run_id)

    def all(self) -> list[Rental]:
        return self._select(sa.true())

    def _select(self, condition: sa.ColumnElement[bool]) -> list[Rental]:
        query = sa.select(rentals.c.record).where(condition).order_by(rentals.c.created_at)
        return [Rental(**row["record"]) for row in self._database.rows(query)]


def month_began() -> float:
    return (
        datetime.datetime.now(datetime.UTC)
        .replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        .timestamp()
    )


def refuse_beyond(
    others: Sequence[Rental],
    run_id: str,
    rate: float,
    max_cost: float | None,
    per_hour: float | None,
    per_month: float | None,
) -> None:
    """A training counts with its greatest cost. Any other pod counts with its next hour."""
    fix = "Release a pod, or raise `budget` in podgate.yaml. `podgate costs` shows what bills."
    billing = sum(one.rate for one in others)
    if per_hour is not None and billing + rate > per_hour + 1e-9:
        message = (
            f"${billing:.2f} an hour is billing, and ${rate:.2f} more would pass the budget of ${per_hour:g}"
        )
        raise Blocked("budget.exceeded", message, fix)
    trainings = {one.run_id: one.terms.max_cost for one in others if one.rate and one.terms.max_cost}
    trainings |= {run_id: max_cost} if max_cost else {}
    due = sum(
        max(0, most - sum(one.cost() for one in others if one.run_id == run))
        for run, most in trainings.items()
    )
    due += sum(one.rate for one in others if not one.terms.max_cost) + (0 if max_cost else rate)
    spent = sum(one.cost(month_began()) for one in others)
    if per_month is not None and spent + due > per_month + 1e-9:
        message = (
            f"This month has cost ${spent:.2f}, and ${due:.2f} more would pass the budget of ${per_month:g}"
        )
        raise Blocked("budget.exceeded", message, fix)
