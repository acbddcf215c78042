"""Attention within a forest. Each kernel is made once for a pass and a window, and then serves every layer."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from podgate.trainer import upstream
from podgate.trainer.prefix_sharing.tree import Tree

NO_WINDOW = 1 << 30
STRIPE_TOKENS = {"cpu": 192, "cuda": 1024}
BLOCK = 128


class Kernel(Protocol):
    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, dropout: float
    ) -> Tensor:
        """Each is 1 x heads x nodes x width. Keys and values may have fewer heads than queries."""


def additive(seen: Tensor, dtype: torch.dtype) -> Tensor:
    """In the attention's own type, so that the layers keep no copies of it."""
    mask = torch.zeros(1, 1, *seen.shape, dtype=dtype, device=seen.device)
    return mask.masked_fill_(~seen, torch.finfo(dtype).min)


class Dense:
    """Every pair of nodes under one mask: the reference, and what eager attention takes."""

    def __init__(self, tree: Tree, window: int, device: torch.device, dtype: torch.dtype) -> None:
        nodes = torch.arange(len(tree), device=device)
        # By stretches, since the rule's own temporaries take 8 bytes a pair.
        seen = [tree.to(device).sees(some[:, None], nodes, window) for some in nodes.split(1024)]
        self.mask = additive(torch.cat(seen), dtype)

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, dropout: float
    ) -> Tensor:
        return _attend(query, key, value, self.mask, scale, dropout)


class Stripes:
    """Variable-length attention by torch's own kernels, which need no compiling.

    A stretch of nodes sees only the ancestors of its first, and itself. A tree's first row needs no mask.
    """

    def __init__(self, tree: Tree, window: int, device: torch.device, dtype: torch.dtype) -> None:
        there, keys = tree.to(device), []
        self._lengths, self._masks = list[int](), list[Tensor | None]()
        for first, end, is_row in _stripes(tree, window, STRIPE_TOKENS[device.type]):
            in_reach = tree.depths[:first] > tree.depths[first:end].min() - window
            ancestors = ((tree.ends[:first] > first) & in_reach).nonzero().flatten()
            keys.append(torch.cat([ancestors, torch.arange(first, end)]))
            own, seen = torch.arange(first, end, device=device), keys[-1].to(device, non_blocking=True)
            self._masks.append(None if is_row else additive(there.sees(own[:, None], seen, window), dtype))
            self._lengths.append(end - first)
        self._seen, gathered = list(map(len, keys)), torch.cat(keys)
        self._keys = None if len(gathered) == len(tree) else gathered.to(device, non_blocking=True)

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, dropout: float
    ) -> Tensor:
        # One gather and a split: a slice for each stripe would cost a whole tensor in the backward pass.
        keys, values = (
            (whole if self._keys is None else whole.index_select(2, self._keys)).split(self._seen, dim=2)
            for whole in (key, value)
        )
        parts = zip(query.split(self._lengths, dim=2), keys, values, self._masks, strict=True)
        return torch.cat([_attend(*part, scale, dropout) for part in parts], dim=2)


def _stripes(tree: Tree, window: int, usual: int) -> Iterator[tuple[int, int, bool]]:
    depths, ends, root = tree.depths.tolist(), tree.ends.tolist(), 0
    while root < len(depths):
        end = ends[root]
        first = next((n for n in range(root, end) if depths[n] != n - root or n - root == window), end)
        yield root, first, True
        while first < end:
            # Deep in a long row stripes grow, or their keys would add up to the square of its length.
            last = min(end, first + max(usual, min(depths[first], window) // 4))
            yield first, last, False
            first = last
        root = end


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None, dropout: float
) -> Tensor:
    groups = query.shape[1] // key.shape[1]
    if groups > 1 and not query.is_cpu:  # On CUDA, only the slowest kernel takes shared heads in every case.
        key, value, groups = key.repeat_interleave(groups, dim=1), value.repeat_interleave(groups, dim=1), 1
    return scaled_dot_product_attention(
        query, key, value, mask, dropout, mask is None, scale=scale, enable_gqa=groups > 1
    )


class Blocks:
    """torch's FlexAttention, which leaves out each block of pairs in which none attends. It has no dropout."""

    def __init__(self, tree: Tree, window: int, device: torch.device, dtype: torch.dtype) -> None:
        there, reach = (
            tree.to(device),
            torch.full((), window, device=device),
        )  # A number would be compiled in.
        some, every = blocks_of(tree, window)
        lists: Any = [
            part.to(device, non_blocking=True) for seen in (some & ~every, every) for part in _listed(seen)
        ]
        self.mask = BlockMask.from_kv_blocks(  # type: ignore[misc]
            *lists, BLOCK_SIZE=BLOCK, mask_mod=lambda batch, head, query, key: there.sees(query, key, reach)
        )

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, dropout: float
    ) -> Tensor:
        if dropout:
            raise ValueError("FlexAttention has no dropout")
        found: Tensor = _flex()(query, key, value, block_mask=self.mask, scale=scale, enable_gqa=True)
        return found


def blocks_of(tree: Tree, window: int) -> tuple[Tensor, Tensor]:
    """For each block of queries and of keys: whether some pair may attend, and whether all do."""
    ends, depths = tree.ends.view(-1, BLOCK), tree.depths.view(-1, BLOCK)
    starts = torch.arange(0, len(tree), BLOCK)
    earlier = starts < starts[:, None]
    some = (starts[:, None] < ends.amax(1)) & (depths.amin(1)[:, None] - depths.amax(1) < window)
    every = (starts[:, None] + BLOCK <= ends.amin(1)) & (depths.amax(1)[:, None] - depths.amin(1) < window)
    return (earlier & some) | (starts == starts[:, None]), earlier & every


def bucket(nodes: int) -> int:
    """One of four sizes between two powers of two, so that compiled code is used again."""
    step = max(BLOCK, 1 << max(0, (nodes - 1).bit_length() - 3))
    return -(-nodes // step) * step


def _listed(seen: Tensor) -> tuple[Tensor, Tensor]:
    first = seen.int().argsort(dim=1, descending=True, stable=True)
    return seen.sum(1).int()[None, None], first.int()[None, None]


@functools.cache
def _flex() -> Any:
    """Whole, so that a failure to compile is an error, and not a slow run that fills the memory."""
    upstream.allow_recompiling()
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


KERNELS: dict[str, Callable[[Tree, int, torch.device, torch.dtype], Kernel]] = {
    "flex": Blocks,
    "stripes": Stripes,
    "dense": Dense,
}
