"""What people are to be told: once for each event and block, however many flows see the event."""

import time

import sqlalchemy as sa
from pydantic import BaseModel

from podgate.ledger.database import Database
from podgate.ledger.tables import notices

# A sender that has not finished by then has failed or died, and another may try.
RETRY_SECONDS = 120
GIVE_UP_SECONDS = 24 * 3600


class Notice(BaseModel):
    key: str
    block: str
    subject: str
    body: str


class Notices:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, notice: Notice) -> None:
        self._database.insert_once(notices, **notice.model_dump(), created_at=time.time())

    def due(self) -> list[Notice]:
        recent = notices.c.created_at > time.time() - GIVE_UP_SECONDS
        query = notices.select().where(_is_due(), recent).order_by(notices.c.created_at)
        return [Notice(**row) for row in self._database.rows(query)]

    def take(self, notice: Notice) -> bool:
        """Of two senders, one gets it."""
        return self._database.change(_row(notice).where(_is_due()).values(taken_at=time.time()))

    def settle(self, notice: Notice, sent: bool) -> None:
        self._database.change(_row(notice).values(taken_at=None, sent_at=time.time() if sent else None))


def _row(notice: Notice) -> sa.Update:
    return notices.update().filter_by(key=notice.key, block=notice.block)


def _is_due() -> sa.ColumnElement[bool]:
    free = sa.or_(notices.c.taken_at.is_(None), notices.c.taken_at < time.time() - RETRY_SECONDS)
    return sa.and_(notices.c.sent_at.is_(None), free)
