"""The versions of each dataset, in the order of their export."""

import time

from pydantic import BaseModel

from podgate.ledger.database import Database
from podgate.ledger.tables import datasets


class Exported(BaseModel):
    name: str
    version: str
    inventory: str | None  # Where the tool inventory was, so that a later change of it is noticed.
    sources: list[str]  # Their paths, which the version itself does not hold.
    exported_at: float


class Datasets:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str, version: str, inventory: str | None, sources: list[str]) -> None:
        """A version that is exported again becomes the latest again."""
        values = {"inventory": inventory, "sources": sources, "exported_at": time.time()}
        if not self._database.insert_once(datasets, name=name, version=version, **values):
            self._database.change(
                datasets.update()
                .where(datasets.c.name == name, datasets.c.version == version)
                .values(**values)
            )

    def all(self) -> list[Exported]:
        return [
            Exported(**row) for row in self._database.rows(datasets.select().order_by(datasets.c.exported_at))
        ]
