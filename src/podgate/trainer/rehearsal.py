"""Take real steps on the longest rows, and measure what the run will need."""

from __future__ import annotations

import math
import random
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback, TrainerState

from podgate.trainer import devices
from podgate.trainer.encoding import longest
from podgate.trainer.methods import Loaded
from podgate.trainer.recorder import OVERFLOWS_IN_A_ROW, Recorder

# On a CPU, a first step that takes longer than this has hardly any warm-up in it.
CHEAP_SECONDS = 2.0


class Rehearsal(TrainerCallback):
    """A second step is free of warm-up, and is the first to run with the optimizer's state in memory."""

    def __init__(self, loaded: Loaded, recorder: Recorder) -> None:
        items, arguments = loaded.items["train"], loaded.arguments
        self._lengths = lengths = [longest([item]) for item in items]
        self._loaded = loaded
        self._planned = arguments
        self._recorder = recorder
        self._micro = arguments["per_device_train_batch_size"]
        self._batch = loaded.recipe["train"]["batch_size"]
        self.rows = sorted(range(len(lengths)), key=lambda row: -lengths[row])[: self._batch]
        self.items = [items[row] for row in self.rows]
        self.arguments = {
            **arguments,
            "max_steps": OVERFLOWS_IN_A_ROW + 2,
            "train_sampling_strategy": "sequential",
            "report_to": [],
        }

    def on_log(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        costly = args.use_cpu and self._recorder.last_step_seconds > CHEAP_SECONDS
        if self._recorder.history.updates >= (1 if costly else 2):
            control.should_training_stop = True

    def measurements(self, trainer: Any) -> dict[str, Any]:
        parameters = list(trainer.model.parameters())
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        weights, tokenizer = _bytes(trainable), _saved_bytes(trainer.processing_class)
        optimizer = _bytes(value for state in trainer.optimizer.state.values() for value in state.values())
        steps_an_epoch = math.ceil(len(self._lengths) / self._batch)
        steps = self._planned["max_steps"]
        shuffled = random.Random(0).sample(self._lengths, len(self._lengths))
        heaviest = self._padded([self._lengths[row] for row in self.rows])
        seconds = self._recorder.last_step_seconds
        return {
            "trainable_parameters": sum(parameter.numel() for parameter in trainable),
            "parameters": sum(parameter.numel() for parameter in parameters),
            "peak_memory_bytes": devices.peak_memory_bytes(self._loaded.manifest["device"]),
            "loss": self._recorder.history.losses[0],
            "steps": steps if steps > 0 else math.ceil(self._planned["num_train_epochs"] * steps_an_epoch),
            "longest_step_seconds": seconds,
            "step_seconds": seconds * self._padded(shuffled) / steps_an_epoch / heaviest,
            # With dev data, a checkpoint may carry the best weights beside its own.
            "checkpoint_bytes": weights * (2 if "dev" in self._loaded.items else 1) + optimizer + tokenizer,
            "output_bytes": weights + tokenizer,
        }

    def _padded(self, lengths: list[int]) -> int:
        """How many tokens these rows come to, in this order, once each micro-batch is padded."""
        batches = (lengths[first : first + self._micro] for first in range(0, len(lengths), self._micro))
        return sum(max(batch) * len(batch) for batch in batches)


def _bytes(values: Iterable[Any]) -> int:
    return sum(value.nbytes for value in values if isinstance(value, torch.Tensor))


def _saved_bytes(tokenizer: Any) -> int:
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        return sum(file.stat().st_size for file in Path(folder).rglob("*"))
