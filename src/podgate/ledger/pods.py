"""What was last seen of each pod."""

import time
from typing import Any

from podgate.ledger.database import Database
from podgate.ledger.tables import pods


class Pods:
    def __init__(self, database: Database) -> None:
        self._database = database

    def volume(self, name: str) -> str | None:
        return self._row(name).get("volume")

    def note_volume(self, name: str, marker: str | None) -> None:
        if marker and marker != self.volume(name):
            self._set(name, volume=marker)

    def audited(self, name: str) -> dict[str, Any] | None:
        return self._row(name).get("audited")

    def note_audit(self, name: str, run_id: str, state: dict[str, Any]) -> None:
        self._set(name, audited={**state, "run": run_id})

    def note_owners(self, name: str, slots: dict[str, str | None]) -> None:
        self._set(name, owners={"slots": slots, "at": time.time()})

    def owners(self) -> dict[str, dict[str, Any]]:
        """For each pod, who had its slots when it was last asked. Only the pod's locks decide."""
        return {row["name"]: row["owners"] for row in self._database.rows(pods.select()) if row["owners"]}

    def _row(self, name: str) -> dict[str, Any]:
        return next(iter(self._database.rows(pods.select().where(pods.c.name == name))), {})

    def _set(self, name: str, **values: Any) -> None:
        update = pods.update().where(pods.c.name == name).values(**values)
        if not self._database.change(update) and not self._database.insert_once(pods, name=name, **values):
            self._database.change(update)
