"""Take real steps on the longest rows, and measure what the run will need."""

import math
import statistics
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import TrainerCallback, TrainerState

from podgate.agent.messages import RehearsalReport
from podgate.trainer import devices
from podgate.trainer.distributed.exchange import as_first_says
from podgate.trainer.distributed.strategies import count
from podgate.trainer.encoding import longest
from podgate.trainer.methods import Loaded
from podgate.trainer.methods.base import Base
from podgate.trainer.recorder import OVERFLOWS_IN_A_ROW, Recorder

# On a CPU, a first step that takes longer than this has hardly any warm-up in it.
CHEAP_SECONDS = 2.0
# DeepSpeed saves a float32 copy of each trained weight, and Adam's two moments.
ZERO_BYTES_A_PARAMETER = 12


class Rehearsal(TrainerCallback):
    """A second step is free of warm-up, and is the first to run with the optimizer's state in memory."""

    def __init__(self, loaded: Loaded, recorder: Recorder) -> None:
        items, arguments = loaded.items["train"], loaded.arguments
        self._loaded = loaded
        self._recorder = recorder
        self._costly = False
        self._batch = loaded.recipe["train"]["batch_size"]
        self.rows = sorted(range(len(items)), key=lambda row: -longest([items[row]]))[: self._batch]
        self.items = [items[row] for row in self.rows]
        self.arguments = {
            **arguments,
            "max_steps": OVERFLOWS_IN_A_ROW + 2,
            "train_sampling_strategy": "sequential",
            "report_to": [],
        }

    def on_log(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        # The processes' clocks differ, and all must stop at the same step.
        costly = args.use_cpu and self._recorder.last_step_seconds > CHEAP_SECONDS
        self._costly = as_first_says(costly)
        if self._recorder.history.updates >= (1 if self._costly else 2):
            control.should_training_stop = True

    def measurements(self, trainer: Base) -> RehearsalReport:
        """Every process must ask."""
        if not self._costly:
            trainer.take_largest_pass()  # Shorter rows may fill a pass that the longest did not.
        parameters = list(trainer.model.parameters())
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        weights, tokenizer = _bytes(trainable), _saved_bytes(trainer.processing_class)
        planned = self._loaded.arguments
        steps_an_epoch = math.ceil(len(self._loaded.items["train"]) / self._batch)
        steps = planned["max_steps"]
        seconds = self._recorder.last_step_seconds
        # With dev data, a checkpoint may carry the best weights beside its own.
        copies = 1 + ("dev" in self._loaded.items) + getattr(trainer.args, "sync_ref_model", False)
        return {
            "trainable_parameters": sum(map(count, trainable)),
            "parameters": sum(map(count, parameters)),
            "peak_memory_bytes": max(
                gather_object([devices.peak_memory_bytes(self._loaded.manifest["device"])])
            ),
            "loss": self._recorder.history.losses[0],
            "steps": steps if steps > 0 else math.ceil(planned["num_train_epochs"] * steps_an_epoch),
            "longest_step_seconds": seconds,
            "step_seconds": seconds * self._usual_part(trainer),
            "checkpoint_bytes": weights * copies + _optimizer_bytes(trainer, trainable) + tokenizer,
            "output_bytes": weights + tokenizer,
            **trainer.record,
        }

    def _usual_part(self, trainer: Base) -> float:
        """What a usual step costs, as a part of the rehearsed one. It is above 1 if that one shared more."""
        items = self._loaded.items["train"]
        usual = [trainer.step_cost(items, rows) for rows in trainer.usual_steps(items)]
        return statistics.fmean(usual) / trainer.step_cost(items, self.rows)


def _bytes(values: Iterable[Any]) -> int:
    return sum(count(value) * value.element_size() for value in values if isinstance(value, torch.Tensor))


def _optimizer_bytes(trainer: Base, trainable: list[Any]) -> int:
    if trainer.is_deepspeed_enabled:  # Each process has only its part of the state.
        return _bytes(trainable) + ZERO_BYTES_A_PARAMETER * sum(map(count, trainable))
    return _bytes(value for state in trainer.optimizer.state.values() for value in state.values())


def _saved_bytes(tokenizer: Any) -> int:
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        return sum(file.stat().st_size for file in Path(folder).rglob("*"))
