"""A manifest as the settings that the Trainers of all methods share."""

import hashlib
import os
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerState, set_seed

from podgate.agent.messages import Fitted, Manifest, Recipe, Settings, Train
from podgate.trainer.distributed import ranks, strategies
from podgate.trainer.encoding import longest
from podgate.trainer.libraries import OPTIMIZERS

MICRO_BATCH_TOKENS = 4096
# transformers' own "constant" ignores warmup_steps.
SCHEDULERS = {"constant": "constant_with_warmup"}


class SeedEachStep(TrainerCallback):
    """Evaluating draws random numbers. Without this, dropout would depend on when the run did so."""

    def on_step_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        digest = hashlib.sha256(f"{args.seed} {state.global_step} {args.process_index}".encode()).digest()
        set_seed(int.from_bytes(digest[:4], "big"))


def micro_batch_size(batch_size: int, longest_example: int) -> int:
    """The largest divisor of the batch that keeps one forward pass within a budget of tokens."""
    fits = max(1, MICRO_BATCH_TOKENS // longest_example)
    return max(size for size in range(1, fits + 1) if batch_size % size == 0)


def tokens_a_row(recipe: Recipe, items: dict[str, list[Any]]) -> int:
    """The most that one row can add to a padded batch."""
    width = max(map(longest, items.values())) + sampled_tokens(recipe)
    return width * len(items["train"][0].sequences)


def sampled_tokens(recipe: Recipe) -> int:
    return recipe["train"]["max_new_tokens"] if recipe["reward"] else 0


def training_arguments(manifest: Manifest, folder: Path, row_tokens: int) -> Settings:
    recipe = manifest["recipe"]
    train: Train = {**recipe["train"], **(manifest.get("fitted") or Fitted())}
    share = train["batch_size"] // ranks.world_size(manifest)
    micro = train["micro_batch_size"] or micro_batch_size(share, row_tokens)
    # transformers has no argument for this.
    os.environ["TENSORBOARD_LOGGING_DIR"] = str(folder / "tensorboard")
    return {
        "output_dir": str(folder / "checkpoints"),
        "run_name": manifest["run"],
        "seed": recipe["seed"],
        "data_seed": recipe["seed"],
        "use_cpu": manifest["device"] == "cpu",
        "bf16": manifest["dtype"] == "bfloat16",
        "fp16": manifest["dtype"] == "float16",
        "optim": OPTIMIZERS[manifest["optimizer"]],
        "learning_rate": train["learning_rate"],
        "lr_scheduler_type": SCHEDULERS.get(train["lr_scheduler"], train["lr_scheduler"]),
        "warmup_steps": train["warmup_steps"],
        "weight_decay": train["weight_decay"],
        "num_train_epochs": train["epochs"],
        "max_steps": train["max_steps"] or -1,
        "per_device_train_batch_size": micro,
        "per_device_eval_batch_size": micro,
        "gradient_accumulation_steps": share // micro,
        "activation_checkpointing": train["gradient_checkpointing"],
        # The Checkpoints callback decides when to save and evaluate, and what to prune.
        "save_strategy": "no",
        "eval_strategy": "no",
        "save_total_limit": None,
        "dataloader_pin_memory": manifest["device"] == "cuda",
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": list(recipe["report_to"]),
        **strategies.arguments(manifest),
    }
