"""Supervised fine-tuning, as TRL's SFTTrainer."""

from __future__ import annotations

from typing import Any

from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from podgate.trainer.cpu_loss import CpuTrainer
from podgate.trainer.encoding import Example
from podgate.trainer.methods import Loaded

Config = SFTConfig


def configure(recipe: dict[str, Any], arguments: dict[str, Any]) -> SFTConfig:
    own = {"dataset_kwargs": {"skip_prepare_dataset": True}, "max_length": None}
    return SFTConfig(**{**arguments, **recipe["train"]["settings"], **own})


def build_trainer(loaded: Loaded, callbacks: list[TrainerCallback]) -> Any:
    kind = CpuTrainer if loaded.arguments["use_cpu"] else SFTTrainer
    trainer = kind(
        model=loaded.model,
        args=configure(loaded.recipe, loaded.arguments),
        train_dataset=_dataset(loaded.items["train"]),
        eval_dataset=_dataset(loaded.items["dev"]) if "dev" in loaded.items else None,
        processing_class=loaded.tokenizer,
        callbacks=callbacks,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def _dataset(examples: list[Example]) -> Dataset:
    return Dataset.from_list([vars(example) for example in examples])
