"""Rows merged into a prefix tree, and a model's forward pass over it."""

import functools
import types
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from podgate.trainer.encoding import IGNORED
from podgate.trainer.models.base_model import language_model
from podgate.trainer.prefix_sharing.cpu_kernels import LowerMask
from podgate.trainer.prefix_sharing.passes import common_start

PER_TOKEN = ("log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1")


@dataclass(frozen=True)
class Tree:
    """Nodes are in depth-first order, so node j's descendants are those from j up to `ends[j]`."""

    tokens: list[int]
    depths: list[int]
    parents: list[int]
    ends: list[int]
    paths: list[list[int]]  # Each row's nodes.

    @classmethod
    def of(cls, rows: Sequence[list[int]], multiple: int = 1) -> Self:
        """Lone nodes fill it up to a multiple, which attention kernels on a GPU want."""
        tree = cls([], [], [], [], [[] for _ in rows])
        previous: list[int] = []
        path: list[int] = []
        for number in sorted(range(len(rows)), key=rows.__getitem__):
            row = rows[number]
            path = tree._grow(path[: common_start(previous, row)], row)
            tree.paths[number], previous = path, row
        while len(tree.tokens) % multiple:
            tree._grow([], tree.tokens[:1])
        return tree

    def inputs(self, device: torch.device, dtype: torch.dtype) -> dict[str, torch.Tensor | None]:
        """The mask is additive and has the attention's own type, so that the layers keep no copies of it."""
        tokens, depths, ends = torch.tensor([self.tokens, self.depths, self.ends], device=device)
        mask = None
        if len(self.paths) > 1 or len(self.paths[0]) < len(self.tokens):
            nodes = torch.arange(len(tokens), device=device)
            hidden = (nodes[:, None] < nodes) | (nodes[:, None] >= ends)
            mask = torch.zeros(1, 1, *hidden.shape, dtype=dtype, device=device)
            mask.masked_fill_(hidden, torch.finfo(dtype).min)
            mask = mask.as_subclass(LowerMask) if device.type == "cpu" else mask
        return {"input_ids": tokens[None], "position_ids": depths[None], "attention_mask": mask}

    def _grow(self, path: list[int], row: list[int]) -> list[int]:
        for depth in range(len(path), len(row)):
            self.parents.append(path[-1] if path else 0)
            path.append(len(self.tokens))
            self.tokens.append(row[depth])
            self.depths.append(depth)
            self.ends.append(0)
        for node in path:
            self.ends[node] = len(self.tokens)
        return path


def accept_trees(model: Any) -> None:
    """Let a model with TRL's fused head take `tree=`, the tree of its batch's rows.

    It answers in the batch's padded shape, so TRL's losses cannot tell. On a CPU, where TRL runs the
    output layer at every position, a batch without a tree also has it run only where there is a label.
    """
    model = language_model(model)
    fused = model.forward

    @functools.wraps(type(model).forward)
    def forward(self: Any, *args: Any, tree: Tree | None = None, **inputs: Any) -> Any:
        if not inputs.get("fused_lm_head") or (tree is None and self.device.type != "cpu"):
            return fused(*args, **inputs)
        labels = inputs.pop("labels")[:, 1:]
        scored = labels != IGNORED
        if tree is None:
            rows, columns = scored.nonzero(as_tuple=True)
            sources, targets = rows * (scored.shape[1] + 1) + columns, labels[scored]
            spread = torch.arange(len(targets))
        else:
            inputs.update(tree.inputs(labels.device, _attention_dtype(self)))
            padded = [path[1:] + [0] * (scored.shape[1] + 1 - len(path)) for path in tree.paths]
            nodes, spread = labels.new_tensor(padded)[scored].unique(return_inverse=True)
            sources, targets = labels.new_tensor(tree.parents)[nodes], inputs["input_ids"][0, nodes]

        def keep_sources(module: Any, given: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state.flatten(0, 1)[sources][None]

        with self.base_model.register_forward_hook(keep_sources):
            output = fused(*args, **inputs, shift_labels=targets[None])
        for name in PER_TOKEN:
            if (values := output.get(name)) is not None:
                output[name] = values.new_zeros(scored.shape).masked_scatter(scored, values[0, spread])
        output["label_mask"] = scored
        output["loss"] = -output.log_probs.sum() / scored.sum().clamp(min=1)
        return output

    model.forward = types.MethodType(forward, model)


def _attention_dtype(model: Any) -> torch.dtype:
    kind = model.device.type
    if torch.is_autocast_enabled(kind):
        return torch.get_autocast_dtype(kind)
    dtype: torch.dtype = model.get_input_embeddings().weight.dtype
    return dtype
