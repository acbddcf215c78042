"""A frozen output layer on a CPU, in two matrix products where TRL's takes three.

A token's log-probability has the gradient W[token] - softmax(logits) @ W. That is summed while each tile of logits
is at hand, so the backward pass computes none again.
"""

from typing import Any

import torch
from torch import Tensor
from trl.kernels import ChunkedLogProbFunction

from podgate.trainer.prefix_sharing.cpu_kernels import is_single, product

TILE_LOGITS = 1 << 19


class FrozenHead(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, targets: Tensor) -> Any:
        top, own = (hidden.new_full([len(hidden)], -torch.inf) for _ in range(2))
        total, weighted = (hidden.new_zeros(len(hidden)) for _ in range(2))
        mixed, width = torch.zeros_like(hidden), max(512, TILE_LOGITS // len(hidden) // 64 * 64)
        for first in range(0, len(weight), width):
            tile = weight[first : first + width]
            logits = product(hidden, tile)
            here = logits.gather(1, (targets - first).clamp(0, len(tile) - 1)[:, None])[:, 0]
            own = torch.where(targets >= first, here, own)
            before, top = top, torch.maximum(top, logits.amax(1))
            kept, odds = (before - top).exp(), (logits - top[:, None]).exp_()
            total, weighted = total * kept + odds.sum(1), weighted * kept + logits.mul_(odds).sum(1)
            if context.needs_input_grad[0]:
                mixed.mul_(kept[:, None]).add_(product(odds, tile.t()))
        context.save_for_backward(weight[targets] - mixed / total[:, None])
        measures = (top + total.log() - weighted / total, hidden @ weight.mean(0), own >= top)
        context.mark_non_differentiable(*measures)
        return own - top - total.log(), *measures

    @staticmethod
    def backward(context: Any, gradient: Tensor, *_: Tensor) -> Any:
        return gradient[:, None] * context.saved_tensors[0], None, None


def scores(*given: Any) -> Any:
    """Stands in for TRL's ChunkedLogProbFunction.apply, in losses that take no gradient of the entropy."""
    hidden, weight, bias, targets, temperature, _, softcap, scale, outputs, *ids = given
    is_plain = all(one is None for one in (bias, softcap, *ids)) and "log_sum_sq_probs" not in outputs
    if weight.requires_grad or not (is_plain and hidden.is_cpu and len(hidden) and is_single(hidden, weight)):
        return ChunkedLogProbFunction.apply(*given)
    apply: Any = FrozenHead.apply
    log_probs, entropy, mean_logits, is_top1 = apply(hidden * (scale / temperature), weight, targets)
    return log_probs, entropy, None, mean_logits, is_top1, None
