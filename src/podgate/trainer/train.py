"""A run or its rehearsal, from the manifest to the summary."""

from __future__ import annotations

import dataclasses
import functools
import gc
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from podgate.agent import run_folder
from podgate.agent.files import write_json
from podgate.trainer import base_model, chat, devices, launcher, ranks
from podgate.trainer.attempt import Attempt, read_document
from podgate.trainer.base_model import Pin
from podgate.trainer.encoding import Encoder, form_of
from podgate.trainer.history import History
from podgate.trainer.lifeline import Node
from podgate.trainer.methods import Loaded, method_of
from podgate.trainer.progress import Progress

READ_SPLITS = ("train", "dev")


def train(run_dir: Path, node: Node | None) -> None:
    _conduct(run_dir, node, _train)


def rehearse(run_dir: Path, node: Node | None) -> None:
    _conduct(run_dir, node, _rehearse)


def _conduct(run_dir: Path, node: Node | None, work: Callable[[Attempt, Progress], dict[str, Any]]) -> None:
    """Leaves a final status in progress.json however it ends, and a summary only on success."""
    started = time.monotonic()
    summary_file = run_dir / run_folder.SUMMARY
    summary_file.unlink(missing_ok=True)
    manifest = read_document(run_dir / run_folder.MANIFEST)
    if launcher.is_needed(manifest):
        launcher.launch(run_dir, manifest, node)
        return
    progress = Progress(run_dir, manifest["track"])
    with progress.to_the_end(), launcher.noting_failure(run_dir):
        attempt = Attempt(run_dir, manifest, read_document(run_dir / run_folder.LAUNCH))
        attempt.require_same_environment()
        devices.claim(manifest["device"])
        progress.enter("loading_model")
        summary = work(attempt, progress)
        if ranks.rank() == 0:
            ended = {"minutes": (time.monotonic() - started) / 60, "finished": run_folder.now()}
            write_json(str(summary_file), {**summary, **ended})


def _train(attempt: Attempt, progress: Progress) -> dict[str, Any]:
    from podgate.trainer import merging, output
    from podgate.trainer.checkpoints import Checkpoints
    from podgate.trainer.recorder import Recorder
    from podgate.trainer.settings import SeedEachStep
    from podgate.trainer.strategies import Shards

    resumed, fingerprint = attempt.checkpoint(), attempt.manifest["fingerprint"]
    history = History.load(resumed) if resumed else History()
    resumed_from = history.step if resumed else None
    recorder = Recorder(attempt.folder, progress, history)
    loaded, base_folder = _load(attempt, resumed, progress)
    checkpoints = Checkpoints(attempt, loaded.base, resumed, history, progress)
    shards = Shards(attempt.manifest, loaded.model)
    trainer = method_of(attempt.recipe).build_trainer(loaded, [SeedEachStep(), shards, recorder, checkpoints])
    # Resumed at its last step, Trainer would take one more.
    finished = resumed if history.step == history.max_steps else None
    if not finished:
        trainer.train(resume_from_checkpoint=str(resumed) if resumed else None)

    best_step = history.best_with_present() or history.step
    progress.enter("saving", eval_loss=history.dev_loss(best_step))
    with output.gathered(trainer, attempt.folder, best_step == history.step and not finished) as present:
        if ranks.rank():
            return {}
        source = present or (finished if best_step == history.step else None) or checkpoints.best_weights()
        saved = output.save(source, loaded.base, attempt.folder, move=bool(present))
    chat.save(loaded.tokenizer, saved, base_folder)
    seal = output.seal(saved, fingerprint, best_step)
    if attempt.recipe["merge"]:
        saved = merging.merge(loaded, base_folder, saved)
        seal = output.seal(saved, fingerprint, best_step)
    return {
        **_summary(loaded, history, trainer),
        "eval_loss": history.dev_loss(best_step),
        "best_step": best_step,
        "parameters_held": shards.record,
        "resumed_from": resumed_from,
        "adapter_dir": str(saved),
        "seal": seal,
        "files": seal["files"],
        "dry_run": False,
    }


def _rehearse(attempt: Attempt, progress: Progress) -> dict[str, Any]:
    from podgate.trainer.recorder import Recorder
    from podgate.trainer.rehearsal import Rehearsal

    recorder = Recorder(attempt.folder, progress, History())
    loaded, _ = _load(attempt, None, progress)
    rehearsal = Rehearsal(loaded, recorder)
    trial = dataclasses.replace(
        loaded, items={"train": rehearsal.items}, arguments=rehearsal.arguments, rehearsed=loaded.items
    )
    trainer = method_of(attempt.recipe).build_trainer(trial, [recorder, rehearsal])
    trainer.train()
    measured = rehearsal.measurements(trainer)
    return {
        **_summary(loaded, recorder.history, trainer),
        "epochs": attempt.recipe["train"]["epochs"],
        "train_loss": measured["loss"],
        "eval_loss": None,
        "adapter_dir": None,
        "rehearsal": {**measured, **getattr(trainer, "record", {})},
        "dry_run": True,
    }


def _load(attempt: Attempt, resumed: Path | None, progress: Progress) -> tuple[Loaded, Path]:
    """Also returns the folder with the base's weights."""
    from podgate.trainer import settings, weights

    manifest = {**attempt.manifest, "reward_script": attempt.launch["reward_script"]}  # As on this pod.
    if folder := attempt.earlier_result("model"):
        base = Pin(name=str(folder), revision=None, digest=None)
    else:
        base, folder = manifest["base_model"], base_model.fetch(manifest["base_model"], progress)
    progress.note(status="loading_model")
    is_adapter = bool(attempt.recipe["adapter"] and not attempt.recipe["merge"])
    tokenizer, frozen = chat.load_tokenizer(base["name"], folder, manifest.get("chat"), adapter=is_adapter)
    encoder = Encoder(tokenizer, frozen["closing"])
    items = {split: _items(attempt, encoder, split) for split in READ_SPLITS if manifest["data"].get(split)}
    arguments = settings.training_arguments(manifest, attempt.folder, settings.tokens_a_row(manifest, items))
    load = functools.partial(
        weights.load, manifest, arguments, base, folder, attempt.earlier_result("adapter")
    )
    model = load(resumed)
    # Should memory run out from here on, the controller knows what to lower.
    progress.enter("loading_model", micro_batch_size=arguments["per_device_train_batch_size"])
    gc.set_threshold(700)  # The imports are done, and a tensor in a cycle holds memory.
    return Loaded(manifest, base, model, lambda: load(None), tokenizer, items, arguments), folder


def _items(attempt: Attempt, encoder: Encoder, split: str) -> list[Any]:
    recipe = attempt.recipe
    items, problems = encoder.split(
        split, attempt.data(split), recipe["train"]["max_length"], form_of(recipe)
    )
    if problems:
        raise problems[0]
    return items


def _summary(loaded: Loaded, history: History, trainer: Any) -> dict[str, Any]:
    manifest, recipe = loaded.manifest, loaded.recipe
    return {
        "job_name": recipe["job_name"] or recipe["name"],
        "method": recipe["method"],
        "base_model": manifest["base_model"]["name"],
        "train_examples": len(loaded.items["train"]),
        "dev_examples": len(loaded.items.get("dev", [])),
        "eval_examples": (manifest["data"].get("eval") or {}).get("rows", 0),
        "epochs": history.epoch,
        "learning_rate": recipe["train"]["learning_rate"],
        "seed": recipe["seed"],
        "git_sha": (manifest.get("git") or {}).get("sha"),
        "train_loss": statistics.fmean(history.losses),
        "losses": history.losses,
        "dev_losses": history.dev_losses,
        "metrics": history.metrics,
        "train_seconds": history.seconds,
        "micro_batch_size": loaded.arguments["per_device_train_batch_size"],
        "processes": ranks.world_size(manifest),
        "device": manifest["device"],
        "dtype": manifest["dtype"],
        "peak_memory_bytes": devices.peak_memory_bytes(manifest["device"]),
        **getattr(trainer, "record", {}),
    }
