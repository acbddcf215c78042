"""Which rows make each step. It depends on the seed and the batch size, and not on the processes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from transformers.trainer_pt_utils import get_length_grouped_indices

STRATEGIES = ("random", "sequential", "group_by_length")


@dataclass
class Steps:
    """Stands in for Trainer's data loader, whose shards would fill a short last step with repeated rows."""

    args: Any
    lengths: list[int]
    slots_of: Callable[[list[int]], list[Any]]  # A step's rows, as one input for each accumulation step.
    epoch: int = 0
    skipped: int = 0

    @property
    def dataset(self) -> list[int]:
        """Trainer counts the examples by it."""
        return self.lengths

    @property
    def batch_size(self) -> int:
        args = self.args
        return int(args.per_device_train_batch_size * args.gradient_accumulation_steps * args.world_size)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def after(self, slots: int) -> Steps:
        return dataclasses.replace(self, skipped=slots // self.args.gradient_accumulation_steps)

    def __len__(self) -> int:
        return int(len(self._starts()) * self.args.gradient_accumulation_steps)

    def __iter__(self) -> Iterator[Any]:
        order = self._order()
        steps = (order[first : first + self.batch_size] for first in self._starts())
        return itertools.chain.from_iterable(map(self.slots_of, steps))

    def _starts(self) -> range:
        steps = (math.floor if self.args.dataloader_drop_last else math.ceil)(
            len(self.lengths) / self.batch_size
        )
        return range(self.skipped * self.batch_size, steps * self.batch_size, self.batch_size)

    def _order(self) -> list[int]:
        """The random one is Trainer's own."""
        if self.args.train_sampling_strategy == "sequential":
            return list(range(len(self.lengths)))
        generator = torch.Generator().manual_seed(self.args.data_seed + self.epoch)
        if self.args.train_sampling_strategy == "group_by_length":
            grouped: Any = get_length_grouped_indices
            return list(grouped(self.lengths, self.batch_size, generator=generator))
        return torch.randperm(len(self.lengths), generator=generator).tolist()
