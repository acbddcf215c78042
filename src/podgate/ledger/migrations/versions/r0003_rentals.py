"""Rented machines."""

from alembic import op
from sqlalchemy import JSON, Column, Float, ForeignKey, String

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "rentals",
        Column("token", String, primary_key=True),
        Column("run_id", String, ForeignKey("runs.id"), nullable=False, index=True),
        Column("holds", String, unique=True),
        Column("record", JSON, nullable=False),
        Column("created_at", Float, nullable=False),
    )
