"""Direct preference optimization, as TRL's DPOTrainer. The reference is the stage's starting policy."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from datasets import Dataset
from peft import PeftModel
from transformers import TrainerCallback
from trl.trainer import dpo_trainer
from trl.trainer.dpo_config import DPOConfig
from trl.trainer.dpo_trainer import DPOTrainer
from trl.trainer.utils import pad

from podgate.trainer import ranks, strategies
from podgate.trainer.encoding import IGNORED, Pair
from podgate.trainer.methods import Loaded
from podgate.trainer.stepping import Stepping, require_plannable
from podgate.trainer.tree import language_model

Config = DPOConfig
# TRL names its loss types only in the middle of a step.
WITH_ANY_DIVERGENCE = (
    *("sigmoid", "sigmoid_norm", "hinge", "ipo", "exo_pair"),
    *("robust", "discopop", "sft", "udpo"),
)
LOSS_TYPES = (
    *WITH_ANY_DIVERGENCE,
    *("nca_pair", "bco_pair", "sppo_hard", "aot", "aot_unpaired", "apo_zero", "apo_down"),
)
DIVERGENCES = ("reverse_kl", "forward_kl", "js_divergence", "alpha_divergence")
SORTING = ("aot", "aot_unpaired")
AUTO_MULTIPLE = 128  # As TRL pads for cuDNN's attention.
SIDES = ("chosen", "rejected")
REFERENCE_ADAPTER = "ref"  # TRL's frozen copy of the starting adapter.
MOVED_REFERENCE = "reference.pt"


@dataclass
class Collator:
    """TRL's own scores all that follows the prompt, and so also the tool results within a side."""

    multiple: int | None

    def __call__(self, rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        sides = [row[side] for side in SIDES for row in rows]
        tokens = [torch.tensor(side["input_ids"]) for side in sides]
        scored = [(torch.tensor(side["labels"]) != IGNORED).long() for side in sides]
        precomputed = [name for name in rows[0] if name not in SIDES]
        return {
            "input_ids": pad(tokens, 0, "right", self.multiple),
            "attention_mask": pad([torch.ones_like(row) for row in tokens], 0, "right", self.multiple),
            "completion_mask": pad(scored, 0, "right", self.multiple),
            **{name: torch.tensor([row[name] for row in rows]) for name in precomputed},
        }


class Trainer(Stepping, DPOTrainer):
    def weight_of(self, item: Pair) -> int:
        return 1

    def setting_that_needs_batches(self) -> str | None:
        """The sft loss is a mean over a micro-batch's chosen tokens."""
        return next((f"loss_type {kind}" for kind in self.loss_types if kind in (*SORTING, "sft")), None)

    def _prepare_dataset(self, dataset: Any, *arguments: Any, **options: Any) -> Any:
        return dataset

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        super()._save_optimizer_and_scheduler(output_dir)
        if self.args.sync_ref_model and self.args.should_save:
            torch.save(self.ref_model.state_dict(), Path(output_dir, MOVED_REFERENCE))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if self.args.sync_ref_model and checkpoint:
            self.ref_model.load_state_dict(torch.load(Path(checkpoint, MOVED_REFERENCE), map_location="cpu"))


def configure(recipe: dict[str, Any], arguments: dict[str, Any]) -> DPOConfig:
    config = DPOConfig(**{**arguments, **recipe["train"]["settings"], "max_length": None})
    require_plannable(config)
    _require_a_loss(config)
    sharded = recipe["resources"]["strategy"] in ranks.SHARDED
    if config.sync_ref_model and (recipe["adapter"] or config.precompute_ref_log_probs or sharded):
        raise ValueError(
            "sync_ref_model needs `adapter: none`, the ddp strategy and no precompute_ref_log_probs"
        )
    # TRL hands the values on in a file that only one process can find. Computed in each step, they are the same.
    if ranks.is_launched():
        config.precompute_ref_log_probs = False
    return config


def build_trainer(loaded: Loaded, callbacks: list[TrainerCallback]) -> Any:
    adapter, model = loaded.recipe["adapter"], loaded.model
    # An adapter is as it starts until Trainer resumes it. But trained biases belong to the base model.
    separate = not adapter or adapter["bias"] != "none"
    reference = language_model(loaded.starting_model()).requires_grad_(False).eval() if separate else None
    config = configure(loaded.recipe, loaded.arguments)
    multiple: Any = AUTO_MULTIPLE if config.pad_to_multiple_of == "auto" else config.pad_to_multiple_of
    with strategies.sharing_out_references(dpo_trainer):
        trainer = Trainer(
            model=model,
            ref_model=reference,
            args=config,
            data_collator=Collator(multiple),
            train_dataset=_dataset(loaded.items["train"]),
            eval_dataset=_dataset(loaded.items["dev"]) if "dev" in loaded.items else None,
            processing_class=loaded.tokenizer,
            callbacks=callbacks,
        )
    if config.precompute_ref_log_probs:
        trainer.ref_model = None
    if not separate and broadcast_object_list([not ranks.rank() and _changes_nothing(model)])[0]:
        model.delete_adapter(REFERENCE_ADAPTER)  # TRL then turns the adapter off instead, which is faster.
    trainer.adopt(loaded)
    return trainer


def _require_a_loss(config: DPOConfig) -> None:
    kinds, smoothing = config.loss_type, config.label_smoothing
    if not kinds or any(kind not in LOSS_TYPES for kind in kinds):
        raise ValueError(f"loss_type must be among {', '.join(sorted(LOSS_TYPES))}, not {kinds}")
    if config.f_divergence_type not in DIVERGENCES:
        raise ValueError(f"f_divergence_type must be one of {', '.join(DIVERGENCES)}")
    if config.f_divergence_type != "reverse_kl" and not set(kinds) <= set(WITH_ANY_DIVERGENCE):
        raise ValueError(f"f_divergence_type works only with {', '.join(WITH_ANY_DIVERGENCE)}")
    if config.use_weighting and set(kinds) & set(SORTING):
        raise ValueError("use_weighting does not work with the aot losses")
    if "exo_pair" in kinds and smoothing <= 0:
        raise ValueError("exo_pair needs label_smoothing above 0, such as 0.001")
    if {"robust", "udpo"} & set(kinds) and not 0 <= smoothing < 0.5:
        raise ValueError("robust and udpo need label_smoothing from 0 to below 0.5")
    if config.beta <= 0:
        raise ValueError("beta must be above 0")


def _changes_nothing(model: PeftModel) -> bool:
    """A new LoRA adapter has zeros as one of the two factors of each product."""
    config: Any = model.peft_config["default"]
    if config.use_dora or config.modules_to_save or config.trainable_token_indices:
        return False
    zeroed = (
        weight for name, weight in model.named_parameters() if "lora_B" in name or "embedding_A" in name
    )
    return all(weight.numel() and not weight.any() for weight in zeroed)  # A shard may be empty.


def _dataset(pairs: list[Pair]) -> Dataset:
    return Dataset.from_list([{side: vars(getattr(pair, side)) for side in SIDES} for pair in pairs])
