"""TRL's SFT and DPO trainers, taking each step and the dev loss in planned passes.

TRL computes a pass's mean loss. Here that is weighted by the pass's share of the whole step, so the step's
loss is the same however its rows are divided among passes and processes.
"""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from datasets import Dataset
from peft.helpers import disable_input_dtype_casting

from podgate.agent.messages import Recipe, Settings
from podgate.trainer import pace, upstream
from podgate.trainer.distributed import ranks
from podgate.trainer.encoding import IGNORED, Item, in_parts, longest
from podgate.trainer.methods import Loaded, order
from podgate.trainer.methods.base import Base
from podgate.trainer.prefix_sharing import cpu_head
from podgate.trainer.prefix_sharing.choice import Choice
from podgate.trainer.prefix_sharing.cpu_kernels import fuse_adapters, use_onednn
from podgate.trainer.prefix_sharing.forward import Forests, accept_trees
from podgate.trainer.prefix_sharing.passes import SAMPLED_STEPS, Layout, Pass
from podgate.trainer.prefix_sharing.tree import Tree


@dataclass(frozen=True)
class Work:
    rows: list[int]
    share: float  # Of the step's loss. It is 0 for a pass that only keeps this process in step with others.
    inputs: dict[str, Any]
    row_tokens: int
    computed_tokens: int


def settings_for_trl(recipe: Recipe) -> Settings:
    """Without those that ask for what forests do anyway. Under a sharded strategy, compiling is left to Trainer."""
    own = {"packing", "eval_packing", "packing_strategy", "padding_free"}
    if recipe["train"]["share_prefixes"] and recipe["resources"]["strategy"] not in ranks.SHARDED:
        own.add("torch_compile")
    return {key: value for key, value in recipe["train"]["settings"].items() if key not in own}


def require_plannable(config: Any, recipe: Recipe) -> None:
    if recipe["train"].get("group_by_prefix") and "train_sampling_strategy" in recipe["train"]["settings"]:
        raise ValueError("group_by_prefix and train_sampling_strategy each set the order; leave one out")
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
        self._share, self._sums = 1.0, defaultdict[str, float](float)
        self._speedometer, self.forests = pace.Speedometer(loaded), Forests(on_a_cpu=self.args.use_cpu)
        self._prepare_models()
        setting = self.setting_that_needs_batches()
        self.choice = Choice(self, self.forests, None, setting and f"{setting} needs whole batches")

    def weight_of(self, item: Any) -> int:
        """How much a row counts in a mean loss."""
        raise NotImplementedError

    def setting_that_needs_batches(self) -> str | None:
        """One under which a row's loss depends on its micro-batch, or needs whole logits."""
        raise NotImplementedError

    def order_of(self, epoch: int) -> list[int]:
        items = self.loaded.items["train"]
        if self.loaded.recipe["train"].get("group_by_prefix") and not self.loaded.rehearsed:
            return order.by_prefix(items, self.rows_a_step, f"{self.args.data_seed} {epoch}")
        return order.once_each(self.args, [longest([item]) for item in items], self.rows_a_step, epoch)

    def usual_steps(self, items: Sequence[Item]) -> list[list[int]]:
        if self.loaded.recipe["train"].get("group_by_prefix"):
            return list(in_parts(order.by_prefix(items, self.rows_a_step, ""), self.rows_a_step))[
                :SAMPLED_STEPS
            ]
        return super().usual_steps(items)

    def inputs_of(self, rows: list[int]) -> list[dict[str, list[Work]]]:
        """Trainer wants a fixed number of inputs a step. It syncs gradients in the last, which is never empty."""
        passes, slots = list(self._divide("train", rows)), self.args.gradient_accumulation_steps
        edges = [len(passes) * slot // slots for slot in range(slots + 1)]
        return [{"passes": passes[edges[slot] : edges[slot + 1]]} for slot in range(slots)]

    def step_cost(self, items: list[Item], rows: list[int]) -> float:
        return self.choice.planner.step_cost(items, rows)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        total, syncs = torch.zeros((), device=self.args.device), self.accelerator.sync_gradients
        self._speedometer.start()
        # peft would widen each layer's input to its adapter's float32, for autocast to narrow it again.
        with disable_input_dtype_casting(self.model, active=self.accelerator.native_amp):
            for work in inputs["passes"]:
                last, self._share = work is inputs["passes"][-1], work.share
                self.accelerator.sync_gradients = syncs and last  # DeepSpeed takes its step by this.
                with contextlib.nullcontext() if last else self.accelerator.no_sync(model):
                    total += super().training_step(model, work.inputs)
                self._sums["row_tokens"] += work.row_tokens * bool(work.share)
                self._sums["computed_tokens"] += work.computed_tokens
        return total

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        with _without_gathering(self.accelerator), upstream.output_layer(cpu_head.scores):
            loss = super().compute_loss(model, inputs)
        share, metrics = self._share, upstream.unlogged_metrics(self)
        for name, values in metrics.items():
            self._sums[name] += values[-1] * share
        self._sums["share"] += share
        metrics.clear()
        return loss * (share * self.args.world_size)  # The processes' gradients and losses are averaged.

    def dev_loss(self) -> float:
        total = torch.zeros((), device=self.args.device)
        for work in self._divide("dev", range(len(self.loaded.items["dev"]))):
            self._share = work.share
            with torch.no_grad(), self.compute_loss_context_manager():
                total += self.compute_loss(self.model, upstream.on_device(self, work.inputs))
            self.beat_on_dev()
        return float(self.accelerator.gather(total[None]).mean())

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if self._sums:
            self._sums["num_tokens"] = upstream.tokens_trained(self)
            names = sorted(self._sums)
            own = torch.tensor([[float(self._sums[name]) for name in names]], device=self.args.device)
            sums = dict(zip(names, self.accelerator.gather(own).sum(dim=0).tolist(), strict=True))
            share, tokens = sums.pop("share"), sums.pop("num_tokens")
            if "row_tokens" in sums:
                self.record["speed"] = self._speedometer.stop(
                    sums.pop("row_tokens"), sums.pop("computed_tokens")
                )
                logs["tokens_a_second"] = self.record["speed"]["tokens_a_second"]
            metrics = upstream.unlogged_metrics(self)
            metrics.update({name: [value / share] for name, value in sums.items()}, num_tokens=[tokens])
            self._sums.clear()
        super().log(logs, start_time)

    def take_largest_pass(self) -> None:
        """Forward and backward over a padded micro-batch of the first rows. No planned pass needs more memory."""
        planner, kernel = self.choice.planner, self.forests.kernel
        if planner.layout is Layout.IN_ORDER:
            return
        items, self.forests.kernel = self.loaded.items["train"], None
        rows = list(range(len(items)))[: planner.micro]
        (padded,) = dataclasses.replace(planner, layout=Layout.IN_ORDER, processes=1).plan(items, rows)
        self.training_step(self.model_wrapped, {"passes": [self._work("train", padded, 0.0)]})
        self.forests.kernel = kernel
        if not self.args.use_cpu:
            resident = torch.cuda.memory_allocated()
            self.choice.measured(resident, (torch.cuda.max_memory_allocated() - resident) / padded.tokens)

    def _prepare_models(self) -> None:
        may_compile = self.loaded.recipe["train"]["settings"].get("torch_compile")
        for model in (self.model, getattr(self, "ref_model", None)):
            if model is not None:
                accept_trees(getattr(model, "module", model), self.forests)
                if self.args.use_cpu and not (self._lockstep or may_compile):
                    use_onednn(model)
                    fuse_adapters(model)
        # TRL turns a 4-bit model's adapter to bfloat16, which would round small updates away.
        for weight in self.model.parameters():
            if (
                weight.requires_grad
                and getattr(self.model, "is_loaded_in_4bit", False)
                and not self._lockstep
            ):
                weight.data = weight.data.float()

    def _divide(self, split: str, rows: Sequence[int]) -> Iterator[Work]:
        items, planner = self.loaded.items[split], self.choice.planner
        whole = sum(self.weight_of(items[row]) for row in rows)
        passes = planner.plan(items, rows, self.args.process_index)
        for one in passes:
            yield self._work(split, one, sum(self.weight_of(items[row]) for row in one.rows) / whole)
        # A sharded model runs only when all processes run it.
        least = max(map(len, planner.everyones(items, rows))) if self._lockstep else 1
        for _ in range(least - len(passes)):
            yield self._work(split, Pass([rows[0]], 0, 0), 0.0)

    def _work(self, split: str, planned: Pass, share: float) -> Work:
        dataset = self.train_dataset if split == "train" else self.eval_dataset
        inputs = self.data_collator([dataset[row] for row in planned.rows])
        tokens, real = inputs["input_ids"], inputs["attention_mask"]
        if self.forests.kernel:
            labels = (
                inputs["labels"]
                if "labels" in inputs
                else tokens.masked_fill(inputs["completion_mask"] == 0, IGNORED)
            )
            inputs["tree"] = Tree.of_batch(tokens, real, labels, self.forests.size)
        return Work(planned.rows, share, inputs, int(real.sum()), planned.tokens)


@contextlib.contextmanager
def _without_gathering(accelerator: Any) -> Iterator[None]:
    """TRL gathers its metrics in every pass, which would hang processes whose passes differ. `log` gathers them."""
    accelerator.gather = accelerator.gather_for_metrics = lambda values: values
    try:
        yield
    finally:
        del accelerator.gather, accelerator.gather_for_metrics
