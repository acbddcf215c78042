"""Alembic migrations. `podgate.ledger.database` applies them when it opens a ledger."""
