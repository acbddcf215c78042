"""What PPO asks of a model: its tokens' log-probabilities and values, and those of the reference."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from peft import PeftModel
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, pad

from podgate.trainer.encoding import IGNORED, Example
from podgate.trainer.methods import Loaded
from podgate.trainer.models.base_model import batch_of, language_model, selects_logits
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

    def __init__(self, loaded: Loaded) -> None:
        self._starting: list[tuple[Tensor, Tensor]] = []
        if isinstance(loaded.model, PeftModel):
            self._model: Any = loaded.model
            trained = (weight for weight in loaded.model.parameters() if weight.requires_grad)
            self._starting = [(weight, weight.detach().clone()) for weight in trained]
        else:
            self._model = loaded.starting_model().requires_grad_(False).eval()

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
    """For the labelled tokens, row after row: their log-probabilities, and the states they were chosen in."""
    inner = language_model(
        model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model
    )
    if forests.kernel:
        tree = Tree.of(examples, forests.size)
        inputs, there = forests.inputs(inner, tree, inner.device), tree.to(inner.device)
        kept, targets = there.sources, there.targets[there.labels[2]]
        chosen: Any = (0, there.labels[2] if selects_logits(inner) else kept[there.labels[2]])
    else:
        inputs = batch_of(examples, inner.device)
        labels = pad(inputs.pop("labels")[:, 1:], (0, 1), value=IGNORED)
        kept, targets = (labels != IGNORED).any(dim=0).nonzero().flatten(), labels[labels != IGNORED]
        chosen = (labels[:, kept] if selects_logits(inner) else labels) != IGNORED
    if selects_logits(inner):
        inputs["logits_to_keep"] = kept
    hidden: list[Tensor] = []
    with inner.get_output_embeddings().register_forward_pre_hook(lambda _, given: hidden.append(given[0])):
        logits = model(**inputs, use_cache=False).logits
    return -cross_entropy(logits[chosen].float() / temperature, targets, reduction="none"), hidden[0][chosen]
