"""Whether a model's data and files are still what its manifest says. No finding here can be allowed."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from podgate.agent import files
from podgate.agent.findings import Finding
from podgate.data import checking
from podgate.data.origins import Origin
from podgate.data.settings import DataChecks
from podgate.errors import PodgateError
from podgate.fleet.lab import Lab
from podgate.ledger.checkpoints import Checkpoint
from podgate.training.ancestry import is_whole
from podgate.training.inputs import data_store


def frozen_file(lab: Lab, model: Checkpoint, split: str) -> Path:
    return data_store(lab.fleet) / f"{model.manifest['data'][split]['sha256']}.jsonl"


def changed_data(lab: Lab, model: Checkpoint) -> Iterator[Finding]:
    """The user's own files, read afresh. That also restores a frozen copy that was lost."""
    for split, source in model.manifest["data_files"].items():
        frozen = frozen_file(lab, model, split)
        try:
            if told := model.manifest.get("data_origins", {}).get(split):
                source, origin = (
                    told["name"],
                    Origin(told["name"], list(map(Path, told["files"])), told["columns"]),
                )
                same = checking.digest_of(origin) == told["digest"]
            else:
                same = checking.still_holds(Path(source), frozen)
            why = "has changed"
        except PodgateError:
            same, why = False, "cannot be read"
        if not same:
            kept = f" The rows that were used are in {frozen}." * files.holds(str(frozen), frozen.stem)
            message = f"{source}, the {split} data of {model.id}, {why} since the training"
            yield Finding("data.changed", "error", message, f"Put it back as it was.{kept}")


def leaks(lab: Lab, model: Checkpoint, sealed: Path, rules: DataChecks) -> Iterator[Finding]:
    """Between a sealed set and what one stage trained on, whatever was allowed at the time."""
    paths = {split: frozen_file(lab, model, split) for split in model.manifest["data"] if split != "eval"}
    if not all(files.holds(str(path), path.stem) for path in paths.values()):
        message = f"The rows that {model.id} trained on are gone, so a leak cannot be ruled out"
        yield Finding("leakage.unknown", "unknown", message, "Restore .podgate/data from a backup.")
    elif paths:
        names = {"eval": "the sealed set", **{split: f"the {split} data of {model.id}" for split in paths}}
        strict = DataChecks(near=rules.near, similarity=rules.similarity)
        for finding in checking.check({**paths, "eval": sealed}, strict, names=names).findings:
            if finding.code.startswith("leakage."):
                yield dataclasses.replace(finding, fix="Train again without those rows.")


def changed_files(lab: Lab, model: Checkpoint) -> Iterator[Finding]:
    """Of each copy on a pod that the registry counts on."""
    for place in model.held("pod"):
        try:
            if not is_whole(lab, model, place):
                message = f"{place.path} is missing, or is no longer what was sealed as {model.id}"
                yield Finding("model.changed", "error", message, "Restore it from an archive.", place.name)
        except PodgateError as error:
            message = f"{model.id} could not be checked: {error}"
            yield Finding("model.unchecked", "unknown", message, "", place.name)
