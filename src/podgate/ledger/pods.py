"""What was last seen of each pod."""

import time
from collections.abc import Mapping
from typing import TypedDict

from pydantic import BaseModel

from podgate.ledger.database import Database
from podgate.ledger.tables import pods


class Audited(BaseModel):
    """A pod as an audit left it."""

    run: str | None = None
    healthy: bool = True
    findings: list[str] = []
    versions: dict[str, str] = {}
    commit: str | None = None


class Owners(TypedDict):
    slots: dict[str, str | None]
    at: float


class Pods:
    def __init__(self, database: Database) -> None:
        self._database = database

    def volume(self, name: str) -> str | None:
        return next((row["volume"] for row in self._database.rows(pods.select().filter_by(name=name))), None)

    def note_volume(self, name: str, marker: str | None) -> None:
        if marker and marker != self.volume(name):
            self._set("volume", {name: marker})

    def audited(self) -> dict[str, Audited]:
        return {
            row["name"]: Audited(**row["audited"])
            for row in self._database.rows(pods.select())
            if row["audited"]
        }

    def note_audits(self, states: dict[str, Audited]) -> None:
        self._set("audited", {name: state.model_dump() for name, state in states.items()})

    def note_owners(self, slots: dict[str, dict[str, str | None]]) -> None:
        self._set("owners", {name: {"slots": its, "at": time.time()} for name, its in slots.items()})

    def owners(self) -> dict[str, Owners]:
        """For each pod, who had its slots when it was last asked. Only the pod's locks decide."""
        return {row["name"]: row["owners"] for row in self._database.rows(pods.select()) if row["owners"]}

    def _set(self, column: str, by_pod: Mapping[str, object]) -> None:
        """One transaction serves all pods that have a row: a commit for each would take a fleet seconds."""
        updates = {
            name: pods.update().filter_by(name=name).values({column: by_pod[name]}) for name in sorted(by_pod)
        }
        with self._database.transaction() as connection:
            new = [name for name, update in updates.items() if not connection.execute(update).rowcount]
        for name in new:
            if not self._database.insert_once(pods, name=name, **{column: by_pod[name]}):
                self._database.change(updates[name])
