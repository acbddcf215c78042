"""Versions of datasets: folders that are named by their content, appear whole, and never change."""

import contextlib
import hashlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from podgate.agent import files
from podgate.data import shapes
from podgate.data.reading import rows_of
from podgate.data.records import canonical
from podgate.data.sides import SIDES, Row
from podgate.data.summaries import Sidecar, rows_by_side
from podgate.errors import PodgateError, UsageError
from podgate.ledger.ledger import Ledger
from podgate.workspace.documents import suggestion
from podgate.workspace.folder import state_folder

SIDECAR = TypeAdapter(Sidecar)


@dataclass(frozen=True)
class Version:
    name: str
    id: str
    folder: Path

    def __str__(self) -> str:
        return f"{self.name}@{self.id}"

    @property
    def sidecar(self) -> Path:
        return self.folder / f"{self.name}.meta.json"

    def file(self, side: str) -> Path:
        return self.folder / f"{side}_{self.name}.jsonl"

    def files(self) -> dict[str, Path]:
        """The splits that have rows."""
        counts = rows_by_side(self.meta())
        return {side: self.file(side) for side in SIDES if counts[side] or side == "train"}

    def meta(self) -> Sidecar:
        with contextlib.suppress(OSError, ValueError):
            meta: Sidecar = json.loads(self.sidecar.read_bytes())
            SIDECAR.validate_python(meta, strict=True)
            if _id_of(meta) == self.id:
                return meta
        raise self._damaged()

    def rows(self) -> list[Row]:
        self.verify()
        return [
            Row(shapes.parse(raw), f"{self.file(side)}:{line}", inherited=side)
            for side in SIDES
            for line, raw in rows_of(self.file(side))
        ]

    def verify(self) -> None:
        meta = dict(self.meta())
        if not all(files.holds(str(self.file(side)), str(meta[f"{side}_sha256"])) for side in SIDES):
            raise self._damaged()

    def _damaged(self) -> PodgateError:
        message = f"{self.folder} is missing, or has changed since it was exported"
        fix = "Put it back from an archive, or export under another name."
        return PodgateError("data.changed", message, fix)


def _id_of(meta: Mapping[str, object]) -> str:
    keys = ("method", "tool_schema_hash", *(f"{side}_sha256" for side in SIDES))
    return hashlib.sha256(canonical([meta[key] for key in keys])).hexdigest()[:12]


def folder_of(root: Path, name: str) -> Path:
    return state_folder(root) / "datasets" / name


def find_version(root: Path, ledger: Ledger, written: str) -> Version:
    """NAME@VERSION, where the start of the version is enough, or NAME for the latest."""
    name, _, start = written.partition("@")
    known = ledger.datasets.all()
    ids = [entry.version for entry in known if entry.name == name]
    if not ids:
        names = {entry.name for entry in known}
        fix = suggestion(name, names) if names else "`podgate data export` makes one."
        raise UsageError("dataset.unknown", f"There is no dataset `{name}`", fix)
    matching = ids[-1:] if start in ("", "latest") else [one for one in ids if one.startswith(start)]
    if len(matching) != 1:
        message = f"`{written}` names {len(matching)} versions"
        raise UsageError("dataset.unknown", message, f"{name} has: {', '.join(ids)}.")
    return Version(name, matching[0], folder_of(root, name) / matching[0])


@contextlib.contextmanager
def staging(root: Path, name: str) -> Iterator[Version]:
    """A version in the making, which vanishes unless `publish` gives it its name."""
    folder_of(root, name).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=folder_of(root, name)) as scratch:
        yield Version(name, "", Path(scratch, "version"))


def publish(draft: Version, contents: Mapping[str, object]) -> Version:
    """`contents` has the keys of its sidecar, but for those that name it."""
    version = Version(draft.name, _id_of(contents), draft.folder.parent.parent / _id_of(contents))
    if version.folder.exists():
        version.verify()
        return version
    meta = {"format": 1, "name": draft.name, "version": version.id, **contents}
    SIDECAR.validate_python(meta, extra="forbid")
    files.write_atomically(str(draft.sidecar), [f"{json.dumps(meta, indent=2)}\n".encode()], mode=0o444)
    os.rename(draft.folder, version.folder)
    files.sync_folder(str(version.folder.parent))
    return version


def write_job_manifest(root: Path, version: Version, base_model: str) -> Path:
    """Its name has a random part, and it is never written over another."""
    meta = version.meta()
    job = f"{version.name}-{meta['method']}-{version.id}-{secrets.token_hex(4)}"
    path = root / "jobs" / f"{job}.json"
    manifest = {
        "job_id": job,
        "mode": meta["method"],
        "dataset": {
            "path": os.path.relpath(version.file("train"), path.parent),
            "content_digest": meta["train_digest"],
            "version": version.id,
            "record_count": meta["train_count"],
        },
        "base_ref": base_model,
        "checkpoint_plan": {"save_steps": 100, "save_total_limit": 2, "resume_from": None},
        "telemetry_sink": f"{job}.telemetry.json",
        "hyperparameters": {},
    }
    path.parent.mkdir(exist_ok=True)
    with path.open("x") as file:
        file.write(json.dumps(manifest, indent=2) + "\n")
    return path
