"""The same sums in less time on a CPU."""

import types
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch.nn.functional import linear

# Below this, preparing oneDNN's kernel for each new shape takes longer than it saves.
LEAST_WEIGHTS = 1 << 16


def use_onednn(model: torch.nn.Module) -> None:
    """torch multiplies float32 matrices with MKL, which on AMD's AVX-512 cores is half as fast as oneDNN."""
    if not has_onednn():
        return
    for module in model.modules():
        if type(module) is torch.nn.Linear and module.weight.numel() >= LEAST_WEIGHTS:
            module.forward = types.MethodType(_linear, module)  # type: ignore[method-assign]


def fuse_adapters(model: torch.nn.Module) -> None:
    """peft scales and adds LoRA's product in two more passes over the layer's output. One product does all three."""
    for module in model.modules():
        if type(module) is LoraLinear:
            module.forward = types.MethodType(_adapted, module)  # type: ignore[method-assign]


def _adapted(layer: Any, rows: torch.Tensor, *more: Any, **named: Any) -> Any:
    name, *others = layer.active_adapters or [None]
    is_plain = name in layer.lora_A and not (others or layer.lora_variant or layer.lora_bias[name])
    if more or named or layer.disable_adapters or layer.merged or not (is_plain and is_single(rows)):
        return LoraLinear.forward(layer, rows, *more, **named)
    base, narrow = layer.base_layer(rows), layer.lora_A[name](layer.lora_dropout[name](rows))
    wide = layer.lora_B[name].weight.t()
    return torch.addmm(base.flatten(0, -2), narrow.flatten(0, -2) * layer.scaling[name], wide).view(
        base.shape
    )


def is_single(*tensors: torch.Tensor) -> bool:
    return all(one.dtype == torch.float32 for one in tensors) and not torch.is_autocast_enabled("cpu")


def has_onednn() -> bool:
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and bool(torch.backends.mkldnn.enabled) and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, weight: torch.Tensor) -> Any:
        context.save_for_backward(weight)
        return product(rows, weight)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return product(gradient, context.saved_tensors[0].t()), None


def product(rows: torch.Tensor, weight: torch.Tensor) -> Any:
    if weight.numel() < LEAST_WEIGHTS or not has_onednn():
        return linear(rows, weight)
    return torch.ops.mkldnn._linear_pointwise(rows.contiguous(), weight, None, "none", [], "")


def _linear(layer: torch.nn.Linear, rows: torch.Tensor) -> Any:
    if layer.weight.requires_grad or not is_single(rows, layer.weight) or not rows.numel():
        return linear(rows, layer.weight, layer.bias)
    apply: Any = _FrozenProduct.apply
    found = apply(rows, layer.weight)
    return found if layer.bias is None else found + layer.bias
