"""A recipe as TRL's SFTTrainer. Importing this module imports the whole training stack."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import Any

from datasets import Dataset
from peft import LoraConfig
from transformers import PrinterCallback, TrainerCallback, TrainerState
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from podgate.trainer import base_model
from podgate.trainer.cpu_loss import CpuTrainer
from podgate.trainer.encoding import Example, longest
from podgate.trainer.problems import Problem
from podgate.trainer.progress import Progress

MICRO_BATCH_TOKENS = 4096
# transformers' own "constant" ignores warmup_steps.
SCHEDULERS = {"constant": "constant_with_warmup"}


class StepRecorder(TrainerCallback):
    """Keeps each optimizer step's loss and time, and ends the run at a loss that is not finite."""

    def __init__(self, progress: Progress) -> None:
        self.losses: list[float] = []
        self.seconds = 0.0
        self._progress = progress
        self._step_began = 0.0

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._progress.enter("training", max_steps=state.max_steps)

    def on_step_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        self._step_began = time.monotonic()

    def on_log(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if "loss" not in logs:
            return
        # Reading the loss has waited for the GPU, and the step's checkpoint is not yet being written.
        self.seconds += time.monotonic() - self._step_began
        step, rate = state.global_step, logs["learning_rate"]
        print(f"step {step}/{state.max_steps} loss={logs['loss']:.6g} lr={rate:.3g}", flush=True)
        self.losses.append(finite(logs["loss"], f"at step {step}"))
        self._progress.note(step=step, epoch=state.epoch, loss=logs["loss"], lr=rate)


def finite(loss: float, where: str) -> float:
    if not math.isfinite(loss):
        raise Problem(
            "train.diverged",
            f"The loss is {loss} {where}.",
            "Lower train.learning_rate or add train.warmup_steps; at step 1, suspect the base model.",
        )
    return loss


def build_trainer(
    manifest: dict[str, Any],
    model_folder: Path,
    tokenizer: Any,
    examples: dict[str, list[Example]],
    checkpoints: Path,
    recorder: StepRecorder,
) -> Any:
    adapter = manifest["recipe"]["adapter"]
    # Weights that train stay in float32, under autocast: bfloat16 would round small updates away.
    weights_dtype = manifest["dtype"] if adapter else "float32"
    kind = CpuTrainer if manifest["device"] == "cpu" else SFTTrainer
    trainer = kind(
        model=base_model.load_weights(model_folder, weights_dtype, manifest["device"]),
        args=_settings(manifest, max(map(longest, examples.values())), checkpoints),
        train_dataset=_dataset(examples["train"]),
        eval_dataset=_dataset(examples["dev"]) if "dev" in examples else None,
        processing_class=tokenizer,
        peft_config=_lora(adapter) if adapter else None,
        callbacks=[recorder],
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def micro_batch_size(batch_size: int, longest_example: int) -> int:
    """The largest divisor of the batch that keeps one forward pass within a budget of tokens."""
    fits = max(1, MICRO_BATCH_TOKENS // longest_example)
    return max(size for size in range(1, fits + 1) if batch_size % size == 0)


def _settings(manifest: dict[str, Any], longest_example: int, checkpoints: Path) -> SFTConfig:
    train = manifest["recipe"]["train"]
    micro = train["micro_batch_size"] or micro_batch_size(train["batch_size"], longest_example)
    return SFTConfig(
        output_dir=str(checkpoints),
        seed=manifest["recipe"]["seed"],
        use_cpu=manifest["device"] == "cpu",
        bf16=manifest["dtype"] == "bfloat16",
        learning_rate=train["learning_rate"],
        lr_scheduler_type=SCHEDULERS.get(train["lr_scheduler"], train["lr_scheduler"]),
        warmup_steps=train["warmup_steps"],
        weight_decay=train["weight_decay"],
        num_train_epochs=train["epochs"],
        max_steps=train["max_steps"] or -1,
        per_device_train_batch_size=micro,
        per_device_eval_batch_size=micro,
        gradient_accumulation_steps=train["batch_size"] // micro,
        activation_checkpointing=train["gradient_checkpointing"],
        save_strategy="steps" if train["save_steps"] else "no",
        save_steps=train["save_steps"] or 0,
        dataset_kwargs={"skip_prepare_dataset": True},
        max_length=None,
        dataloader_pin_memory=manifest["device"] == "cuda",
        logging_steps=1,
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
    )


def _lora(adapter: dict[str, Any]) -> LoraConfig:
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=adapter["rank"],
        lora_alpha=adapter["alpha"],
        lora_dropout=adapter["dropout"],
        target_modules=adapter["target_modules"] or "all-linear",
    )


def _dataset(examples: list[Example]) -> Dataset:
    return Dataset.from_list([vars(example) for example in examples])
