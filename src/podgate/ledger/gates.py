"""Gates, the decisions on them, and the one operation that an approval buys.

A gate moves one way: waiting, then approved or rejected, then spent or void. Each move is a
conditional update, so of two that race exactly one takes effect.
"""

import secrets
import time
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.exc import IntegrityError

from podgate.errors import Blocked, PodgateError, UsageError
from podgate.ledger.database import Database
from podgate.ledger.plan import REJECT, Plan
from podgate.ledger.tables import decisions, gates, operations, runs

Status = Literal["waiting", "approved", "rejected", "spent", "void"]


class Decision(BaseModel):
    choice: str
    by: str
    note: str
    decided_at: float


class Gate(BaseModel):
    id: str
    run_id: str
    digest: str
    plan: Plan
    status: Status
    created_at: float
    decision: Decision | None

    @property
    def choices(self) -> list[str]:
        return [*self.plan.choices, REJECT]

    def label(self, choice: str) -> str:
        """A choice as the form offers it. It names gate and plan, so it answers no other gate."""
        return f"{choice} ({self.id}, plan {self.digest[:12]})"

    def refusal(self) -> PodgateError:
        """Why this gate takes no further answer."""
        why = "its run has ended"
        if self.decision:
            why = f"{self.decision.by} chose {self.decision.choice}"
        fix = f"`podgate show {self.run_id}` says what became of it. Start a new run for a new gate."
        return PodgateError("gate.closed", f"{self.id} is no longer waiting: {why}", fix)


class Operation(BaseModel):
    """An approved plan with its inputs frozen. Whatever changes a pod takes one of these."""

    run_id: str
    gate_id: str
    plan: Plan
    decision: Decision


class Gates:
    def __init__(self, database: Database) -> None:
        self._database = database

    def open(self, run_id: str, plan: Plan) -> Gate:
        """The run's gate: the one it has, or else a new one for this plan."""
        try:
            self._database.insert_once(
                gates,
                id=f"gate-{secrets.token_hex(5)}",
                run_id=run_id,
                digest=plan.digest,
                plan=plan.model_dump(mode="json"),
                status="waiting",
                created_at=time.time(),
            )
        except IntegrityError:
            if self.of_run(run_id) is None:
                raise
        return self.get(run_id)

    def get(self, identifier: str) -> Gate:
        """A gate by its own id or by its run's."""
        found = self._select(sa.or_(gates.c.id == identifier, gates.c.run_id == identifier))
        if not found:
            raise UsageError(
                "gate.unknown", f"There is no gate `{identifier}`", "`podgate gates` lists them."
            )
        return found[0]

    def of_run(self, run_id: str) -> Gate | None:
        return next(iter(self._select(gates.c.run_id == run_id)), None)

    def waiting(self) -> list[Gate]:
        return self._select(gates.c.status == "waiting")

    def decide(self, gate: Gate, label: str, by: str, note: str = "") -> Gate:
        choice = next((choice for choice in gate.choices if gate.label(choice) == label), None)
        if choice is None or not by.strip():
            message = f"The answer does not name {gate.id}, one of its choices and who decided"
            raise Blocked("gate.bad_answer", message, "Start a new run, and answer its own form.")
        with self._database.transaction() as connection:
            moved = _move(connection, gate, "waiting", "rejected" if choice == REJECT else "approved")
            if moved:
                row = {"choice": choice, "by": by.strip(), "note": note, "decided_at": time.time()}
                connection.execute(decisions.insert().values(gate_id=gate.id, **row))
        if not moved:
            raise self.get(gate.id).refusal()
        return self.get(gate.id)

    def spend(self, gate: Gate, fresh: Plan) -> Operation:
        """Turn an approval into its operation if the plan, made afresh, is still the approved one."""
        same = fresh.digest == gate.digest
        with self._database.transaction() as connection:
            if _move(connection, gate, "approved", "spent" if same else "void") and same:
                row = {"plan": fresh.model_dump(mode="json"), "created_at": time.time()}
                connection.execute(operations.insert().values(run_id=gate.run_id, gate_id=gate.id, **row))
        operation = self.operation(gate.run_id)
        if operation is not None:
            return operation
        if same:
            raise self.get(gate.id).refusal()
        changes = gate.plan.changes(fresh)
        named = ", ".join(changes[:6]) + (f" and {len(changes) - 6} more" if len(changes) > 6 else "")
        message = f"The approval is void, since these changed after the plan was shown: {named}"
        raise Blocked("gate.void", message, "Start the run again, and decide on the new plan.")

    def operation(self, run_id: str) -> Operation | None:
        query = sa.select(operations.c.run_id, operations.c.plan, decisions).select_from(
            operations.join(decisions)
        )
        found = self._database.rows(query.where(operations.c.run_id == run_id))
        return Operation(**found[0], decision=Decision(**found[0])) if found else None

    def under_way(self) -> list[Operation]:
        running = self._database.rows(sa.select(runs.c.id).join(operations).where(runs.c.status == "running"))
        return [operation for row in running if (operation := self.operation(row["id"]))]

    def _select(self, condition: sa.ColumnElement[bool]) -> list[Gate]:
        query = gates.outerjoin(decisions).select().where(condition).order_by(gates.c.created_at)
        return [_gate(row) for row in self._database.rows(query)]


def _gate(row: dict[str, Any]) -> Gate:
    return Gate(**row, decision=Decision(**row) if row["choice"] else None)


def _move(connection: sa.Connection, gate: Gate, before: Status, after: Status) -> bool:
    statement = gates.update().where(gates.c.id == gate.id, gates.c.status == before).values(status=after)
    return connection.execute(statement).rowcount == 1
