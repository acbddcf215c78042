"""A run or its rehearsal, from the manifest to the summary."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podgate.agent.files import write_json
from podgate.trainer import base_model, devices
from podgate.trainer.attempt import Attempt, read_document
from podgate.trainer.base_model import Pin
from podgate.trainer.encoding import Encoder, Example, longest
from podgate.trainer.history import History
from podgate.trainer.problems import as_problem
from podgate.trainer.progress import Progress, now

READ_SPLITS = ("train", "dev")


@dataclass(frozen=True)
class Loaded:
    base: Pin
    model: Any
    tokenizer: Any
    examples: dict[str, list[Example]]
    arguments: dict[str, Any]


def train(run_dir: Path) -> None:
    _conduct(run_dir, _train)


def rehearse(run_dir: Path) -> None:
    _conduct(run_dir, _rehearse)


def _conduct(run_dir: Path, work: Callable[[Attempt, Progress], dict[str, Any]]) -> None:
    """Leaves a final status in progress.json however it ends, and a summary only on success."""
    started = time.monotonic()
    summary_file = run_dir / "training_summary.json"
    summary_file.unlink(missing_ok=True)
    manifest = read_document(run_dir / "run_manifest.json")
    progress = Progress(run_dir, manifest["track"])
    try:
        with progress.kept_fresh():
            attempt = Attempt(run_dir, manifest, read_document(run_dir / "launch.json"))
            attempt.require_same_environment()
            devices.claim(manifest["device"])
            progress.enter("loading_model")
            summary = work(attempt, progress)
        write_json(
            str(summary_file), {**summary, "minutes": (time.monotonic() - started) / 60, "finished": now()}
        )
    except KeyboardInterrupt:
        progress.enter("cancelled")
        raise
    except Exception as error:
        problem = as_problem(error)
        status = devices.NO_CUDA if problem.code == devices.NO_CUDA else "failed"
        with contextlib.suppress(OSError):  # On a full disk, the first error is the one to tell.
            progress.enter(status, error=str(problem), code=problem.code)
        raise
    progress.enter("done")


def _train(attempt: Attempt, progress: Progress) -> dict[str, Any]:
    from podgate.trainer import output, sft, weights
    from podgate.trainer.checkpoints import Checkpoints
    from podgate.trainer.recorder import Recorder
    from podgate.trainer.settings import SeedEachStep

    resumed = attempt.checkpoint()
    history = History.load(resumed) if resumed else History()
    resumed_from = history.step if resumed else None
    recorder = Recorder(attempt.folder, progress, history)
    loaded = _load(attempt, resumed)
    checkpoints = Checkpoints(attempt, loaded.base, resumed, history, progress)
    callbacks = [SeedEachStep(), recorder, checkpoints]
    trainer = sft.build_trainer(loaded.model, loaded.tokenizer, loaded.examples, loaded.arguments, callbacks)
    model = trainer.model
    if resumed and history.step == history.max_steps:
        # Resumed at its last step, Trainer would take one more.
        model = weights.restore(model, resumed)
    else:
        trainer.train(resume_from_checkpoint=str(resumed) if resumed else None)

    best_step = history.best_with_present() or history.step
    progress.enter("saving", eval_loss=history.dev_loss(best_step))
    if best_step != history.step:
        model = weights.restore(model, checkpoints.best_weights())
    saved = output.save(model, loaded.tokenizer, loaded.base, attempt.folder)
    seal = output.seal(saved, attempt.manifest["fingerprint"], best_step)
    return {
        **_summary(attempt, loaded, history),
        "eval_loss": history.dev_loss(best_step),
        "best_step": best_step,
        "resumed_from": resumed_from,
        "adapter_dir": str(saved),
        "seal": seal,
        "files": seal["files"],
        "dry_run": False,
    }


def _rehearse(attempt: Attempt, progress: Progress) -> dict[str, Any]:
    from podgate.trainer import sft
    from podgate.trainer.recorder import Recorder
    from podgate.trainer.rehearsal import Rehearsal

    recorder = Recorder(attempt.folder, progress, History())
    loaded = _load(attempt, None)
    rows = loaded.examples["train"]
    rehearsal = Rehearsal([len(row.input_ids) for row in rows], loaded.arguments, recorder)
    batch = {"train": [rows[row] for row in rehearsal.rows]}
    trainer = sft.build_trainer(
        loaded.model, loaded.tokenizer, batch, rehearsal.arguments, [recorder, rehearsal]
    )
    trainer.train()
    measured = rehearsal.measurements(trainer, has_dev="dev" in loaded.examples)
    return {
        **_summary(attempt, loaded, recorder.history),
        "epochs": attempt.recipe["train"]["epochs"],
        "train_loss": measured["loss"],
        "eval_loss": None,
        "adapter_dir": None,
        "rehearsal": measured,
        "dry_run": True,
    }


def _load(attempt: Attempt, resumed: Path | None) -> Loaded:
    from podgate.trainer import settings, weights

    manifest = attempt.manifest
    if folder := attempt.earlier_result("model"):
        base = Pin(name=str(folder), revision=None, digest=None)
    else:
        base, folder = manifest["base_model"], base_model.fetch(manifest["base_model"])
    tokenizer = base_model.load_tokenizer(base["name"], folder)
    encoder = Encoder(tokenizer)
    examples = {
        split: _examples(attempt, encoder, split) for split in READ_SPLITS if manifest["data"].get(split)
    }
    model = weights.load(manifest, base, folder, attempt.earlier_result("adapter"), resumed)
    arguments = settings.training_arguments(attempt, max(map(longest, examples.values())))
    return Loaded(base, model, tokenizer, examples, arguments)


def _examples(attempt: Attempt, encoder: Encoder, split: str) -> list[Example]:
    examples, problems = encoder.split(split, attempt.data(split), attempt.recipe["train"]["max_length"])
    if problems:
        raise problems[0]
    return examples


def _summary(attempt: Attempt, loaded: Loaded, history: History) -> dict[str, Any]:
    manifest, recipe = attempt.manifest, attempt.recipe
    device = loaded.model.device.type
    return {
        "job_name": recipe["job_name"] or recipe["name"],
        "base_model": manifest["base_model"]["name"],
        "train_examples": len(loaded.examples["train"]),
        "dev_examples": len(loaded.examples.get("dev", [])),
        "eval_examples": (manifest["data"].get("eval") or {}).get("rows", 0),
        "epochs": history.epoch,
        "learning_rate": recipe["train"]["learning_rate"],
        "seed": recipe["seed"],
        "git_sha": (manifest.get("git") or {}).get("sha"),
        "train_loss": statistics.fmean(history.losses),
        "losses": history.losses,
        "dev_losses": history.dev_losses,
        "train_seconds": history.seconds,
        "micro_batch_size": loaded.arguments["per_device_train_batch_size"],
        "device": device,
        "dtype": manifest["dtype"],
        "peak_memory_bytes": devices.peak_memory_bytes(device),
    }
