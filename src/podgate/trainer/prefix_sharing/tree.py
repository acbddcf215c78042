"""Rows merged into a forest of prefix trees, laid out as one sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from podgate.trainer.encoding import IGNORED, Example
from podgate.trainer.prefix_sharing.passes import common_start


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes are in depth-first order, so node j's descendants are those from j up to `ends[j]`.

    A node attends to its ancestors and itself. Rows that share nothing are trees side by side. It is made on the CPU.
    """

    tokens: Tensor
    depths: Tensor
    ends: Tensor
    sources: Tensor  # For each distinct prediction, the node that makes it,
    targets: Tensor  # and its label.
    labels: (
        Tensor  # For each label, row after row: its row, its column in the batch, and which prediction it is.
    )

    @classmethod
    def of(
        cls, rows: Sequence[Example], size: Callable[[int], int] = int, starts: Sequence[int] = ()
    ) -> Self:
        """Lone nodes fill it up to `size` of its length. `starts` has each row's padding on the left."""
        tokens, depths, ends, paths = list[int](), list[int](), list[int](), dict[int, list[int]]()
        path, previous = list[int](), list[int]()
        for number in sorted(range(len(rows)), key=lambda number: rows[number].input_ids):
            row = rows[number].input_ids
            shared = common_start(previous, row)
            for node in path[shared:]:
                ends[node] = len(tokens)
            path = path[:shared] + list(range(len(tokens), len(tokens) + len(row) - shared))
            tokens += row[shared:]
            depths += range(shared, len(row))
            ends += [0] * (len(row) - shared)
            paths[number], previous = path, row
        for node in path:
            ends[node] = len(tokens)
        filling = range(len(tokens), size(len(tokens)))
        places: dict[tuple[int, int], int] = {}
        labels = [
            (number, start + depth, places.setdefault((paths[number][depth - 1], label), len(places)))
            for number, (row, start) in enumerate(zip(rows, starts or [0] * len(rows), strict=True))
            for depth, label in enumerate(row.labels)
            if depth and label != IGNORED
        ]
        sources, targets = torch.tensor(list(places), dtype=torch.long).view(-1, 2).T.contiguous()
        return cls(
            torch.tensor(tokens + tokens[:1] * len(filling)),
            torch.tensor(depths + [0] * len(filling)),
            torch.tensor(ends + [node + 1 for node in filling]),
            sources,
            targets,
            torch.tensor(labels, dtype=torch.long).view(-1, 3).T.contiguous(),
        )

    @classmethod
    def of_batch(cls, tokens: Tensor, real: Tensor, labels: Tensor, size: Callable[[int], int] = int) -> Self:
        """From rows that are padded on either side, and nowhere between."""
        starts, lengths = real.int().argmax(dim=1).tolist(), real.sum(dim=1).tolist()
        rows = zip(tokens.tolist(), labels.tolist(), starts, lengths, strict=True)
        return cls.of([Example(ids[at : at + n], own[at : at + n]) for ids, own, at, n in rows], size, starts)

    def __len__(self) -> int:
        return len(self.tokens)

    def to(self, device: torch.device) -> Self:
        return type(self)(*(part.to(device, non_blocking=True) for part in vars(self).values()))

    def sees(self, query: Tensor, key: Tensor, window: int | Tensor) -> Tensor:
        """The one rule of every kernel."""
        return (key <= query) & (query < self.ends[key]) & (self.depths[query] - self.depths[key] < window)
