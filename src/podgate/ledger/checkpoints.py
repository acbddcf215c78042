"""The registry of trained models."""

import time
from typing import Any

from pydantic import BaseModel

from podgate.ledger.database import Database
from podgate.ledger.tables import checkpoints


class Checkpoint(BaseModel):
    id: str
    run_id: str
    track: str
    pod: str
    path: str
    files: dict[str, str]  # SHA-256 by relative path.
    manifest: dict[str, Any]


class Checkpoints:
    def __init__(self, database: Database) -> None:
        self._database = database

    def register(self, checkpoint: Checkpoint) -> None:
        self._database.insert_once(checkpoints, **checkpoint.model_dump(), created_at=time.time())

    def all(self) -> list[Checkpoint]:
        query = checkpoints.select().order_by(checkpoints.c.created_at)
        return [Checkpoint(**row) for row in self._database.rows(query)]
