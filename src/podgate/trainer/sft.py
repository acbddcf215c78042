"""Supervised fine-tuning, as TRL's SFTTrainer."""

from __future__ import annotations

from typing import Any

from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from podgate.trainer.cpu_loss import CpuTrainer
from podgate.trainer.encoding import Example


def build_trainer(
    model: Any,
    tokenizer: Any,
    examples: dict[str, list[Example]],
    arguments: dict[str, Any],
    callbacks: list[TrainerCallback],
) -> Any:
    kind = CpuTrainer if arguments["use_cpu"] else SFTTrainer
    trainer = kind(
        model=model,
        args=SFTConfig(**arguments, dataset_kwargs={"skip_prepare_dataset": True}, max_length=None),
        train_dataset=_dataset(examples["train"]),
        eval_dataset=_dataset(examples["dev"]) if "dev" in examples else None,
        processing_class=tokenizer,
        callbacks=callbacks,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def _dataset(examples: list[Example]) -> Dataset:
    return Dataset.from_list([vars(example) for example in examples])
