"""One attempt at a run: its manifest, which never changes, and launch.json, which has this pod's paths."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from podgate.agent import seals
from podgate.agent.files import holds, read_json
from podgate.agent.messages import Launch, Manifest, Recipe
from podgate.trainer import libraries
from podgate.trainer.problems import Problem

FORMAT = 1


@dataclass(frozen=True)
class Attempt:
    folder: Path
    manifest: Manifest
    launch: Launch

    @property
    def recipe(self) -> Recipe:
        return self.manifest["recipe"]

    def require_same_environment(self) -> None:
        changes = [
            f"{name} is {libraries.version(name) or 'missing'}, not {wanted}"
            for name, wanted in self.manifest["libraries"].items()
            if libraries.version(name) != wanted
        ]
        if os.path.realpath(sys.prefix) != os.path.realpath(self.launch["python"]):
            changes.insert(0, f"the venv is {sys.prefix}, not {self.launch['python']}")
        if changes:
            raise Problem(
                "run.changed",
                f"The environment changed after the run was planned: {'; '.join(changes)}.",
                "Restore it, or start a new run.",
            )

    def data(self, split: str) -> str:
        path = self.launch["data"].get(split) or ""
        if not holds(path, self.manifest["data"][split]["sha256"]):
            raise Problem(
                "data.changed",
                f"The {split} data at {path} is missing, or differs from what was approved.",
                "Start a new run, which sends it again.",
            )
        return path

    def earlier_result(self, kind: Literal["model", "adapter"]) -> Path | None:
        """The model or the adapter that this run starts from, if any."""
        folder = self.launch[kind]
        return verified_result(folder, kind) if folder else None

    def judge(self) -> Path | None:
        """The reward model, if podgate has trained it."""
        folder = self.launch.get("reward_model")
        return verified_result(folder, "model") if folder else None

    def checkpoint(self) -> Path | None:
        """The checkpoint to resume from, if any."""
        folder = self.launch["resume"]
        if not folder:
            return None
        if verified_checkpoint(folder)["fingerprint"] != self.manifest["fingerprint"]:
            raise Problem("run.changed", f"{folder} was made under another manifest.", "Start a new run.")
        return Path(folder)


def read_document(path: Path) -> Any:
    try:
        document = read_json(str(path))
    except ValueError:
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise Problem(
            "run.manifest",
            f"{path.parent} has no {path.name} of format {FORMAT}.",
            "Start the run with `podgate train`.",
        )
    return document


def verified_result(folder: str, kind: seals.Kind) -> Path:
    seal = seals.whole(folder)
    if seal is None or seal["kind"] != kind:
        raise Problem(
            "model.changed",
            f"{folder} is not a sealed {kind}, or its files differ from its seal.",
            "Restore it from the archive, or run the stage that made it again.",
        )
    return Path(folder)


def verified_checkpoint(folder: str) -> seals.Seal:
    seal = seals.whole(folder)
    if seal is None:
        raise damaged_checkpoint(folder)
    return seal


def damaged_checkpoint(folder: str | Path) -> Problem:
    return Problem(
        "checkpoint.damaged",
        f"{folder} is not sealed, or its files differ from its seal.",
        "Resume the run, which takes the newest whole checkpoint.",
    )
