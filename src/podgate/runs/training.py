"""Carry out an approved training: prepare its folder, read its progress, and judge its end."""

import hashlib
import json
import posixpath
from typing import Any

from podgate.agent import files, jobs
from podgate.errors import Blocked, PodError
from podgate.fleet.inventory import Pod
from podgate.fleet.jobs import Job, how_it_ended
from podgate.fleet.lab import Lab
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.gates import Operation
from podgate.ledger.runs import Progress
from podgate.runs import placement
from podgate.runs.inputs import data_store
from podgate.runs.manifest import Inputs, manifest_of, run_folder
from podgate.runs.probe import bundle_path, send_data

PROGRESS = "progress.json"
SUMMARY = "training_summary.json"


def pod_of(lab: Lab, operation: Operation) -> Pod:
    """The pod at today's address, with the workspace that was approved."""
    inputs = Inputs(**operation.plan.inputs)
    return lab.fleet.pod(inputs.pod).model_copy(update={"workspace": inputs.workspace})


def prepare(lab: Lab, operation: Operation) -> Job:
    """Put manifest and data on the pod. The bundle went there for the checks."""
    inputs, pod = Inputs(**operation.plan.inputs), pod_of(lab, operation)
    link, folder = lab.link(pod), run_folder(pod, operation.run_id)
    trainer = bundle_path(pod, inputs.bundle)
    if link.remote(jobs.status)(folder)["state"] == "absent":
        if not link.remote(files.holds)(trainer, inputs.bundle):
            raise PodError("train.failed", f"{trainer} is gone or changed", "Start a new run.", pod.name)
        for name, file in inputs.data.items():
            if name != "eval":
                send_data(link, data_store(lab.fleet) / f"{file.sha256}.jsonl", file.sha256)
        text = json.dumps(manifest_of(operation, pod), indent=2).encode() + b"\n"
        link.ensure(
            posixpath.join(folder, "run_manifest.json"), hashlib.sha256(text).hexdigest(), lambda: [text]
        )
    # -I keeps the user's site-packages and the current folder off the import path.
    return Job(folder, [inputs.python["executable"], "-I", "-u", trainer, "train", folder], claim=inputs.gpus)


def progress_of(status: jobs.Status) -> Progress:
    if status["state"] == "queued":
        return Progress(doing=f"queued: {status['detail']}")
    told = status["files"].get(PROGRESS) or {"status": "starting"}
    loss = f", loss {told['loss']:.3f}" if told.get("loss") is not None else ""
    doing = told["status"].replace("_", " ") + loss
    return Progress(doing=doing, done=told.get("step") or 0, total=told.get("max_steps") or None)


def summary_of(status: jobs.Status, operation: Operation) -> dict[str, Any]:
    """The summary of a job that ended well. For any other end, an error that says why."""
    pod = operation.plan.inputs["pod"]
    told = status["files"].get(PROGRESS) or {}
    if told.get("status") == placement.NO_CUDA:
        raise Blocked.by([placement.no_cuda(pod, "had none that torch could use at the launch")])
    if status["exit_status"] != 0 or not status["files"].get(SUMMARY):
        message = f"Training failed: {told.get('error') or how_it_ended(status)}"
        raise PodError("train.failed", message, f"`podgate logs {operation.run_id}` shows the log.", pod)
    return dict(status["files"][SUMMARY])


def register(lab: Lab, operation: Operation, summary: dict[str, Any]) -> Checkpoint:
    pod = pod_of(lab, operation)
    manifest = manifest_of(operation, pod)
    checkpoint = Checkpoint(
        id=f"{manifest['track']}-{operation.run_id.removeprefix('train-')}",
        run_id=operation.run_id,
        track=manifest["track"],
        pod=pod.name,
        path=summary["adapter_dir"],
        files=summary["files"],
        manifest=manifest,
    )
    lab.ledger.checkpoints.register(checkpoint)
    return checkpoint
