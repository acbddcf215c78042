"""Measure a tool-calling adapter's decisions against its base model's, on the pod that holds it."""

from typing import Any

from podgate.fleet.lab import Lab
from podgate.ledger.checkpoints import Checkpoint
from podgate.runs.inputs import data_store
from podgate.runs.probe import ask_trainer, send_data


def measure_accuracy(lab: Lab, checkpoint: Checkpoint) -> dict[str, Any]:
    """Counts of rows and of right decisions, on the eval split that the run froze."""
    manifest, link = checkpoint.manifest, lab.link(lab.fleet.pod(checkpoint.pod))
    sha256 = manifest["data"]["eval"]["sha256"]
    request = {
        **{key: manifest[key] for key in ("base_model", "device", "dtype")},
        "adapter": checkpoint.path,
        "data": send_data(link, data_store(lab.fleet) / f"{sha256}.jsonl", sha256),
    }
    return dict(ask_trainer(link, "evaluate", request))
