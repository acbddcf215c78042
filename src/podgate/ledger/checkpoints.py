"""The registry of what training has made, and of the places that hold it."""

import time
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from podgate.errors import PodgateError, UsageError
from podgate.ledger.database import Database
from podgate.ledger.manifest import StoredManifest
from podgate.ledger.tables import checkpoints, places


class Place(BaseModel):
    kind: Literal["pod", "archive"]
    name: str
    path: str
    receipt: str | None = None
    revision: str | None = None
    source: str | None = None  # POD:PATH in the receipt, where that holds more than the model.
    gone: str | None = None  # Why it is no longer there.

    def __str__(self) -> str:
        return f"{self.name}:{self.path}"


class Checkpoint(BaseModel):
    id: str
    run_id: str
    stage: str
    track: str
    kind: Literal["adapter", "model", "files"]
    fingerprint: str
    parent: str | None
    dataset: str | None
    files: dict[str, str]  # SHA-256 by relative path.
    tensors: int  # How many were found, all finite.
    manifest: StoredManifest
    places: list[Place]
    created_at: float = Field(default_factory=time.time)

    def held(self, kind: str) -> list[Place]:
        return [place for place in self.places if place.kind == kind and not place.gone]

    @property
    def is_export(self) -> bool:
        return "export" in self.manifest

    def refuse_export(self) -> None:
        """What is done with the trained model must not pass for something done with its export."""
        if self.is_export:
            raise UsageError("model.unknown", f"{self.id} is an export of {self.parent}", "Name that model.")

    @property
    def is_reward_model(self) -> bool:
        return self.manifest.get("recipe", {}).get("method") == "reward"

    def refuse_reward_model(self) -> None:
        if self.is_reward_model:
            message = f"{self.id} is a reward model: it scores answers, and writes none"
            fix = f"Name a chat model. A ppo or grpo recipe takes this one as `reward: {{model: {self.id}}}`."
            raise UsageError("model.is_reward", message, fix)

    @property
    def status(self) -> str:
        if self.held("archive"):
            return "archived" if self.held("pod") else "retired"
        return "sealed" if self.held("pod") else "missing"


class Checkpoints:
    def __init__(self, database: Database) -> None:
        self._database = database

    def register(self, checkpoint: Checkpoint) -> Checkpoint:
        """Registering again changes nothing, and other files under the same id are refused."""
        if not checkpoint.files or (checkpoint.kind == "adapter" and not checkpoint.tensors):
            raise PodgateError(
                "model.empty", f"{checkpoint.id} has no tensors", "Check adapter.target_modules."
            )
        self._database.insert_once(checkpoints, **checkpoint.model_dump(exclude={"places"}))
        if self.get(checkpoint.id).files != checkpoint.files:
            message = f"{checkpoint.id} is registered with other files"
            raise PodgateError("model.changed", message, f"`podgate lineage {checkpoint.id}` checks them.")
        for place in checkpoint.places:
            self._database.insert_once(places, checkpoint_id=checkpoint.id, **place.model_dump())
        return self.get(checkpoint.id)

    def set_place(self, identifier: str, place: Place) -> None:
        if not self._database.insert_once(places, checkpoint_id=identifier, **place.model_dump()):
            row = places.update().filter_by(checkpoint_id=identifier, kind=place.kind, name=place.name)
            self._database.change(row.values(**place.model_dump()))

    def lose_pod(self, pod: str, why: str) -> None:
        self._database.change(places.update().filter_by(kind="pod", name=pod, gone=None).values(gone=why))

    def find(self, identifier: str) -> Checkpoint | None:
        return next(iter(self._select(checkpoints.c.id == identifier)), None)

    def get(self, identifier: str) -> Checkpoint:
        """By its own id, or by that of a run that ended in just one."""
        if found := self.find(identifier):
            return found
        made = self.of_run(identifier)
        last = [one for one in made if one.id not in {other.parent for other in made}]
        if len(last) == 1:
            return last[0]
        if last:
            fix = f"Name one of them: {', '.join(one.id for one in last)}."
            raise UsageError("model.unknown", f"{identifier} made {len(last)} models", fix)
        raise UsageError(
            "model.unknown", f"No model is registered for `{identifier}`", "`podgate models` lists them."
        )

    def of_run(self, run_id: str) -> list[Checkpoint]:
        return self._select(checkpoints.c.run_id == run_id)

    def exports_of(self, identifier: str) -> list[Checkpoint]:
        return [one for one in self._select(checkpoints.c.parent == identifier) if one.is_export]

    def with_fingerprint(self, fingerprint: str) -> list[Checkpoint]:
        return self._select(checkpoints.c.fingerprint == fingerprint)

    def holders(self) -> set[str]:
        """The pods that have any."""
        query = sa.select(places.c.name).filter_by(kind="pod", gone=None).distinct()
        return {row["name"] for row in self._database.rows(query)}

    def ids(self) -> list[str]:
        return [row["id"] for row in self._database.rows(sa.select(checkpoints.c.id))]

    def all(self) -> list[Checkpoint]:
        return self._select(sa.true())

    def _select(self, condition: sa.ColumnElement[bool]) -> list[Checkpoint]:
        found = self._database.rows(checkpoints.select().where(condition).order_by(checkpoints.c.created_at))
        held: dict[str, list[Place]] = {}
        for row in self._database.rows(sa.select(places).join(checkpoints).where(condition)):
            held.setdefault(row["checkpoint_id"], []).append(Place(**row))
        return [Checkpoint(**row, places=held.get(row["id"], [])) for row in found]
