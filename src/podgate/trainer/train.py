"""A run or its rehearsal, from the manifest to the summary."""

import dataclasses
import functools
import gc
import statistics
from pathlib import Path

from podgate.agent.messages import Pin, Summary
from podgate.trainer import devices, output
from podgate.trainer.attempt import Attempt
from podgate.trainer.checkpoints import Checkpoints
from podgate.trainer.distributed import ranks
from podgate.trainer.distributed.strategies import Shards
from podgate.trainer.encoding import SPLITS, chat
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.splits import Splitter, rule_of
from podgate.trainer.history import History
from podgate.trainer.methods import Loaded, form_of, makes_scores, method_of, settings
from podgate.trainer.models import base_model, merging, model_files, weights
from podgate.trainer.progress import Progress
from podgate.trainer.recorder import Recorder
from podgate.trainer.rehearsal import Rehearsal


def train(attempt: Attempt, progress: Progress) -> Summary | None:
    """Only the first process has a summary."""
    resumed, fingerprint = attempt.checkpoint(), attempt.manifest["fingerprint"]
    history = History.load(resumed) if resumed else History()
    resumed_from = history.step if resumed else None
    recorder = Recorder(attempt.folder, progress, history)
    base, base_folder = _base(attempt, progress)
    loaded = _load(attempt, base, base_folder, resumed, progress)
    checkpoints = Checkpoints(attempt, base, resumed, history, progress)
    shards = Shards(attempt.manifest, loaded.model)
    callbacks = [settings.SeedEachStep(), shards, recorder, checkpoints]
    trainer = method_of(attempt.recipe).build_trainer(loaded, callbacks)
    # Resumed at its last step, Trainer would take one more.
    finished = resumed if history.step == history.max_steps else None
    if not finished:
        trainer.train(resume_from_checkpoint=str(resumed) if resumed else None)

    best_step = history.best_with_present() or history.step
    progress.enter(status="saving", eval_loss=history.dev_loss(best_step))
    with output.gathered(trainer, attempt.folder, best_step == history.step and not finished) as present:
        if ranks.rank():
            return None
        source = present or (finished if best_step == history.step else None) or checkpoints.best_weights()
        saved = output.save(source, base, attempt.folder, move=bool(present))
    chat.save(loaded.tokenizer, saved, base_folder)
    seal = output.seal(saved, fingerprint, best_step)
    if attempt.recipe["merge"] or (attempt.recipe["adapter"] and makes_scores(attempt.recipe)):
        saved = merging.merge(loaded, base_folder, saved)
        seal = output.seal(saved, fingerprint, best_step)
    return {
        **_summary(loaded, history),
        **trainer.record,
        "eval_loss": history.dev_loss(best_step),
        "best_step": best_step,
        "parameters_held": shards.record,
        "resumed_from": resumed_from,
        "adapter_dir": str(saved),
        "seal": seal,
        "files": seal["files"],
    }


def rehearse(attempt: Attempt, progress: Progress) -> Summary:
    recorder = Recorder(attempt.folder, progress, History())
    base, base_folder = _base(attempt, progress)
    loaded = _load(attempt, base, base_folder, None, progress)
    if (judge := attempt.manifest["reward_model"]) and not (judge["revision"] or judge["digest"]):
        loaded = dataclasses.replace(loaded, judge=base_folder)  # An earlier stage is yet to make it of this.
    rehearsal = Rehearsal(loaded, recorder)
    trial = dataclasses.replace(
        loaded, items={"train": rehearsal.items}, arguments=rehearsal.arguments, rehearsed=loaded.items
    )
    trainer = method_of(attempt.recipe).build_trainer(trial, [recorder, rehearsal])
    trainer.train()
    measured = rehearsal.measurements(trainer)
    return {
        **_summary(loaded, recorder.history),
        **trainer.record,
        "epochs": attempt.recipe["train"]["epochs"],
        "train_loss": measured["loss"],
        "rehearsal": measured,
        "dry_run": True,
    }


def _base(attempt: Attempt, progress: Progress) -> tuple[Pin, Path]:
    """With the folder that holds its weights."""
    if folder := attempt.earlier_result("model"):
        return Pin(name=str(folder), revision=None, digest=None), folder
    return attempt.manifest["base_model"], model_files.fetch(attempt.manifest["base_model"], progress)


def _load(attempt: Attempt, base: Pin, folder: Path, resumed: Path | None, progress: Progress) -> Loaded:
    manifest, recipe = attempt.manifest, attempt.recipe
    progress.note(status="loading_model")
    tokenizer, frozen = chat.load_tokenizer(base["name"], folder, manifest.get("chat"), recipe)
    encoder = Encoder(tokenizer, frozen["closing"])
    splitter = Splitter(encoder, form_of(recipe), recipe["train"]["max_length"], rule_of(recipe))
    splits = {name: splitter.read(name, attempt.data(name)) for name in filter(manifest["data"].get, SPLITS)}
    for problem in splitter.problems(splits, base_model.context_at(folder)):
        raise problem
    items = {name: split.items for name, split in splits.items()}
    arguments = settings.training_arguments(manifest, attempt.folder, settings.tokens_a_row(recipe, items))
    earlier = attempt.earlier_result("adapter")
    load = functools.partial(weights.load, manifest, arguments, base, folder, earlier)
    model = load(resumed)
    # Should memory run out from here on, the controller knows what to lower.
    progress.enter(status="loading_model", micro_batch_size=arguments["per_device_train_batch_size"])
    gc.set_threshold(700)  # The imports are done, and a tensor in a cycle holds memory.
    script, judge = attempt.launch["reward_script"], attempt.judge()
    return Loaded(
        manifest, model, lambda: load(None), tokenizer, items, arguments, script, resumed, judge=judge
    )


def _summary(loaded: Loaded, history: History) -> Summary:
    manifest, recipe = loaded.manifest, loaded.recipe
    return {
        "job_name": recipe["job_name"] or recipe["name"],
        "method": recipe["method"],
        "base_model": manifest["base_model"]["name"],
        "train_examples": len(loaded.items["train"]),
        "dev_examples": len(loaded.items.get("dev", [])),
        "eval_examples": manifest["data"]["eval"]["rows"] if "eval" in manifest["data"] else 0,
        "epochs": history.epoch,
        "learning_rate": recipe["train"]["learning_rate"],
        "seed": recipe["seed"],
        "git_sha": manifest["git"]["sha"] if manifest["git"] else None,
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
        "eval_loss": None,
        "adapter_dir": None,
        "dry_run": False,
    }
