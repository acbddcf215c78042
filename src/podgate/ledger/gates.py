"""Gates, the decisions on them, and the one operation that an approval buys.

A gate moves one way: waiting, then approved or rejected, then spent or void. Each move is a
conditional update, so of two that race exactly one takes effect. A run's gates are numbered, and come in turn.
"""

import secrets
import time
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.exc import IntegrityError

from podgate.agent.findings import Finding
from podgate.errors import Blocked, PodgateError, UsageError
from podgate.ledger.database import Database
from podgate.ledger.plan import REJECT, Plan
from podgate.ledger.prefixes import whole_id
from podgate.ledger.runs import OPEN
from podgate.ledger.tables import decisions, gates, operations, runs
from podgate.report.outcome import Outcome

Status = Literal["waiting", "approved", "rejected", "spent", "void"]


class Decision(BaseModel):
    choice: str
    by: str
    note: str
    decided_at: float


class Gate(BaseModel):
    id: str
    run_id: str
    number: int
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
        if self.status == "approved":
            fix = f"The approval stands. `podgate attach {self.run_id}` goes on with it."
        return PodgateError("gate.closed", f"{self.id} is no longer waiting: {why}", fix)


class Operation(BaseModel):
    """An approved plan with its inputs frozen. Whatever changes a pod takes one of these."""

    run_id: str
    gate_id: str
    plan: Plan
    decision: Decision
    findings: list[Finding]  # Of the plan as it was shown, and as it was made afresh.

    @property
    def outcome(self) -> Outcome:
        return Outcome(sections=self.plan.sections, findings=self.findings)


class Gates:
    def __init__(self, database: Database) -> None:
        self._database = database

    def open(self, run_id: str, plan: Plan, number: int = 1) -> Gate:
        """The run's gate of that number: the one it has, or else a new one for this plan."""
        try:
            self._database.insert_once(
                gates,
                id=f"gate-{secrets.token_hex(5)}",
                run_id=run_id,
                number=number,
                digest=plan.digest,
                plan=plan.model_dump(mode="json"),
                status="waiting",
                created_at=time.time(),
            )
        except IntegrityError:
            if len(self.all_of(run_id)) < number:
                raise
        return self.all_of(run_id)[number - 1]

    def get(self, identifier: str) -> Gate:
        """A gate by its own id, or a run's latest. A unique prefix of either will do."""
        found = self._select(sa.or_(gates.c.id == identifier, gates.c.run_id == identifier))
        if not found:
            ids = (
                row["id"] for row in self._database.rows(sa.select(gates.c.id).union(sa.select(runs.c.id)))
            )
            if (whole := whole_id(identifier, ids, "gate.unknown")) and whole != identifier:
                return self.get(whole)
        if not found:
            raise UsageError(
                "gate.unknown", f"There is no gate `{identifier}`", "`podgate gates` lists them."
            )
        return found[-1]

    def all_of(self, run_id: str) -> list[Gate]:
        return self._select(gates.c.run_id == run_id)

    def of_run(self, run_id: str) -> Gate | None:
        """The latest."""
        return next(reversed(self.all_of(run_id)), None)

    def has_approval(self, run_id: str) -> bool:
        """One that is neither spent nor void."""
        return any(gate.status == "approved" for gate in self.all_of(run_id))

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
        if operation := self.operation(gate.run_id, gate.number):
            return operation
        if same:
            raise self.get(gate.id).refusal()
        changes = gate.plan.changes(fresh)
        named = ", ".join(changes[:6]) + (f" and {len(changes) - 6} more" if len(changes) > 6 else "")
        message = f"The approval is void, since these changed after the plan was shown: {named}"
        raise Blocked("gate.void", message, "Start the run again, and decide on the new plan.")

    def operation(self, run_id: str, number: int | None = None) -> Operation | None:
        """By default, the run's latest."""
        numbered = [gates.c.number == number] if number else []
        return next(reversed(self._operations(gates.c.run_id == run_id, *numbered)), None)

    def operations(self, run_id: str) -> list[Operation]:
        return self._operations(gates.c.run_id == run_id)

    def under_way(self) -> list[Operation]:
        return self._operations(gates.c.run_id.in_(sa.select(runs.c.id).where(runs.c.status.in_(OPEN))))

    def _operations(self, *conditions: sa.ColumnElement[bool]) -> list[Operation]:
        query = sa.select(operations.c.run_id, operations.c.plan, gates.c.plan.label("shown"), decisions)
        query = query.select_from(operations.join(decisions).join(gates)).where(*conditions)
        return [
            Operation(
                **row, decision=Decision(**row), findings=row["shown"]["findings"] + row["plan"]["findings"]
            )
            for row in self._database.rows(query.order_by(gates.c.number))
        ]

    def _select(self, condition: sa.ColumnElement[bool]) -> list[Gate]:
        query = (
            gates.outerjoin(decisions).select().where(condition).order_by(gates.c.number, gates.c.created_at)
        )
        return [
            Gate(**row, decision=Decision(**row) if row["choice"] else None)
            for row in self._database.rows(query)
        ]


def _move(connection: sa.Connection, gate: Gate, before: Status, after: Status) -> bool:
    statement = gates.update().where(gates.c.id == gate.id, gates.c.status == before).values(status=after)
    return connection.execute(statement).rowcount == 1
