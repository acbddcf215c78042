"""Copy a whole ledger, as it is at one moment, into an empty one."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import sqlalchemy as sa

from podgate.agent import credentials
from podgate.errors import UsageError
from podgate.ledger.database import Database
from podgate.ledger.tables import metadata, runs

# Digests and seals stand for these, and podgate lets no secret into them.
FROZEN = ("plan", "manifest", "content")


def copy(source: Database, target: Database, filtered: Callable[[Any], Any] = lambda value: value) -> None:
    with source.reading() as reading, target.transaction(alone=True) as writing:
        if writing.execute(runs.select().limit(1)).first():
            raise UsageError(
                "file.exists", "The ledger to be filled has runs already", "Name an empty database."
            )
        is_sqlite = reading.dialect.name == "sqlite"
        reading.exec_driver_sql("BEGIN" if is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        for table in metadata.sorted_tables:
            # Notes get new numbers, in their order, so that PostgreSQL's counter is right.
            order = table.autoincrement_column
            query = sa.select(*(column for column in table.c if column is not table.autoincrement_column))
            for row in _parents_first(reading.execute(query.order_by(order)).mappings()):
                values = {
                    key: one if key in FROZEN else filtered(one)
                    for key, one in row.items()
                    if one is not None
                }
                writing.execute(table.insert(), values)


def _parents_first(rows: Iterable[sa.RowMapping]) -> Iterator[sa.RowMapping]:
    """A model names its parent, and the clocks of two machines need not agree on which was first."""
    waiting, done = list[sa.RowMapping](), {None}
    for row in rows:
        waiting.append(row)
        while ready := [one for one in waiting if one.get("parent") in done]:
            waiting = [one for one in waiting if one.get("parent") not in done]
            done.update(one.get("id") for one in ready)
            yield from ready
    yield from waiting


def without_credentials(value: Any) -> Any:
    """A note, or a line of a pod's log in a finding, may have one."""
    if isinstance(value, dict):
        return {key: without_credentials(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(without_credentials, value))
    while isinstance(value, str) and (found := next(credentials.find(value), None)):
        value = f"{value[: found[1]]}[{found[0].upper()}]{value[found[2] :]}"
    return value
