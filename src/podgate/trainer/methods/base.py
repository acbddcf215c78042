"""What the Trainers of all methods share."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import PrinterCallback, TrainerCallback, TrainerState

from podgate.agent.messages import Choices
from podgate.trainer.encoding import Item, in_parts, longest
from podgate.trainer.methods import Loaded, order, settings
from podgate.trainer.prefix_sharing.passes import sampled_steps
from podgate.trainer.upstream import Mixin


class Base(Mixin):  # type: ignore[misc]
    """Goes before a Trainer among a class's bases. A method must give `dev_loss`."""

    args: Any
    control: Any
    model: Any

    def __init__(self, loaded: Loaded, **options: Any) -> None:
        self.loaded, self.record = loaded, Choices()  # The record goes into the run's summary.
        self.rows_a_step = loaded.recipe["train"]["batch_size"]
        super().__init__(model=loaded.model, processing_class=loaded.tokenizer, **options)
        self.remove_callback(PrinterCallback)

    def dev_loss(self) -> float:
        """Over the rows of all processes, each of which calls it."""
        raise NotImplementedError

    def order_of(self, epoch: int) -> list[int]:
        return order.filled(self.args, len(self.loaded.items["train"]), self.rows_a_step, epoch)

    def usual_steps(self, items: Sequence[Item]) -> list[list[int]]:
        """Like those of the run, and always the same ones."""
        return sampled_steps(len(items), self.rows_a_step)

    def inputs_of(self, rows: list[int]) -> list[Any]:
        """A step's rows, as one input for each accumulation step. Here each is this process's whole share."""
        share = [self.loaded.items["train"][row] for row in order.share_of(self.args, rows)]
        return [share for _ in range(self.args.gradient_accumulation_steps)]

    def step_cost(self, items: list[Item], rows: list[int]) -> float:
        """For a rehearsal, in any unit. Here it is the rows' tokens, once each micro-batch is padded."""
        recipe, micro = self.loaded.recipe, self.loaded.arguments["per_device_train_batch_size"]
        batches = in_parts((items[row] for row in rows), micro)
        return sum((longest(batch) + settings.sampled_tokens(recipe)) * len(batch) for batch in batches)

    def take_largest_pass(self) -> None:
        """For a rehearsal, where a step on the longest rows is not the one that needs the most memory."""

    def beat(self) -> None:
        """Shows the watchdog that a long step advances."""
        self.callback_handler.on_substep_end(self.args, self.state, self.control)

    def beat_on_dev(self) -> None:
        self.callback_handler.on_prediction_step(self.args, self.state, self.control)

    def get_train_dataloader(self) -> Any:
        return order.Steps(self.loaded.items["train"], self.rows_a_step, self)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataclasses.replace(dataloader, skipped=num_batches // self.args.gradient_accumulation_steps)

    def evaluate(self, *given: Any, **named: Any) -> dict[str, float]:
        self.model.eval()
        metrics = {"eval_loss": self.dev_loss()}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics


@dataclass
class AlsoSave(TrainerCallback):
    """Adds a file to each checkpoint. It must come before the callback that seals them."""

    name: str
    save: Callable[[Path], None]

    def on_save(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if args.should_save:
            self.save(Path(args.output_dir, f"checkpoint-{state.global_step}", self.name))
