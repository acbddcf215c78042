"""What PPO's two trainers share. transformers' Trainer gives them callbacks, checkpoints, resume and DDP."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import PrinterCallback, Trainer

from podgate.trainer import ppo_policy, sampling
from podgate.trainer.encoding import Example
from podgate.trainer.methods import Loaded
from podgate.trainer.step_rows import StepRows


class ClippedTrainer(Trainer):
    """`training_step` is given this process's whole share of a step, and makes its own micro-batches."""

    args: Any
    model: Any

    def __init__(self, loaded: Loaded, args: Any, callbacks: list[Any]) -> None:
        super().__init__(
            model=loaded.model,
            args=args,
            train_dataset=loaded.items["train"],
            processing_class=loaded.tokenizer,
            callbacks=callbacks,
        )
        self.remove_callback(PrinterCallback)
        sampling.disable_dropout(loaded.model)
        self.reference = ppo_policy.Reference(loaded)
        self.loaded = loaded
        self.step_metrics: dict[str, float] = {}

    def get_train_dataloader(self) -> Any:
        return StepRows(self.loaded.items["train"], self.loaded.recipe["train"]["batch_size"], self.args)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataloader.after(num_batches)

    def evaluate(self, *given: Any, **named: Any) -> dict[str, float]:
        return sampling.report_dev_loss(self, self.dev_loss)

    def dev_loss(self) -> float:
        raise NotImplementedError

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log({**self.step_metrics, **logs} if "loss" in logs else logs, start_time)

    def run(self, model: Any, examples: list[Example]) -> tuple[Tensor, Tensor]:
        sampling.beat(self)
        with self.accelerator.autocast():
            return ppo_policy.forward(model, examples, self.args.temperature)

    def reference_log_probs(self, examples: list[Example]) -> Tensor:
        with self.reference.model() as reference:
            return self.run(reference, examples)[0]

    def backward(
        self, model: Any, parts: list[Any], loss_of: Callable[[Any], Tensor], tokens: float
    ) -> Tensor:
        """Accumulates the gradient of the mean over the step's `tokens`, of which `loss_of` sums one part's."""
        # Activations are checkpointed only in training mode.
        model.train(self.args.activation_checkpointing)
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
