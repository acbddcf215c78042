"""A model's forward pass over a forest."""

import functools
import types
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from podgate.trainer.encoding import IGNORED
from podgate.trainer.models.base_model import language_model
from podgate.trainer.prefix_sharing.kernels import KERNELS, NO_WINDOW, Dense, Kernel, bucket
from podgate.trainer.prefix_sharing.tree import Tree

PER_TOKEN = ("log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1")
SLIDING = "sliding_attention"
# Without it, attention on a GPU pads its own copy of the mask in every layer.
DENSE_MULTIPLE = 16


@dataclass
class Forests:
    """How a run's models take their rows. With no kernel, that is as padded batches."""

    kernel: str | None = None
    on_a_cpu: bool = True

    def size(self, nodes: int) -> int:
        if self.kernel == "dense" and not self.on_a_cpu:
            return -(-nodes // DENSE_MULTIPLE) * DENSE_MULTIPLE
        return bucket(nodes) if self.kernel == "flex" else nodes

    def most(self, tokens: int) -> int:
        """The largest forest that has no more tokens than that once it is filled, if there is one."""
        return next((nodes for nodes in range(tokens, 0, -1) if self.size(nodes) <= tokens), tokens)

    def inputs(self, model: Any, tree: Tree, device: torch.device) -> dict[str, Any]:
        config, dtype, deepest = (
            model.config.get_text_config(),
            attention_dtype(model, device),
            int(tree.depths.max()),
        )
        windows = {
            kind: window if window <= deepest else NO_WINDOW for kind, window in windows_of(config).items()
        }
        made = {
            window: KERNELS[str(self.kernel)](tree, window, device, dtype) for window in set(windows.values())
        }
        kernels = {kind: made[window] for kind, window in windows.items()}
        found: dict[str, Any] = {
            "input_ids": tree.tokens[None].to(device, non_blocking=True),
            "position_ids": tree.depths[None].to(device, non_blocking=True),
        }
        if masks := {kind: one.mask for kind, one in kernels.items() if isinstance(one, Dense)}:
            return {**found, "attention_mask": masks if len(made) > 1 else next(iter(masks.values()))}
        # A model that uses this mask, and not the kernels, fails the check.
        poison = torch.full((), torch.nan, dtype=dtype, device=device).expand(1, 1, len(tree), len(tree))
        by_layer = [kernels[kind] for kind in config.layer_types] if len(made) > 1 else list(made.values())
        return {**found, "attention_mask": poison, "forest_kernels": Layers(by_layer, dtype)}


class Layers:
    """Reaches each layer's attention among the model's keyword arguments, also when that is computed again."""

    def __init__(self, kernels: list[Kernel], dtype: torch.dtype) -> None:
        self._kernels, self._dtype = kernels, dtype

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def attend(self, module: Any, given: tuple[Tensor, ...], scale: float | None, dropout: float) -> Tensor:
        query, key, value = (one.to(self._dtype) for one in given)
        kernel = self._kernels[module.layer_idx if self._kernels[1:] else 0]
        return kernel(query, key, value, scale, dropout).transpose(1, 2).contiguous()


def _sdpa(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, *more: Any, **named: Any
) -> Any:
    layers = named.pop("forest_kernels", None)
    if layers is None or more or named.get("position_bias") is not None or named.get("softcap") is not None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, *more, **named)
    return layers.attend(module, (query, key, value), named.get("scaling"), named.get("dropout", 0.0)), None


AttentionInterface.register("sdpa", _sdpa)


def windows_of(config: Any) -> dict[str, int]:
    """By the kind of layer."""
    window, kinds = getattr(config, "sliding_window", None) or NO_WINDOW, getattr(config, "layer_types", None)
    return {kind: window if kind == SLIDING else NO_WINDOW for kind in kinds or [SLIDING]}


def accept_trees(model: Any, forests: Forests) -> None:
    """Have a model with TRL's fused head run its batches as forests. `tree=` spares it making one.

    It answers in the batch's padded shape, so TRL's losses cannot tell. On a CPU, where TRL runs the
    output layer at every position, a padded batch also has it run only where there is a label.
    """
    model = language_model(model)
    fused = model.forward

    @functools.wraps(type(model).forward)
    def forward(self: Any, *args: Any, tree: Tree | None = None, **inputs: Any) -> Any:
        is_usual = inputs.get("fused_lm_head") and "labels" in inputs and inputs.get("support_ids") is None
        if not is_usual or not (forests.kernel or forests.on_a_cpu):
            return fused(*args, **inputs)
        labels = inputs.pop("labels")
        scored = labels[:, 1:] != IGNORED
        if forests.kernel:
            tree = tree or Tree.of_batch(inputs["input_ids"], inputs["attention_mask"], labels, forests.size)
            inputs.update(forests.inputs(self, tree, labels.device))
            there = tree.to(labels.device)
            sources, targets, (rows, columns, spread) = there.sources, there.targets, there.labels
            columns = columns - 1
        else:
            rows, columns = scored.nonzero(as_tuple=True)
            sources, targets = rows * labels.shape[1] + columns, labels[:, 1:][scored]
            spread = torch.arange(len(targets))

        def keep_sources(module: Any, given: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state.flatten(0, 1)[sources][None]

        with self.base_model.register_forward_hook(keep_sources):
            output = fused(*args, **inputs, shift_labels=targets[None])
        for name in PER_TOKEN:
            if (values := output.get(name)) is not None:
                output[name] = values.new_zeros(scored.shape).index_put((rows, columns), values[0, spread])
        output["label_mask"] = scored
        output["loss"] = -output.log_probs.sum() / scored.sum().clamp(min=1)
        return output

    model.forward = types.MethodType(forward, model)


def attention_dtype(model: Any, device: torch.device) -> torch.dtype:
    if torch.is_autocast_enabled(device.type):
        return torch.get_autocast_dtype(device.type)
    dtype: torch.dtype = model.get_input_embeddings().weight.dtype
    return dtype
