"""Divide a step's rows among processes and forward passes. Every process works out the same division."""

import enum
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from podgate.trainer.encoding import Item, in_parts, longest

SAMPLED_STEPS = 16
CPU_CROWDING = 4096


class Layout(enum.Enum):
    TREES = enum.auto()
    BY_LENGTH = enum.auto()  # Padded batches of rows that are about as long.
    IN_ORDER = enum.auto()  # Trainer's own micro-batches.


@dataclass(frozen=True)
class Pass:
    rows: list[int]
    tokens: int  # That the model runs, with any padding.
    cost: float


@dataclass(frozen=True)
class Costs:
    """A rough price of a forward and backward pass. The unit is one token through the linear layers."""

    fixed: float  # Of starting the kernels and reading the weights.
    span: float  # Attending to this many tokens costs one unit.
    crowding: float  # In a forest of this many nodes, each costs one unit more.

    @classmethod
    def of(cls, hidden_size: int, *, cpu: bool, dense: bool = False) -> Self:
        """A dense mask also computes the pairs that do not attend, and on a CPU a large pass outgrows the caches."""
        layer, span = 12 * hidden_size**2, 3.4 * hidden_size
        crowding = 2 * span if dense else CPU_CROWDING if cpu else math.inf
        return cls(32 + 2e7 / layer if cpu else 256 + 3e10 / layer, span, crowding)

    def padded(self, sequences: int, width: int) -> float:
        return self.fixed + sequences * width * (1 + width / self.span / 2)

    def forest(self, nodes: int, pairs: float) -> float:
        return self.fixed + nodes + pairs / self.span + nodes**2 / self.crowding


@dataclass(frozen=True)
class Planner:
    layout: Layout
    costs: Costs
    micro: int  # The most rows of a padded batch.
    tree_tokens: int  # The most nodes of a forest that has several rows.
    processes: int = 1

    def plan(self, items: Sequence[Item], rows: Sequence[int], process: int = 0) -> list[Pass]:
        """One process's passes. Each of the rows is in exactly one pass of one process."""
        if self.layout is Layout.IN_ORDER:
            batches = list(in_parts(rows, self.micro))
            return [self._padded(items, batch) for batch in batches[process :: self.processes]]
        if self.layout is Layout.BY_LENGTH:
            ordered = sorted(rows, key=lambda row: longest([items[row]]))
            return self._batches(items, ordered[process :: self.processes])
        ordered = sorted(rows, key=lambda row: items[row].sequences[0].input_ids)
        first, end = (len(rows) * edge // self.processes for edge in (process, process + 1))
        return self._trees(items, ordered[first:end])

    def everyones(self, items: Sequence[Item], rows: Sequence[int]) -> list[list[Pass]]:
        return [self.plan(items, rows, process) for process in range(self.processes)]

    def step_cost(self, items: Sequence[Item], rows: Sequence[int]) -> float:
        """A step lasts as long as its slowest process."""
        return max(sum(one.cost for one in passes) for passes in self.everyones(items, rows))

    def _padded(self, items: Sequence[Item], rows: list[int]) -> Pass:
        sequences = len(rows) * len(items[rows[0]].sequences)
        width = longest([items[row] for row in rows])
        return Pass(rows, sequences * width, self.costs.padded(sequences, width))

    def _batches(self, items: Sequence[Item], rows: list[int]) -> list[Pass]:
        def ending_at(end: int) -> Iterator[tuple[int, int, float]]:
            last = items[rows[end - 1]]
            sides, width = len(last.sequences), longest([last])
            for count in range(1, min(end, self.micro) + 1):
                yield end - count, count * sides * width, self.costs.padded(count * sides, width)

        return _cheapest(rows, ending_at)

    def _trees(self, items: Sequence[Item], rows: list[int]) -> list[Pass]:
        """In sorted order, a row shares the most with its neighbours."""
        sides = [[sequence.input_ids for sequence in items[row].sequences] for row in rows]
        sizes = [tree_size(own) for own in sides]
        shared = [
            max(itertools.starmap(common_start, itertools.product(*neighbours)))
            for neighbours in itertools.pairwise(sides)
        ]

        def pairs(row: int, shared: int) -> float:
            """Its own nodes attend to about as many as lie above its middle one."""
            return (sizes[row] - shared) * (shared + len(sides[row][0])) / 2

        def ending_at(end: int) -> Iterator[tuple[int, int, float]]:
            tokens, attending = sizes[end - 1], pairs(end - 1, 0)
            yield end - 1, tokens, self.costs.forest(tokens, attending)
            for first in range(end - 2, -1, -1):
                tokens += sizes[first] - shared[first]
                attending += pairs(first, shared[first])
                if tokens > self.tree_tokens:
                    return
                yield first, tokens, self.costs.forest(tokens, attending)

        return _cheapest(rows, ending_at)


def sampled_steps(rows: int, batch_size: int) -> list[list[int]]:
    """Steps like those of a run, and always the same ones."""
    drawn = random.Random(0).sample(range(rows), min(rows, SAMPLED_STEPS * batch_size))
    return list(in_parts(drawn, batch_size))


def common_start(one: Sequence[object], other: Sequence[object]) -> int:
    differing = (at for at, (left, right) in enumerate(zip(one, other, strict=False)) if left != right)
    return next(differing, min(len(one), len(other)))


def tree_size(rows: Sequence[list[int]]) -> int:
    return sum(map(len, rows)) - sum(itertools.starmap(common_start, itertools.pairwise(sorted(rows))))


def _cheapest(rows: list[int], ending_at: Callable[[int], Iterator[tuple[int, int, float]]]) -> list[Pass]:
    """Cut the rows into stretches, given the first row, tokens and cost of each that may end at a row."""
    totals, last = [0.0] + [math.inf] * len(rows), {}
    for end in range(1, len(rows) + 1):
        for first, tokens, cost in ending_at(end):
            if totals[first] + cost < totals[end]:
                totals[end], last[end] = totals[first] + cost, (first, tokens, cost)
    passes, end = [], len(rows)
    while end:
        first, tokens, cost = last[end]
        passes.append(Pass(rows[first:end], tokens, cost))
        end = first
    return passes[::-1]
