"""The same sums with less work on a CPU: attention under a tree's mask, and frozen linear layers."""

import types
from typing import Any

import torch
from torch.nn.functional import linear, scaled_dot_product_attention

STRIPE_TOKENS = 192
# Below this, preparing oneDNN's kernel for each new shape takes longer than it saves.
LEAST_WEIGHTS = 1 << 16


class LowerMask(torch.Tensor):
    """A mask that hides every later token. Attention under it runs in stripes that leave those out."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            if (
                func is not scaled_dot_product_attention
                or len(args) != 3
                or args[0].shape[-2] != args[1].shape[-2]
            ):
                return func(*args, **kwargs)
            (query, key, value), mask = args, kwargs.pop("attn_mask")
            stripes, first = [], 0
            for queries in query.split(STRIPE_TOKENS, dim=-2):
                end = first + queries.shape[-2]
                seen = key[..., :end, :], value[..., :end, :], mask[..., first:end, :end]
                stripes.append(func(queries, *seen, **kwargs))
                first = end
            return torch.cat(stripes, dim=-2)


def use_onednn(model: torch.nn.Module) -> None:
    """torch multiplies float32 matrices with MKL, which on AMD's AVX-512 cores is half as fast as oneDNN."""
    if not has_onednn():
        return
    for module in model.modules():
        if type(module) is torch.nn.Linear and module.weight.numel() >= LEAST_WEIGHTS:
            module.forward = types.MethodType(_linear, module)  # type: ignore[method-assign]


def has_onednn() -> bool:
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and bool(torch.backends.mkldnn.enabled) and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, weight: torch.Tensor) -> Any:
        context.save_for_backward(weight)
        return _product(rows, weight)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return _product(gradient, context.saved_tensors[0].t()), None


def _product(rows: torch.Tensor, weight: torch.Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise(rows.contiguous(), weight, None, "none", [], "")


def _linear(layer: torch.nn.Linear, rows: torch.Tensor) -> Any:
    single = rows.dtype == layer.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if layer.weight.requires_grad or not single or not rows.numel():
        return linear(rows, layer.weight, layer.bias)
    apply: Any = _FrozenProduct.apply
    product = apply(rows, layer.weight)
    return product if layer.bias is None else product + layer.bias
