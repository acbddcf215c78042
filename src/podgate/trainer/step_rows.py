"""Which rows each step of PPO or GRPO takes. That depends on the seed, and not on the number of processes."""

from __future__ import annotations

import dataclasses
import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass
class StepRows:
    """Stands in for a Trainer's DataLoader, and yields this process's share of each step."""

    dataset: list[Any]
    rows_a_step: int
    args: Any
    shuffle: bool = True
    epoch: int = 0
    skipped: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def after(self, batches: int) -> StepRows:
        return dataclasses.replace(self, skipped=batches)

    def __len__(self) -> int:
        return math.ceil(len(self.dataset) / self.rows_a_step) * int(self.args.gradient_accumulation_steps)

    def __iter__(self) -> Iterator[list[Any]]:
        """A share comes once for each accumulation step. An epoch's last step is filled from its first."""
        args, rows = self.args, list(self.dataset)
        if self.shuffle and args.train_sampling_strategy != "sequential":
            random.Random(f"{args.data_seed} {self.epoch}").shuffle(rows)
        share = self.rows_a_step // args.world_size
        for batch in range(self.skipped, len(self)):
            first = batch // args.gradient_accumulation_steps * self.rows_a_step + args.process_index * share
            yield [rows[at % len(rows)] for at in range(first, first + share)]


def in_parts(rows: list[Any], size: int) -> Iterator[list[Any]]:
    remaining = iter(rows)
    while part := list(itertools.islice(remaining, size)):
        yield part
