"""Direct preference optimization, as TRL's DPOTrainer. The reference is the stage's starting policy."""

from dataclasses import dataclass
from typing import Any

import torch
from peft import PeftModel
from transformers import TrainerCallback
from trl.trainer.dpo_config import DPOConfig
from trl.trainer.dpo_trainer import DPOTrainer
from trl.trainer.utils import pad

from podgate.agent.messages import Recipe, Settings
from podgate.trainer import upstream
from podgate.trainer.distributed import ranks, strategies
from podgate.trainer.distributed.exchange import as_first_says
from podgate.trainer.encoding import IGNORED, Pair
from podgate.trainer.methods import Loaded
from podgate.trainer.methods.base import AlsoSave
from podgate.trainer.methods.stepping import Stepping, require_plannable, settings_for_trl
from podgate.trainer.models.base_model import language_model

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

    def __call__(self, rows: list[Any]) -> dict[str, torch.Tensor]:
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


class Trainer(Stepping, upstream.EncodedPairs, DPOTrainer):
    ref_model: Any

    def __init__(self, loaded: Loaded, reference: Any, callbacks: list[TrainerCallback]) -> None:
        config, self._reference = configure(loaded.recipe, loaded.arguments), reference
        multiple: Any = AUTO_MULTIPLE if config.pad_to_multiple_of == "auto" else config.pad_to_multiple_of
        if config.sync_ref_model:
            saving = AlsoSave(MOVED_REFERENCE, lambda path: torch.save(reference.state_dict(), path))
            callbacks = [saving, *callbacks]
            if loaded.resumed:
                reference.load_state_dict(torch.load(loaded.resumed / MOVED_REFERENCE, map_location="cpu"))
        options = {"ref_model": reference, "data_collator": Collator(multiple), "callbacks": callbacks}
        super().__init__(loaded, _as_row, args=config, **options)
        if config.precompute_ref_log_probs:
            self.ref_model = self._reference = None

    def weight_of(self, item: Pair) -> int:
        return 1

    def setting_that_needs_batches(self) -> str | None:
        """The sft loss is a mean over a micro-batch's chosen tokens."""
        return next((f"loss_type {kind}" for kind in self.loss_types if kind in (*SORTING, "sft")), None)

    def create_accelerator_and_postprocess(self) -> None:
        """The first moment at which the reference can be sharded. TRL then leaves it as it is."""
        super().create_accelerator_and_postprocess()
        if self._reference is not None and self.is_fsdp_enabled:
            strategies.shard_reference(self._reference, self.accelerator)


def configure(recipe: Recipe, arguments: Settings) -> DPOConfig:
    config = DPOConfig(**{**arguments, **settings_for_trl(recipe), "max_length": None})
    require_plannable(config, recipe)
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
    trainer = Trainer(loaded, reference, callbacks)
    if not separate and as_first_says(not ranks.rank() and _changes_nothing(model)):
        model.delete_adapter(REFERENCE_ADAPTER)  # TRL then turns the adapter off instead, which is faster.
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


def _as_row(pair: Pair) -> dict[str, dict[str, list[int]]]:
    return {side: vars(getattr(pair, side)) for side in SIDES}
