"""One run, from its manifest to its summary."""

from __future__ import annotations

import statistics
import time
from pathlib import Path
from typing import Any

from podgate.agent.files import hash_folder, holds, read_json, write_json
from podgate.trainer import base_model, devices
from podgate.trainer.encoding import Encoder, Example
from podgate.trainer.problems import Problem, explain
from podgate.trainer.progress import Progress, now

MANIFEST_FORMAT = 1
READ_SPLITS = ("train", "dev")


def train(run_dir: Path) -> None:
    """Leaves a final status in progress.json however it ends, and a summary only on success."""
    manifest = read_json(str(run_dir / "run_manifest.json"))
    if not isinstance(manifest, dict) or manifest.get("format") != MANIFEST_FORMAT:
        raise Problem(
            "run.manifest",
            f"{run_dir} has no run_manifest.json of format {MANIFEST_FORMAT}.",
            "Start the run with `podgate train`.",
        )
    progress = Progress(run_dir, manifest["track"])
    try:
        with progress.kept_fresh():
            summary = _run(run_dir, manifest, progress)
        write_json(str(run_dir / "training_summary.json"), summary)
    except KeyboardInterrupt:
        progress.enter("cancelled")
        raise
    except Exception as error:
        blocked = isinstance(error, Problem) and error.code == devices.NO_CUDA
        progress.enter(devices.NO_CUDA if blocked else "failed", error=explain(error))
        raise
    progress.enter("done")


def _run(run_dir: Path, manifest: dict[str, Any], progress: Progress) -> dict[str, Any]:
    started = time.monotonic()
    recipe, model, data = manifest["recipe"], manifest["base_model"], manifest["data"]
    devices.claim(manifest["device"])

    progress.enter("loading_model")
    folder = base_model.fetch(model)
    tokenizer = base_model.load_tokenizer(model["name"], folder)
    encoder = Encoder(tokenizer)
    examples = {
        split: _examples(encoder, split, data[split], recipe["train"]["max_length"])
        for split in READ_SPLITS
        if data.get(split)
    }

    from podgate.trainer import output, sft

    steps = sft.StepRecorder(progress)
    trainer = sft.build_trainer(manifest, folder, tokenizer, examples, run_dir / "checkpoints", steps)
    trainer.train()

    eval_loss = None
    if "dev" in examples:
        progress.enter("evaluating")
        eval_loss = sft.finite(trainer.evaluate()["eval_loss"], "on the dev data")

    progress.enter("saving", eval_loss=eval_loss)
    saved = output.save(trainer.model, tokenizer, model, run_dir)
    return {
        "job_name": recipe["name"],
        "base_model": model["name"],
        "train_examples": len(examples["train"]),
        "dev_examples": len(examples.get("dev", [])),
        "eval_examples": (data.get("eval") or {}).get("rows", 0),
        "epochs": trainer.state.epoch,
        "learning_rate": recipe["train"]["learning_rate"],
        "seed": recipe["seed"],
        "git_sha": (manifest.get("git") or {}).get("sha"),
        "train_loss": statistics.fmean(steps.losses),
        "eval_loss": eval_loss,
        "losses": steps.losses,
        "train_seconds": steps.seconds,
        "micro_batch_size": trainer.args.per_device_train_batch_size,
        "device": trainer.model.device.type,
        "dtype": "bfloat16" if trainer.args.bf16 else "float32",
        "adapter_dir": str(saved),
        "files": hash_folder(str(saved)),
        "minutes": (time.monotonic() - started) / 60,
        "finished": now(),
        "dry_run": False,
    }


def _examples(encoder: Encoder, split: str, file: dict[str, Any], max_length: int) -> list[Example]:
    if not holds(file["path"], file["sha256"]):
        raise Problem(
            "data.changed",
            f"The {split} data at {file['path']} is missing, or differs from what was approved.",
            "Start a new run, which sends it again.",
        )
    examples, problems = encoder.split(split, file["path"], max_length)
    if problems:
        raise problems[0]
    return examples
