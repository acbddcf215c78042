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
            self._set("volume", {name: marker})

    def audited(self, name: str) -> dict[str, Any] | None:
        return self._row(name).get("audited")

    def note_audits(self, run_id: str, states: dict[str, dict[str, Any]]) -> None:
        self._set("audited", {name: {**state, "run": run_id} for name, state in states.items()})

    def note_owners(self, slots: dict[str, dict[str, str | None]]) -> None:
        self._set("owners", {name: {"slots": its, "at": time.time()} for name, its in slots.items()})

    def owners(self) -> dict[str, dict[str, Any]]:
        """For each pod, who had its slots when it was last asked. Only the pod's locks decide."""
        return {row["name"]: row["owners"] for row in self._database.rows(pods.select()) if row["owners"]}

    def _row(self, name: str) -> dict[str, Any]:
        return next(iter(self._database.rows(pods.select().where(pods.c.name == name))), {})

    def _set(self, column: str, by_pod: dict[str, Any]) -> None:
        """One transaction serves all pods that have a row: a commit for each would take a fleet seconds."""
        updates = {
            name: pods.update().filter_by(name=name).values({column: by_pod[name]}) for name in sorted(by_pod)
        }
        with self._database.transaction() as connection:
            new = [name for name, update in updates.items() if not connection.execute(update).rowcount]
        for name in new:
            if not self._database.insert_once(pods, name=name, **{column: by_pod[name]}):
                self._database.change(updates[name])
