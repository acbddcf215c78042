"""A reward model from preferences, as TRL's RewardTrainer."""

from typing import Any

import torch
from transformers import TrainerCallback
from trl.trainer.reward_config import RewardConfig
from trl.trainer.reward_trainer import RewardTrainer

from podgate.agent.messages import Recipe, Settings
from podgate.trainer.encoding import Pair
from podgate.trainer.methods import Loaded
from podgate.trainer.methods.batched import Batched, require_batchable

Config = RewardConfig


class Trainer(Batched, RewardTrainer):
    def batch_of(self, items: list[Pair], before: Pair) -> dict[str, torch.Tensor]:
        rows = [{"chosen_ids": one.chosen.input_ids, "rejected_ids": one.rejected.input_ids} for one in items]
        return dict(self.data_collator(rows))


def configure(recipe: Recipe, arguments: Settings) -> RewardConfig:
    config = RewardConfig(**{**arguments, **recipe["train"]["settings"], "max_length": None})
    require_batchable(recipe, config)
    if (config.center_rewards_coefficient or 0) < 0:
        raise ValueError("center_rewards_coefficient must not be below 0")
    return config


def build_trainer(loaded: Loaded, callbacks: list[TrainerCallback]) -> Any:
    return Trainer(loaded, args=configure(loaded.recipe, loaded.arguments), callbacks=callbacks)
