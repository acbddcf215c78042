"""TRL's SFT and DPO trainers, taking each step and the dev loss in planned passes.

TRL computes a pass's mean loss. Here that is weighted by the pass's share of the whole step, so the step's
loss is the same however its rows are divided among passes and processes.
"""

import contextlib
import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from datasets import Dataset

from podgate.trainer import upstream
from podgate.trainer.distributed import ranks
from podgate.trainer.encoding import Item, longest
from podgate.trainer.methods import Loaded, order
from podgate.trainer.methods.base import Base
from podgate.trainer.prefix_sharing import choice
from podgate.trainer.prefix_sharing.cpu_kernels import use_onednn
from podgate.trainer.prefix_sharing.passes import Layout
from podgate.trainer.prefix_sharing.tree import Tree, accept_trees

# Without it, attention on a GPU pads its own copy of the mask in every layer.
GPU_TREE_MULTIPLE = 16


@dataclass(frozen=True)
class Work:
    split: str
    rows: list[int]
    share: float  # Of the step's loss. It is 0 for a pass that only keeps this process in step with others.


def require_plannable(config: Any) -> None:
    if config.train_sampling_strategy not in order.STRATEGIES:
        raise ValueError(f"train_sampling_strategy must be one of {', '.join(order.STRATEGIES)}")
    if config.auto_find_batch_size:
        raise ValueError("auto_find_batch_size would change the batch; set train.micro_batch_size instead")


class Stepping(Base):
    """Goes before SFTTrainer or DPOTrainer among a class's bases."""

    loss_is_scaled_for_ga: Any = True

    def __init__(self, loaded: Loaded, as_row: Callable[[Any], Any], **options: Any) -> None:
        """`as_row` makes of an item what the trainer's collator takes."""
        rows = {split: Dataset.from_list(list(map(as_row, items))) for split, items in loaded.items.items()}
        super().__init__(loaded, train_dataset=rows["train"], eval_dataset=rows.get("dev"), **options)
        self._lockstep = ranks.strategy_of(loaded.manifest) in ranks.SHARDED
        self._work = Work("train", [], 1.0)
        self._sums: defaultdict[str, float] = defaultdict(float)
        if not self._lockstep:
            self._prepare_models()
        self.planner, self.record["sharing"] = choice.choose(self, loaded)

    def weight_of(self, item: Any) -> int:
        """How much a row counts in a mean loss."""
        raise NotImplementedError

    def setting_that_needs_batches(self) -> str | None:
        """One under which a row's loss depends on its micro-batch, or needs whole logits."""
        raise NotImplementedError

    def order_of(self, epoch: int) -> list[int]:
        lengths = [longest([item]) for item in self.loaded.items["train"]]
        return order.once_each(self.args, lengths, self.rows_a_step, epoch)

    def inputs_of(self, rows: list[int]) -> list[dict[str, list[Work]]]:
        """Trainer wants a fixed number of inputs a step. It syncs gradients in the last, which is never empty."""
        passes, slots = self._divide("train", rows), self.args.gradient_accumulation_steps
        edges = [len(passes) * slot // slots for slot in range(slots + 1)]
        return [{"passes": passes[edges[slot] : edges[slot + 1]]} for slot in range(slots)]

    def step_cost(self, items: list[Item], rows: list[int]) -> float:
        return self.planner.step_cost(items, rows)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        total = torch.zeros((), device=self.args.device)
        for work in inputs["passes"]:
            last = work is inputs["passes"][-1]
            with contextlib.nullcontext() if last else self.accelerator.no_sync(model):
                total += super().training_step(model, self._inputs(work))
        return total

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        with _without_gathering(self.accelerator):
            loss = super().compute_loss(model, inputs)
        share, metrics = self._work.share, upstream.unlogged_metrics(self)
        for name, values in metrics.items():
            self._sums[name] += values[-1] * share
        self._sums["share"] += share
        metrics.clear()
        return loss * (share * self.args.world_size)  # The processes' gradients and losses are averaged.

    def dev_loss(self) -> float:
        total = torch.zeros((), device=self.args.device)
        for work in self._divide("dev", range(len(self.loaded.items["dev"]))):
            with torch.no_grad(), self.compute_loss_context_manager():
                total += self.compute_loss(self.model, upstream.on_device(self, self._inputs(work)))
            self.beat_on_dev()
        return float(self.accelerator.gather(total[None]).mean())

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if self._sums:
            self._sums["num_tokens"] = upstream.tokens_trained(self)
            names = sorted(self._sums)
            own = torch.tensor([[float(self._sums[name]) for name in names]], device=self.args.device)
            sums = dict(zip(names, self.accelerator.gather(own).sum(dim=0).tolist(), strict=True))
            share, tokens = sums.pop("share"), sums.pop("num_tokens")
            metrics = upstream.unlogged_metrics(self)
            metrics.update({name: [value / share] for name, value in sums.items()}, num_tokens=[tokens])
            self._sums.clear()
        super().log(logs, start_time)

    def take_largest_pass(self) -> None:
        """Forward and backward over a padded micro-batch of the first rows. No planned pass needs more memory."""
        planner, rows = self.planner, list(range(len(self.loaded.items["train"])))
        if planner.layout is not Layout.IN_ORDER:
            self.planner = dataclasses.replace(planner, layout=Layout.IN_ORDER)
            self.training_step(self.model_wrapped, {"passes": [Work("train", rows[: planner.micro], 0.0)]})
            self.planner = planner

    def _prepare_models(self) -> None:
        for model in (self.model, getattr(self, "ref_model", None)):
            if model is not None:
                accept_trees(model)
                if self.args.use_cpu and not self.args.torch_compile:
                    use_onednn(model)
        # TRL turns a 4-bit model's adapter to bfloat16, which would round small updates away.
        for weight in self.model.parameters():
            if weight.requires_grad and getattr(self.model, "is_loaded_in_4bit", False):
                weight.data = weight.data.float()

    def _divide(self, split: str, rows: Sequence[int]) -> list[Work]:
        items, planner = self.loaded.items[split], self.planner
        whole = sum(self.weight_of(items[row]) for row in rows)
        passes = [
            Work(split, one.rows, sum(self.weight_of(items[row]) for row in one.rows) / whole)
            for one in planner.plan(items, rows, self.args.process_index)
        ]
        least = math.ceil(len(rows) / planner.micro / planner.processes) if self._lockstep else 1
        return passes + [Work(split, [rows[0]], 0.0) for _ in range(least - len(passes))]

    def _inputs(self, work: Work) -> Any:
        self._work = work
        dataset = self.train_dataset if work.split == "train" else self.eval_dataset
        inputs = self.data_collator([dataset[row] for row in work.rows])
        if self.planner.layout is Layout.TREES:
            rows = zip(inputs["input_ids"], inputs["attention_mask"], strict=True)
            multiple = 1 if self.args.use_cpu else self.args.pad_to_multiple_of or GPU_TREE_MULTIPLE
            inputs["tree"] = Tree.of([tokens[real.bool()].tolist() for tokens, real in rows], multiple)
        return inputs


@contextlib.contextmanager
def _without_gathering(accelerator: Any) -> Iterator[None]:
    """TRL gathers its metrics in every pass, which would hang processes whose passes differ. `log` gathers them."""
    accelerator.gather = accelerator.gather_for_metrics = lambda values: values
    try:
        yield
    finally:
        del accelerator.gather, accelerator.gather_for_metrics
