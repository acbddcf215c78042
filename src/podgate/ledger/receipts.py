"""Receipts: for each pod of a run, where every archived file is."""

import time
from typing import TypedDict

import sqlalchemy as sa

from podgate.agent.archive.receipts import Receipt
from podgate.agent.archive.records import compress
from podgate.errors import PodgateError
from podgate.ledger.database import Database
from podgate.ledger.tables import receipts


class Summary(TypedDict):
    to: str
    bases: dict[str, str]  # Where in that archive each root went.


class Receipts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def store(self, run_id: str, receipt: Receipt) -> str:
        """Returns the hash of the receipt as it was read back. One that is stored is never replaced."""
        head, content = receipt.head, b"".join(compress(receipt.chunks()))
        pod, bases = head["pod"], {root["path"]: root["base"] for root in head["roots"]}
        summary = Summary(to=head["to"], bases=bases)
        self._database.insert_once(
            receipts, run_id=run_id, pod=pod, content=content, summary=summary, created_at=time.time()
        )
        if (sha256 := self.of_run(run_id, pod)[pod].sha256()) != receipt.sha256():
            message = f"The ledger has another receipt of {run_id} for {pod}"
            raise PodgateError("retire.failed", message, "Nothing more was deleted. Start a new run.", pod)
        return sha256

    def forget(self, run_id: str, pod: str) -> None:
        """Before its files go from the archive."""
        self._database.change(receipts.delete().filter_by(run_id=run_id, pod=pod))

    def of_run(self, run_id: str, pod: str | None = None) -> dict[str, Receipt]:
        query = receipts.select().where(
            receipts.c.run_id == run_id, sa.true() if pod is None else receipts.c.pod == pod
        )
        rows = self._database.rows(query.order_by(receipts.c.pod))
        return {row["pod"]: Receipt.compressed(row["content"]) for row in rows}

    def summaries(self, pod: str) -> list[Summary]:
        """Newest first."""
        query = (
            sa.select(receipts.c.summary).where(receipts.c.pod == pod).order_by(receipts.c.created_at.desc())
        )
        return [row["summary"] for row in self._database.rows(query)]

    def names(self) -> list[tuple[str, str]]:
        """The run and pod of each, oldest first."""
        query = sa.select(receipts.c.run_id, receipts.c.pod).order_by(receipts.c.created_at)
        return [(row["run_id"], row["pod"]) for row in self._database.rows(query)]

    def starting_with(self, prefix: str) -> list[str]:
        query = sa.select(receipts.c.run_id).where(receipts.c.run_id.startswith(prefix, autoescape=True))
        return [row["run_id"] for row in self._database.rows(query.order_by(receipts.c.created_at))]
