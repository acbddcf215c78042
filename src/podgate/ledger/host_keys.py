"""SSH host keys, pinned by pod name because addresses change."""

import time

from podgate.ledger.database import Database
from podgate.ledger.tables import host_keys


class HostKeys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def pin(self, name: str, offered: str) -> str:
        """The key pinned under this name. On first use that is the one offered."""
        if pinned := self.pinned(name):
            return pinned
        self._database.insert_once(host_keys, name=name, key=offered, pinned_at=time.time())
        return str(self.pinned(name))

    def pinned(self, name: str) -> str | None:
        rows = self._database.rows(host_keys.select().where(host_keys.c.name == name))
        return str(rows[0]["key"]) if rows else None

    def replace(self, name: str, offered: str) -> str:
        self._database.change(
            host_keys.update().where(host_keys.c.name == name).values(key=offered, pinned_at=time.time())
        )
        return self.pin(name, offered)

    def forget(self, name: str) -> None:
        """The next key that is offered under this name is pinned."""
        self._database.change(host_keys.delete().where(host_keys.c.name == name))
