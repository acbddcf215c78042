"""Choose how a run takes its rows, check that choice against padded batches, and say what it was."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Any

import torch
from transformers import GradientCheckpointingLayer, TrainerCallback

from podgate.agent.messages import Sharing
from podgate.trainer import pace, upstream
from podgate.trainer.distributed import ranks
from podgate.trainer.distributed.exchange import as_first_says
from podgate.trainer.encoding import Example, Item, longest
from podgate.trainer.methods import Loaded, settings
from podgate.trainer.models.base_model import batch_of
from podgate.trainer.prefix_sharing import checks, sharing
from podgate.trainer.prefix_sharing.forward import Forests
from podgate.trainer.prefix_sharing.kernels import KERNELS
from podgate.trainer.prefix_sharing.passes import Layout, Planner

LEAST_SAVING = 0.15
LITTLE = "the rows have little to share"
CHECKED_ROWS_ON_A_CPU = 2
# On a GPU, a run that is expected to take this long repays compiling FlexAttention, and then the layers.
FLEX_SECONDS, COMPILE_SECONDS = 180, 1200
USABLE_MEMORY = 0.8
CALLED = {"flex": "FlexAttention", "stripes": "variable-length attention", "dense": "a dense mask"}


class Choice(TrainerCallback):
    """Every process makes it. Layers that are sharded or fused only when the training begins are checked then."""

    def __init__(
        self, trainer: Any, forests: Forests, scores: checks.Scores | None, needs_batches: str | None = None
    ) -> None:
        """Without `scores`, the model has TRL's fused head, and accepts trees."""
        self._trainer, self._forests, self._scores = trainer, forests, scores
        self._loaded: Loaded = trainer.loaded
        splits = self._loaded.rehearsed or self._loaded.items
        self._train, self._everything = splits["train"], [item for items in splits.values() for item in items]
        self._width = longest(self._everything) + settings.sampled_tokens(self._loaded.recipe)
        self._is_sharded = ranks.strategy_of(self._loaded.manifest) in ranks.SHARDED
        self._is_late = self._is_sharded or trainer.args.use_liger_kernel
        self._plans = not (
            scores or self._loaded.recipe["reward"]
        )  # PPO and GRPO make their own micro-batches.
        self._unplanned = needs_batches or self._needs_micro_batches()
        self._notes, self._compiled = list[str](), False
        self._choose(checked=not self._is_late)
        trainer.add_callback(self)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._is_late:
            self._choose(checked=True)

    def measured(self, resident_bytes: int, bytes_a_token: float) -> None:
        """By a rehearsal on a GPU. The run sizes its passes from this, for whatever card it gets."""
        if self._forests.kernel:
            self._describe({"resident_bytes": resident_bytes, "bytes_a_token": bytes_a_token})

    def _needs_micro_batches(self) -> str | None:
        if getattr(self._trainer, "aux_loss_enabled", False):
            return "the experts' auxiliary loss counts every token"
        if checks.rescales_positions(self._trainer.model, self._width):
            return "the model rescales positions by a batch's length"
        # The noise is scaled by a batch's length, and Trainer compiles a whole model for its shapes.
        named = (
            name for name in ("neftune_noise_alpha", "torch_compile") if getattr(self._trainer.args, name)
        )
        return next((f"{name} needs whole batches" for name in named), None)

    def _choose(self, *, checked: bool) -> None:
        model, earlier = self._trainer.model, self._loaded.manifest["sharing"]
        is_allowed = self._loaded.recipe["train"]["share_prefixes"]
        if refusal := self._unplanned or (
            checks.obstacle(model, self._width) if is_allowed else "train.share_prefixes is false"
        ):
            return self._keep(_plain(refusal))
        if earlier and "kernel" not in earlier:
            return self._keep(earlier)
        seconds, row = (
            as_first_says(pace.expected_seconds(self._loaded, self._train)),
            len(self._train[0].sequences),
        )
        kernels = checks.kernels_for(model, self._width * row, may_compile=seconds > FLEX_SECONDS)
        if earlier:  # What a rehearsal has passed over stays out.
            kernels = [
                one for one in kernels if list(KERNELS).index(one) >= list(KERNELS).index(earlier["kernel"])
            ]
        self._forests.kernel = next(iter(kernels), None)
        if checked and kernels:
            self._check(kernels, seconds > COMPILE_SECONDS)
        if not self._forests.kernel:
            return self._keep(_plain("; ".join(self._notes) or "the rows are too long for a dense mask"))
        return self._describe(earlier or {})

    def _check(self, kernels: list[str], is_long: bool) -> None:
        trainer, dtype = self._trainer, self._loaded.manifest["dtype"]
        batches = checks.telling_rows(trainer.model, self._everything, self._width)
        if self._loaded.rehearsed and not self._loaded.recipe["reward"]:
            rows, planner = self._loaded.items["train"], self._planner()
            most = CHECKED_ROWS_ON_A_CPU if trainer.args.use_cpu else max(2, planner.micro)
            largest = max(
                planner.plan(rows, range(len(rows)), planner.processes - 1), key=lambda one: len(one.rows)
            )
            batches.append([side for row in largest.rows[:most] for side in rows[row].sequences])
        called = trainer.model_wrapped if self._is_sharded else trainer.model
        scores = self._scores or checks.fused_scores(called, trainer.args.device)
        with trainer.accelerator.autocast():
            self._notes = checks.first_that_agrees(
                trainer.model, self._forests, kernels, scores, batches, dtype, as_first_says
            )
            is_wanted = self._loaded.recipe["train"]["settings"].get("torch_compile", is_long)
            if self._forests.kernel and is_wanted and self._plans and not self._is_late:
                self._compile(scores, batches, dtype)

    def _compile(self, scores: checks.Scores, batches: list[list[Example]], dtype: str) -> None:
        """Layer by layer and for any length, so that all of them share one piece of code. Attention stays outside."""
        model, plain = self._trainer.model, list(map(scores, batches))
        layers = {one: one.forward for one in model.modules() if isinstance(one, GradientCheckpointingLayer)}

        def difference() -> float:
            training = model.training
            try:
                model.train()(**batch_of(batches[0], plain[0].device), fused_lm_head=True).loss.backward()
            finally:
                model.train(training).zero_grad()
            return checks.difference(plain, list(map(scores, batches)), batches)

        upstream.allow_recompiling()
        for layer, forward in layers.items():
            layer.forward = torch.compile(forward, dynamic=True)
        if fault := as_first_says(checks.fault_of(difference, dtype)):
            self._notes.append(f"compiling {fault}")
            for layer, forward in layers.items():
                layer.forward = forward
        self._compiled = bool(layers) and not fault

    def _describe(self, memory: Any) -> None:
        memory = {key: memory[key] for key in ("resident_bytes", "bytes_a_token") if key in memory}
        kernel, planner = str(self._forests.kernel), self._planner(**memory)
        parts = [f"no padding, by {CALLED[kernel]}", *["compiled layers"] * self._compiled]
        record: Any = {"path": "shared", "kernel": kernel, "compiled": self._compiled, **memory}
        if self._plans:
            steps = self._trainer.usual_steps(self._train)
            if kernel == "dense" and _is_dearer(planner, self._train, steps):
                return self._keep(_plain("; ".join([LITTLE, *self._notes])))
            saved = _saving(planner, self._train, steps)
            record.update(
                saved=saved,
                tree_tokens=planner.tree_tokens,
                path="shared" if saved >= LEAST_SAVING else "plain",
            )
            told = f"computed once: {int(saved * 100)}% fewer tokens" if saved >= LEAST_SAVING else LITTLE
            parts = [told, *parts, *[f"passes of up to {planner.tree_tokens:,} tokens"] * bool(memory)]
        return self._keep({**record, "reason": "; ".join([*parts, *self._notes])}, planner)  # type: ignore[typeddict-item]

    def _keep(self, record: Sharing, planner: Planner | None = None) -> None:
        self._forests.kernel = record.get("kernel")
        self._trainer.record["sharing"], self.planner = record, planner or self._planner()

    def _planner(self, resident_bytes: int = 0, bytes_a_token: float = 0) -> Planner:
        args, manifest = self._trainer.args, self._loaded.manifest
        micro = args.per_device_train_batch_size
        planner = sharing.planner_for(
            self._trainer.model, self._everything, self._forests, micro, args.world_size
        )
        is_bound = manifest["recipe"]["train"]["micro_batch_size"] or manifest.get("fitted")
        if bytes_a_token and not is_bound and self._forests.kernel != "dense":
            # Processes that sized them differently would divide a step's rows differently.
            room = as_first_says(USABLE_MEMORY * pace.card_bytes(args.device) - resident_bytes)
            fits = self._forests.most(min(math.floor(room / bytes_a_token), sharing.MOST_TREE_TOKENS))
            planner = dataclasses.replace(planner, tree_tokens=max(planner.tree_tokens, fits))
        return dataclasses.replace(planner, layout=Layout.IN_ORDER) if self._unplanned else planner


def _saving(planner: Planner, items: Sequence[Item], steps: list[list[int]]) -> float:
    """The part of the rows' tokens that forests leave out."""
    run = sum(one.tokens for rows in steps for passes in planner.everyones(items, rows) for one in passes)
    return 1 - run / sum(
        len(side.input_ids) for rows in steps for row in rows for side in items[row].sequences
    )


def _is_dearer(planner: Planner, items: Sequence[Item], steps: list[list[int]]) -> bool:
    padded = dataclasses.replace(planner, layout=Layout.BY_LENGTH)
    ours, theirs = (
        statistics.fmean(way.step_cost(items, rows) for rows in steps) for way in (planner, padded)
    )
    return ours >= theirs


def _plain(reason: str) -> Sharing:
    return {"path": "plain", "reason": f"not used: {reason}"}
