"""Which rows make each step. It depends on the seed and the batch size, and not on the processes."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers.trainer_pt_utils import get_length_grouped_indices

from podgate.agent.grouping import overlapped
from podgate.trainer.encoding import Item, in_parts
from podgate.trainer.prefix_sharing.passes import common_start

STRATEGIES = ("random", "sequential", "group_by_length")
# Two rows start alike if they share this much of the shorter one.
ALIKE = 0.5


@dataclass
class Steps:
    """Stands in for Trainer's data loader, whose shards would fill a short last step with repeated rows."""

    dataset: list[Any]  # Trainer counts the examples by it.
    rows_a_step: int
    trainer: Any
    epoch: int = 0
    skipped: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        steps = math.ceil(len(self.dataset) / self.rows_a_step) - self.skipped
        return int(steps * self.trainer.args.gradient_accumulation_steps)

    def __iter__(self) -> Iterator[Any]:
        """The next step's inputs are made while this one runs."""
        steps = in_parts(self.trainer.order_of(self.epoch), self.rows_a_step)
        for inputs in overlapped(self.trainer.inputs_of, itertools.islice(steps, self.skipped, None), 2):
            yield from inputs


def once_each(args: Any, lengths: list[int], batch_size: int, epoch: int) -> list[int]:
    """The random order is Trainer's own."""
    if args.train_sampling_strategy == "sequential":
        return list(range(len(lengths)))
    generator = torch.Generator().manual_seed(args.data_seed + epoch)
    if args.train_sampling_strategy == "group_by_length":
        grouped: Any = get_length_grouped_indices
        return list(grouped(lengths, batch_size, generator=generator))
    return torch.randperm(len(lengths), generator=generator).tolist()


def by_prefix(items: Sequence[Item], batch_size: int, seed: str) -> list[int]:
    """Steps in a random order, each from one group of rows that start alike. What is left of the groups is mixed."""
    draw, starts = random.Random(seed), [item.sequences[0].input_ids for item in items]
    groups: list[list[int]] = []
    for row in sorted(range(len(items)), key=starts.__getitem__):
        last = starts[groups[-1][-1]] if groups else []
        if not last or common_start(last, starts[row]) < ALIKE * min(len(last), len(starts[row])):
            groups.append([])
        groups[-1].append(row)
    whole, left = [], []
    for group in draw.sample(groups, len(groups)):
        draw.shuffle(group)
        even = len(group) - len(group) % batch_size
        whole += group[:even]
        left += group[even:]
    steps = list(in_parts(whole + left, batch_size))
    short = [steps.pop()] if len(steps[-1]) < batch_size else []
    return [row for step in draw.sample(steps, len(steps)) + short for row in step]


def filled(args: Any, count: int, batch_size: int, epoch: int) -> list[int]:
    """For methods whose processes need equal shares. An epoch's last step is filled from its first."""
    rows = list(range(count))
    if getattr(args, "shuffle_dataset", True) and args.train_sampling_strategy != "sequential":
        random.Random(f"{args.data_seed} {epoch}").shuffle(rows)
    return [rows[at % count] for at in range(math.ceil(count / batch_size) * batch_size)]


def share_of(args: Any, rows: list[int]) -> list[int]:
    size = len(rows) // args.world_size
    return rows[args.process_index * size :][:size]
