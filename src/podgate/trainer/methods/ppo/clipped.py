"""What PPO's two trainers share. transformers' Trainer gives them callbacks, checkpoints, resume and DDP."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import Trainer
from trl.trainer.utils import add_fused_lm_head

from podgate.trainer.encoding import Example
from podgate.trainer.methods import Loaded, sampling
from podgate.trainer.methods.base import Base
from podgate.trainer.methods.ppo import policy
from podgate.trainer.models.base_model import language_model
from podgate.trainer.prefix_sharing import checks
from podgate.trainer.prefix_sharing.choice import Choice
from podgate.trainer.prefix_sharing.forward import Forests


class ClippedTrainer(Base, Trainer):
    """`training_step` is given this process's whole share of a step, and makes its own micro-batches."""

    def __init__(self, loaded: Loaded, args: Any, callbacks: list[Any]) -> None:
        super().__init__(loaded, args=args, train_dataset=loaded.items["train"], callbacks=callbacks)
        sampling.disable_dropout(loaded.model)
        self.reference = policy.Reference(loaded, args.temperature)
        add_fused_lm_head(language_model(loaded.model), args.temperature)
        self.step_metrics: dict[str, float] = {}
        self._tokens_trained = 0.0
        self.forests = Forests(on_a_cpu=args.use_cpu)
        Choice(self, self.forests, self._scores)

    def _scores(self, examples: Sequence[Example]) -> Tensor:
        with checks.evaluating(self.model):
            return policy.forward(self.model, list(examples), self.args.temperature, self.forests)[0]

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        own = {**self.step_metrics, "num_tokens": self._tokens_trained} if "loss" in logs else {}
        super().log({**own, **logs}, start_time)

    def run(self, model: Any, examples: list[Example]) -> tuple[Tensor, Tensor]:
        self.beat()
        with self.accelerator.autocast():
            return policy.forward(model, examples, self.args.temperature, self.forests)

    def reference_log_probs(self, examples: list[Example]) -> Tensor:
        with self.reference.model() as reference:
            return self.run(reference, examples)[0]

    def backward(
        self, model: Any, parts: list[Any], loss_of: Callable[[Any], Tensor], tokens: float
    ) -> Tensor:
        """Accumulates the gradient of the mean over the step's `tokens`, of which `loss_of` sums one part's."""
        # Activations are checkpointed only in training mode.
        model.train(self.args.activation_checkpointing)
        self._tokens_trained += tokens
        total = torch.zeros((), device=self.args.device)
        for number, part in enumerate(parts, 1):
            with contextlib.nullcontext() if number == len(parts) else self.accelerator.no_sync(model):
                # Gradients and logged losses are averaged over the processes.
                loss = loss_of(part) * self.args.world_size / max(tokens, 1)
                self.accelerator.backward(loss)
            total += loss.detach()
        return total

    def summed(self, *numbers: float) -> list[float]:
        """Each, over all processes."""
        own = torch.tensor(numbers, dtype=torch.float64, device=self.args.device)
        sums: list[float] = self.accelerator.reduce(own, "sum").tolist()
        return sums
