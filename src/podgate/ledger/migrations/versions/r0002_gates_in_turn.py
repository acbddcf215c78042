"""A run can hold several gates in turn, each with its operation."""

from alembic import op
from sqlalchemy import JSON, Column, Float, ForeignKey, Integer, String, Text, UniqueConstraint

revision = "0002"
down_revision = "0001"

# Each refers to the one before it.
COLUMNS = {
    "gates": "id, run_id, digest, plan, status, created_at",
    "decisions": 'gate_id, choice, "by", note, decided_at',
    "operations": "run_id, gate_id, plan, created_at",
}


def upgrade() -> None:
    """SQLite can neither drop a key nor replace a table that others refer to, so all three are made anew."""
    for table in reversed(COLUMNS):
        op.execute(f"CREATE TABLE old_{table} AS SELECT * FROM {table}")
        op.drop_table(table)
    op.create_table(
        "gates",
        Column("id", String, primary_key=True),
        Column("run_id", String, ForeignKey("runs.id"), nullable=False),
        Column("number", Integer, nullable=False, server_default="1"),
        Column("digest", String, nullable=False),
        Column("plan", JSON, nullable=False),
        Column("status", String, nullable=False, index=True),
        Column("created_at", Float, nullable=False),
        UniqueConstraint("run_id", "number", name="one_gate_a_turn"),
    )
    op.create_table(
        "decisions",
        Column("gate_id", String, ForeignKey("gates.id"), primary_key=True),
        Column("choice", String, nullable=False),
        Column("by", Text, nullable=False),
        Column("note", Text, nullable=False),
        Column("decided_at", Float, nullable=False),
    )
    op.create_table(
        "operations",
        Column("run_id", String, ForeignKey("runs.id"), nullable=False, index=True),
        Column("gate_id", String, ForeignKey("decisions.gate_id"), primary_key=True),
        Column("plan", JSON, nullable=False),
        Column("created_at", Float, nullable=False),
    )
    for table, columns in COLUMNS.items():
        op.execute(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM old_{table}")
        op.drop_table(f"old_{table}")
