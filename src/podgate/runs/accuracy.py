"""Measure a tool-calling adapter's decisions against its base model's, on the pod that holds it."""

from typing import Any

from podgate.agent import venv_call
from podgate.fleet.lab import Lab
from podgate.ledger.checkpoints import Checkpoint
from podgate.runs.inputs import data_store
from podgate.runs.probe import PROBE_SECONDS, send_bundle, send_data


def measure_accuracy(lab: Lab, checkpoint: Checkpoint) -> dict[str, Any]:
    """Counts of rows and of right decisions, on the eval split that the run froze."""
    place = checkpoint.held("pod")[0]
    manifest, link = checkpoint.manifest, lab.link(lab.fleet.pod(place.name))
    sha256 = manifest["data"]["eval"]["sha256"]
    request = {
        **{key: manifest[key] for key in ("base_model", "device", "dtype")},
        "adapter": place.path,
        "data": send_data(link, data_store(lab.fleet) / f"{sha256}.jsonl", sha256),
    }
    program = [send_bundle(lab, link), "evaluate"]
    return dict(link.remote(venv_call.ask, PROBE_SECONDS + 30)(link.site, program, request, PROBE_SECONDS))
