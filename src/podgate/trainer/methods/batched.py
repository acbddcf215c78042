"""TRL's KTO and reward trainers, on padded micro-batches of equal size. A step's loss is the mean of TRL's for them."""

from typing import Any

import torch
from datasets import Dataset

from podgate.agent.messages import Recipe
from podgate.trainer import upstream
from podgate.trainer.methods import Loaded, order
from podgate.trainer.methods.base import Base

ORDERS = ("random", "sequential")


def require_batchable(recipe: Recipe, config: Any) -> None:
    if recipe["resources"]["strategy"] != "ddp":
        raise ValueError("it takes only the strategy ddp")
    if config.train_sampling_strategy not in ORDERS:
        raise ValueError(f"train_sampling_strategy must be one of {', '.join(ORDERS)}")


class Batched(Base, upstream.EncodedPairs):
    """Goes before KTOTrainer or RewardTrainer among a class's bases."""

    def __init__(self, loaded: Loaded, **options: Any) -> None:
        self.micro: int = loaded.arguments["per_device_train_batch_size"]
        trained = [(weight, weight.data) for weight in loaded.model.parameters() if weight.requires_grad]
        # TRL wants a data set, and is given batches in its place.
        super().__init__(loaded, train_dataset=Dataset.from_list([{"unread": 0}]), **options)
        # It turns a 4-bit model's adapter to bfloat16, which would round small updates away.
        for weight, before in trained:
            if weight.dtype != before.dtype:
                weight.data = before

    def batch_of(self, items: list[Any], before: Any) -> dict[str, torch.Tensor]:
        """As TRL's `compute_loss` takes it. `before` is the item that precedes them."""
        raise NotImplementedError

    def inputs_of(self, rows: list[int]) -> list[Any]:
        train = self.loaded.items["train"]
        starts = order.share_of(self.args, list(range(len(rows))))[:: self.micro]
        return [
            self.batch_of([train[row] for row in rows[at : at + self.micro]], train[rows[at - 1]])
            for at in starts
        ]

    def dev_loss(self) -> float:
        """Each process takes every row, since TRL gathers from all of them in every pass."""
        dev, total = self.loaded.items["dev"], 0.0
        for at in range(0, len(dev), self.micro):
            items = dev[at : at + self.micro]
            batch = self.batch_of(items, dev[at - 1] if dev[1:] else self.loaded.items["train"][0])
            with torch.no_grad(), self.compute_loss_context_manager():
                total += float(self.compute_loss(self.model, upstream.on_device(self, batch))) * len(items)
            self.beat_on_dev()
        return total / len(dev)
