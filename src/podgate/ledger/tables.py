"""The ledger's tables. A change here needs a migration, and a test compares the two."""

from sqlalchemy import (
    JSON,
    Column,
    Float,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    TypeDecorator,
    UniqueConstraint,
    types,
)

from podgate.agent.findings import as_text


class Text(TypeDecorator[str]):
    """Anyone's text. What a database cannot hold is spelt out."""

    impl, cache_ok = types.Text, True

    def process_bind_param(self, value: str | None, dialect: object) -> str | None:
        return value and as_text(value).replace("\0", "\\x00")


metadata = MetaData()

runs = Table(
    "runs",
    metadata,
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

gates = Table(
    "gates",
    metadata,
    Column("id", String, primary_key=True),
    Column("run_id", String, ForeignKey("runs.id"), nullable=False),
    Column("number", Integer, nullable=False, server_default="1"),
    Column("digest", String, nullable=False),
    Column("plan", JSON, nullable=False),
    Column("status", String, nullable=False, index=True),
    Column("created_at", Float, nullable=False),
    UniqueConstraint("run_id", "number", name="one_gate_a_turn"),
)

# The primary key allows one decision a gate.
decisions = Table(
    "decisions",
    metadata,
    Column("gate_id", String, ForeignKey("gates.id"), primary_key=True),
    Column("choice", String, nullable=False),
    Column("by", Text, nullable=False),
    Column("note", Text, nullable=False),
    Column("decided_at", Float, nullable=False),
)

# The keys allow no operation without a decision, and no decision spent twice.
operations = Table(
    "operations",
    metadata,
    Column("run_id", String, ForeignKey("runs.id"), nullable=False, index=True),
    Column("gate_id", String, ForeignKey("decisions.gate_id"), primary_key=True),
    Column("plan", JSON, nullable=False),
    Column("created_at", Float, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("pod", String, primary_key=True),
    Column("folder", String, primary_key=True),
    Column("created_at", Float, nullable=False),
    Column("run_id", String, ForeignKey("runs.id"), nullable=False, index=True),
)

checkpoints = Table(
    "checkpoints",
    metadata,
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

places = Table(
    "places",
    metadata,
    Column("checkpoint_id", String, ForeignKey("checkpoints.id"), primary_key=True),
    Column("kind", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("path", Text, nullable=False),
    Column("receipt", String),
    Column("revision", String),
    Column("source", Text),
    Column("gone", Text),
)

# The key gives each try at a stage one pod, however many processes watch the run.
attempts = Table(
    "attempts",
    metadata,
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

notes = Table(
    "notes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", String, ForeignKey("runs.id"), nullable=False, index=True),
    Column("text", Text, nullable=False),
    Column("by", Text, nullable=False),
    Column("created_at", Float, nullable=False),
)

host_keys = Table(
    "host_keys",
    metadata,
    Column("name", String, primary_key=True),
    Column("key", Text, nullable=False),
    Column("pinned_at", Float, nullable=False),
)

pods = Table(
    "pods",
    metadata,
    Column("name", String, primary_key=True),
    Column("volume", String),
    Column("audited", JSON),
    Column("owners", JSON),
)

# A training has several receipts, each under the run's id and a suffix.
receipts = Table(
    "receipts",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("pod", String, primary_key=True),
    Column("content", LargeBinary, nullable=False),
    Column("summary", JSON, nullable=False),
    Column("created_at", Float, nullable=False),
)

datasets = Table(
    "datasets",
    metadata,
    Column("name", String, primary_key=True),
    Column("version", String, primary_key=True),
    Column("inventory", Text),
    Column("sources", JSON, nullable=False),
    Column("exported_at", Float, nullable=False),
)

evaluations = Table(
    "evaluations",
    metadata,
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

# A track's champion is the model of its last move. The key lets only one of two racing moves be that.
moves = Table(
    "moves",
    metadata,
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

notices = Table(
    "notices",
    metadata,
    Column("key", String, primary_key=True),
    Column("block", String, primary_key=True),
    Column("subject", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("taken_at", Float),
    Column("sent_at", Float, index=True),
    Column("created_at", Float, nullable=False),
)

# `holds` is the pod's name until the machine is gone, so that no two have it at once.
rentals = Table(
    "rentals",
    metadata,
    Column("token", String, primary_key=True),
    Column("run_id", String, ForeignKey("runs.id"), nullable=False, index=True),
    Column("holds", String, unique=True),
    Column("record", JSON, nullable=False),
    Column("created_at", Float, nullable=False),
)
