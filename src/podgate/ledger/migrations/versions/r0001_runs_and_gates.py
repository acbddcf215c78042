"""The first schema."""

from alembic import op
from sqlalchemy import JSON, Column, Float, ForeignKey, Integer, LargeBinary, String, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        Column("id", String, primary_key=True),
        Column("kind", String, nullable=False),
        Column("subject", Text, nullable=False),
        Column("status", String, nullable=False, index=True),
        Column("flow_run_id", String, nullable=False, unique=True),
        Column("findings", JSON, nullable=False),
        Column("result", JSON, nullable=False),
        Column("progress", JSON),
        Column("created_at", Float, nullable=False, index=True),
        Column("seen_at", Float, nullable=False),
    )
    op.create_table(
        "gates",
        Column("id", String, primary_key=True),
        Column("run_id", String, ForeignKey("runs.id"), nullable=False, unique=True),
        Column("digest", String, nullable=False),
        Column("plan", JSON, nullable=False),
        Column("status", String, nullable=False, index=True),
        Column("created_at", Float, nullable=False),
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
        Column("run_id", String, ForeignKey("runs.id"), primary_key=True),
        Column("gate_id", String, ForeignKey("decisions.gate_id"), nullable=False, unique=True),
        Column("plan", JSON, nullable=False),
        Column("created_at", Float, nullable=False),
    )
    op.create_table(
        "checkpoints",
        Column("id", String, primary_key=True),
        Column("run_id", String, ForeignKey("runs.id"), nullable=False, index=True),
        Column("stage", String, nullable=False),
        Column("track", String, nullable=False, index=True),
        Column("kind", String, nullable=False),
        Column("fingerprint", String, nullable=False, index=True),
        Column("parent", String, ForeignKey("checkpoints.id")),
        Column("dataset", String),
        Column("files", JSON, nullable=False),
        Column("tensors", Integer, nullable=False),
        Column("manifest", JSON, nullable=False),
        Column("created_at", Float, nullable=False),
    )
    op.create_table(
        "places",
        Column("checkpoint_id", String, ForeignKey("checkpoints.id"), primary_key=True),
        Column("kind", String, primary_key=True),
        Column("name", String, primary_key=True),
        Column("path", Text, nullable=False),
        Column("receipt", String),
        Column("revision", String),
        Column("source", Text),
        Column("gone", Text),
    )
    op.create_table(
        "attempts",
        Column("run_id", String, ForeignKey("runs.id"), primary_key=True),
        Column("stage", String, primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("track", String, nullable=False, index=True),
        Column("setup", JSON, nullable=False),
        Column("manifest", JSON, nullable=False),
        Column("seconds", Float, nullable=False),
        Column("ending", JSON(none_as_null=True)),
        Column("created_at", Float, nullable=False),
    )
    op.create_table(
        "notes",
        Column("id", Integer, primary_key=True),
        Column("run_id", String, ForeignKey("runs.id"), nullable=False, index=True),
        Column("text", Text, nullable=False),
        Column("by", Text, nullable=False),
        Column("created_at", Float, nullable=False),
    )
    op.create_table(
        "host_keys",
        Column("name", String, primary_key=True),
        Column("key", Text, nullable=False),
        Column("pinned_at", Float, nullable=False),
    )
    op.create_table(
        "jobs",
        Column("pod", String, primary_key=True),
        Column("folder", String, primary_key=True),
        Column("created_at", Float, nullable=False),
        Column("run_id", String, ForeignKey("runs.id"), nullable=False, index=True),
    )
    op.create_table(
        "pods",
        Column("name", String, primary_key=True),
        Column("volume", String),
        Column("audited", JSON),
        Column("owners", JSON),
    )
    op.create_table(
        "receipts",
        Column("run_id", String, primary_key=True),
        Column("pod", String, primary_key=True),
        Column("content", LargeBinary, nullable=False),
        Column("summary", JSON, nullable=False),
        Column("created_at", Float, nullable=False),
    )
    op.create_table(
        "datasets",
        Column("name", String, primary_key=True),
        Column("version", String, primary_key=True),
        Column("inventory", Text),
        Column("sources", JSON, nullable=False),
        Column("exported_at", Float, nullable=False),
    )
    op.create_table(
        "evaluations",
        Column("run_id", String, ForeignKey("runs.id"), primary_key=True),
        Column("track", String, nullable=False, index=True),
        Column("exam", String, nullable=False, index=True),
        Column("eval_sha256", String, nullable=False, index=True),
        Column("candidate", String, ForeignKey("checkpoints.id"), index=True),
        Column("incumbent", String, ForeignKey("checkpoints.id")),
        Column("base_model", Text, nullable=False),
        Column("conditions", JSON, nullable=False),
        Column("subjects", JSON, nullable=False),
        Column("created_at", Float, nullable=False),
    )
    op.create_table(
        "moves",
        Column("track", String, primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("run_id", String, ForeignKey("runs.id"), nullable=False, unique=True),
        Column("action", String, nullable=False),
        Column("model", String, ForeignKey("checkpoints.id")),
        Column("by", Text, nullable=False),
        Column("note", Text, nullable=False),
        Column("evaluation", String, ForeignKey("evaluations.run_id")),
        Column("place", JSON(none_as_null=True)),
        Column("created_at", Float, nullable=False),
    )
    op.create_table(
        "notices",
        Column("key", String, primary_key=True),
        Column("block", String, primary_key=True),
        Column("subject", Text, nullable=False),
        Column("body", Text, nullable=False),
        Column("taken_at", Float),
        Column("sent_at", Float, index=True),
        Column("created_at", Float, nullable=False),
    )
