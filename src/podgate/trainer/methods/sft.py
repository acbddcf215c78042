"""Supervised fine-tuning, as TRL's SFTTrainer."""

from typing import Any

from transformers import TrainerCallback
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from podgate.agent.messages import Recipe, Settings
from podgate.trainer.encoding import Example
from podgate.trainer.methods import Loaded
from podgate.trainer.methods.stepping import Stepping, require_plannable, settings_for_trl

Config = SFTConfig
LOSS_TYPES = ("nll", "dft")


class Trainer(Stepping, SFTTrainer):
    def weight_of(self, item: Example) -> int:
        return item.labelled

    def setting_that_needs_batches(self) -> str | None:
        return "label_smoothing_factor" if self.args.label_smoothing_factor else None


def configure(recipe: Recipe, arguments: Settings) -> SFTConfig:
    own = {"dataset_kwargs": {"skip_prepare_dataset": True}, "max_length": None}
    config = SFTConfig(**{**arguments, **settings_for_trl(recipe), **own})
    require_plannable(config, recipe)
    if config.loss_type not in LOSS_TYPES:
        raise ValueError(f"loss_type must be one of {', '.join(LOSS_TYPES)}, not {config.loss_type!r}")
    return config


def build_trainer(loaded: Loaded, callbacks: list[TrainerCallback]) -> Any:
    return Trainer(loaded, vars, args=configure(loaded.recipe, loaded.arguments), callbacks=callbacks)
