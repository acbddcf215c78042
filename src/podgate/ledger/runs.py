"""Runs: one for each Prefect flow run, with its status, findings and result."""

import hashlib
import time
from collections.abc import Iterable
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel

from podgate.agent.findings import Finding
from podgate.errors import UsageError
from podgate.ledger.database import Database
from podgate.ledger.prefixes import whole_id
from podgate.ledger.progress import Progress as Progress
from podgate.ledger.tables import gates, jobs, notes, runs
from podgate.report.document import Section
from podgate.report.outcome import Printed

Status = Literal["waiting", "running", "done", "rejected", "blocked", "failed", "cancelled"]
OPEN = ("waiting", "running")
# Nothing moves a run out of these.
CLOSED = ("done", "rejected", "cancelled")
# A running run that no process has watched for so long may have ended.
UNWATCHED_SECONDS = 30


class Run(BaseModel):
    id: str
    kind: str
    subject: str = ""
    status: Status
    flow_run_id: str = ""
    findings: list[Finding] = []
    result: Printed = {}
    progress: Progress | None = None
    created_at: float
    seen_at: float  # When a flow process last showed that it was working on the run.

    @classmethod
    def unrecorded(cls, kind: str) -> "Run":
        now = time.time()
        return cls(id=run_id(kind, repr(now)), kind=kind, status="running", created_at=now, seen_at=now)

    @property
    def is_open(self) -> bool:
        return self.status in OPEN

    @property
    def sections(self) -> list[Section]:
        return [Section(**section) for section in self.result.get("report", [])]

    @property
    def silent_seconds(self) -> float:
        return time.time() - self.seen_at


class Note(BaseModel):
    text: str
    by: str
    created_at: float


def run_id(kind: str, flow_run_id: str) -> str:
    return f"{kind}-{hashlib.sha256(flow_run_id.encode()).hexdigest()[:10]}"


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, kind: str, subject: str, flow_run_id: str) -> Run:
        """The flow run's record, which is made on its first pass and found on later ones."""
        identifier, now = run_id(kind, flow_run_id), time.time()
        self._database.insert_once(
            runs,
            id=identifier,
            kind=kind,
            subject=subject,
            status="running",
            flow_run_id=flow_run_id,
            findings=[],
            result={},
            created_at=now,
            seen_at=now,
        )
        return self.get(identifier)

    def find(self, identifier: str) -> Run | None:
        found = self._database.rows(runs.select().where(runs.c.id == identifier))
        return Run(**found[0]) if found else None

    def get(self, identifier: str) -> Run:
        """By its id, or a unique prefix of it."""
        run = self.find(identifier) or self.find(whole_id(identifier, self.ids(), "run.unknown") or "")
        if run is None:
            raise UsageError("run.unknown", f"There is no run `{identifier}`", "`podgate runs` lists them.")
        return run

    def ids(self) -> list[str]:
        return [row["id"] for row in self._database.rows(sa.select(runs.c.id))]

    def latest(self, limit: int) -> list[Run]:
        query = runs.select().order_by(runs.c.created_at.desc()).limit(limit)
        return [Run(**row) for row in self._database.rows(query)]

    def first(self) -> Run:
        (row,) = self._database.rows(runs.select().order_by(runs.c.created_at, runs.c.id).limit(1))
        return Run(**row)

    def open(self) -> list[Run]:
        query = runs.select().where(runs.c.status.in_(OPEN)).order_by(runs.c.created_at)
        return [Run(**row) for row in self._database.rows(query)]

    def update(
        self,
        identifier: str,
        status: Status,
        findings: Iterable[Finding] | None = None,
        result: Printed | None = None,
        keep_approval: bool = False,
    ) -> bool:
        """Says whether the run was still open. Ending a run voids a gate that it has not passed."""
        values: dict[str, object] = {"status": status, "progress": None, "seen_at": time.time()}
        if findings is not None:
            values["findings"] = [finding.as_json() for finding in dict.fromkeys(findings)]
        if result is not None:
            values["result"] = result
        with self._database.transaction() as connection:
            if status not in OPEN:
                unspent = gates.c.status.in_(["waiting"] if keep_approval else ["waiting", "approved"])
                connection.execute(
                    gates.update().where(gates.c.run_id == identifier, unspent).values(status="void")
                )
            still_open = runs.update().where(runs.c.id == identifier, runs.c.status.not_in(CLOSED))
            return connection.execute(still_open.values(**values)).rowcount > 0

    def record(self, identifier: str, data: Printed) -> None:
        """Add to the result of a run that goes on."""
        self.update(identifier, "running", result={**self.get(identifier).result, **data})

    def report(self, identifier: str, progress: Progress) -> bool:
        """False if the run has ended."""
        row = runs.update().where(runs.c.id == identifier, runs.c.status.in_(OPEN))
        return self._database.change(row.values(progress=progress.model_dump()))

    def touch(self, identifier: str) -> None:
        self._database.change(runs.update().where(runs.c.id == identifier).values(seen_at=time.time()))

    def add_job(self, identifier: str, pod: str, folder: str) -> None:
        self._database.insert_once(jobs, pod=pod, folder=folder, run_id=identifier, created_at=time.time())

    def jobs(self, identifier: str) -> list[tuple[str, str]]:
        """Pod and folder of each job that the run has started, or was about to."""
        rows = self._database.rows(
            jobs.select().where(jobs.c.run_id == identifier).order_by(jobs.c.created_at)
        )
        return [(row["pod"], row["folder"]) for row in rows]

    def drop_jobs(self, pod: str, identifier: str | None = None) -> None:
        """For a pod that has been given up, so that it does not hold up a cancellation: of one run, or of all."""
        self._database.change(
            jobs.delete().filter_by(pod=pod, **({"run_id": identifier} if identifier else {}))
        )

    def add_note(self, identifier: str, text: str, by: str) -> None:
        with self._database.transaction() as connection:
            connection.execute(
                notes.insert().values(run_id=identifier, text=text, by=by, created_at=time.time())
            )

    def notes(self, identifier: str) -> list[Note]:
        query = notes.select().filter_by(run_id=identifier).order_by(notes.c.id)
        return [Note(**row) for row in self._database.rows(query)]
