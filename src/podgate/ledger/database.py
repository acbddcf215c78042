"""Open the ledger's database, at the schema that this version uses."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, IntegrityError, SQLAlchemyError

from podgate.errors import PodgateError, UsageError

REVISION = "0003"
ALONE_LOCK = 0x706F6467


class Database:
    def __init__(self, url: str) -> None:
        try:
            self._engine = sa.create_engine(url, poolclass=sa.NullPool, json_serializer=_as_json)
        except (SQLAlchemyError, ImportError, ValueError) as error:
            reason = (
                f"its driver is not installed ({error})" if isinstance(error, ImportError) else "it is no URL"
            )
            fix = "Give an SQLAlchemy URL such as postgresql+psycopg://user:password@host/podgate."
            raise UsageError("ledger.url", f"PODGATE_LEDGER_URL cannot be used: {reason}", fix) from None
        if self._engine.dialect.name == "sqlite":
            sa.event.listen(self._engine, "connect", _prepare_sqlite)
        with self.reading() as connection:
            current = _revision(connection) == REVISION
        if not current:
            self._migrate()

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            shown = self._engine.url.set(query={})  # A password can be given there too.
            message = f"The ledger {shown} cannot be used: {str(error.orig).splitlines()[0]}"
            fix = "Check that it is reachable and its disk has room. If it is damaged, restore a copy."
            raise PodgateError("ledger.unavailable", message, fix) from None

    @contextlib.contextmanager
    def transaction(self, alone: bool = False) -> Iterator[sa.Connection]:
        """Of those that ask to be `alone`, one runs at a time. In SQLite all do."""
        with self.reading() as connection:
            if connection.dialect.name == "sqlite":
                # A transaction that reads first cannot wait for the write lock later.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif alone:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(ALONE_LOCK)))
            yield connection
            connection.commit()

    def insert_once(self, table: sa.Table, **values: Any) -> bool:
        """Insert a row unless one with its primary key is there. Says whether it did."""
        try:
            with self.transaction() as connection:
                connection.execute(table.insert().values(**values))
        except IntegrityError:
            if not self.rows(table.select().where(*(key == values[key.name] for key in table.primary_key))):
                raise
            return False
        return True

    def rows(self, query: sa.Executable) -> list[dict[str, Any]]:
        with self.reading() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def change(self, statement: sa.Update | sa.Delete) -> bool:
        """Run the statement, and say whether it matched a row."""
        with self.transaction() as connection:
            return connection.execute(statement).rowcount > 0

    def _migrate(self) -> None:
        from alembic import command, config, util  # Slow to import, and seldom needed.

        settings = config.Config()
        settings.set_main_option(
            "script_location", str(Path(__file__).parent / "migrations").replace("%", "%%")
        )
        with self.transaction(alone=True) as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                message = f"The ledger has format {_revision(connection)}, and this podgate knows {REVISION}"
                raise PodgateError("ledger.newer", message, "Upgrade podgate.") from None


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _prepare_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # Transactions begin where `Database.transaction` says.
    connection.execute("PRAGMA busy_timeout = 60000")
    connection.execute("PRAGMA foreign_keys = ON")
    # On macOS a plain fsync leaves the bytes in the drive's cache.
    connection.execute("PRAGMA fullfsync = ON")


def _as_json(value: Any) -> str:
    """PostgreSQL refuses NaN, which JSON does not have."""
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))
