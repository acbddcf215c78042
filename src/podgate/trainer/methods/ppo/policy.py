"""What PPO asks of a model: its tokens' log-probabilities and values, and those of the reference."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, pad
from trl.trainer.utils import add_fused_lm_head

from podgate.trainer.encoding import IGNORED, Example
from podgate.trainer.methods import Loaded
from podgate.trainer.models.base_model import batch_of, language_model
from podgate.trainer.prefix_sharing.forward import Forests
from podgate.trainer.prefix_sharing.tree import Tree


class ValueHead(torch.nn.Module):
    """Linear in the last hidden state. That is scaled to length 1, so one learning rate suits every model."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(width))
        self.bias = torch.nn.Parameter(torch.zeros(1))

    def forward(self, hidden: Tensor) -> Tensor:
        return normalize(hidden.float(), dim=-1) @ self.weight + self.bias


class Reference:
    """The stage's starting policy. Make it before the Trainer loads a checkpoint's adapter."""

    def __init__(self, loaded: Loaded, temperature: float) -> None:
        self._starting: list[tuple[Tensor, Tensor]] = []
        if isinstance(loaded.model, PeftModel):
            self._model: Any = loaded.model
            trained = (weight for weight in loaded.model.parameters() if weight.requires_grad)
            self._starting = [(weight, weight.detach().clone()) for weight in trained]
        else:
            self._model = loaded.starting_model().requires_grad_(False).eval()
            add_fused_lm_head(self._model, temperature)

    @contextlib.contextmanager
    def model(self) -> Iterator[Any]:
        """An adapter's starting weights stand in for the trained ones meanwhile, so the base is held once."""
        self._swap()
        try:
            with torch.no_grad():
                yield self._model
        finally:
            self._swap()

    def _swap(self) -> None:
        for weight, other in self._starting:
            weight.data, other.data = other.data, weight.data


def forward(
    model: Any, examples: list[Example], temperature: float, forests: Forests
) -> tuple[Tensor, Tensor]:
    """For the labelled tokens, row after row: their log-probabilities, and the states they were chosen in.

    The model has TRL's fused head, made with the same temperature.
    """
    inner = language_model(
        model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model
    )
    if forests.kernel:
        tree = Tree.of(examples, forests.size)
        inputs, there = forests.inputs(inner, tree, inner.device), tree.to(inner.device)
        sources, targets, spread = there.sources, there.targets, there.labels[2]
    else:
        inputs = batch_of(examples, inner.device)
        labels = pad(inputs.pop("labels")[:, 1:], (0, 1), value=IGNORED).flatten()
        sources = (labels != IGNORED).nonzero().flatten()
        targets, spread = labels[sources], torch.arange(len(sources), device=inner.device)
    hidden: list[Tensor] = []

    def keep_sources(module: Any, given: Any, output: Any) -> None:
        hidden.append(output.last_hidden_state.flatten(0, 1)[sources])
        output.last_hidden_state = hidden[0][None]

    with inner.base_model.register_forward_hook(keep_sources):
        if isinstance(
            inner.get_output_embeddings(), BaseTunerLayer
        ):  # TRL's chunks would pass over its adapter.
            logits = model(**inputs, use_cache=False).logits[0].float()
            log_probs = -cross_entropy(logits / temperature, targets, reduction="none")
        else:
            log_probs = model(**inputs, fused_lm_head=True, shift_labels=targets[None]).log_probs[0]
    return log_probs[spread], hidden[0][spread]
