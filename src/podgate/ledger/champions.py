"""Each track's champion, as a list of moves that is only appended to."""

import time
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy.exc import IntegrityError

from podgate.ledger.checkpoints import Place
from podgate.ledger.database import Database
from podgate.ledger.tables import moves


class Move(BaseModel):
    track: str
    number: int  # One more than that of the move on which it was decided.
    run_id: str
    action: Literal["promote", "rollback"]
    model: str | None  # The champion from here on.
    by: str
    note: str
    evaluation: str | None = None
    place: Place | None = None  # Where it was published, with its card.
    created_at: float = Field(default_factory=time.time)


class Champions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def move(self, move: Move) -> bool:
        """False if the track has moved since. A run that has made its move makes no other."""
        try:
            self._database.insert_once(moves, **move.model_dump(mode="json"))
        except IntegrityError:
            if not self.of(run_id=move.run_id):
                raise
        return bool(self.of(run_id=move.run_id))

    def of(self, **same: str) -> list[Move]:
        """Those with these values, oldest first."""
        query = moves.select().filter_by(**same).order_by(moves.c.number)
        return [Move(**row) for row in self._database.rows(query)]

    def current(self, track: str) -> str | None:
        return next((move.model for move in reversed(self.of(track=track))), None)


def standing(history: list[Move]) -> list[Move]:
    """The promotions that no rollback has undone."""
    stack: list[Move] = []
    for move in history:
        stack = [*stack, move] if move.action == "promote" else stack[:-1]
    return stack
