"""The keys under `train` that are not podgate's own. They pass through to the method's library."""

import difflib
from collections.abc import Collection

from podgate.errors import UsageError
from podgate.recipes.source import invalid, plain
from podgate.workspace.documents import Written

# What podgate sets itself, or what would undo one of its promises, and the key to use for it.
TAKEN = {
    "train.learning_rate": ("lr",),
    "train.epochs": ("num_train_epochs", "num_epochs"),
    "train.batch_size": ("gradient_accumulation_steps", "auto_find_batch_size", "dataloader_drop_last"),
    "train.micro_batch_size": ("per_device_train_batch_size", "per_device_eval_batch_size"),
    "train.max_length": ("max_seq_length", "max_prompt_length", "truncation_mode"),
    "train.max_new_tokens": ("max_completion_length",),
    "train.save_steps": ("save_strategy", "save_only_model", "save_on_each_node"),
    "train.eval_steps": ("eval_strategy", "eval_on_start"),
    "train.optimizer": ("optim",),
    "train.lr_scheduler": ("lr_scheduler_type",),
    "train.gradient_checkpointing": ("activation_checkpointing",),
    "dtype": ("bf16", "fp16", "model_init_kwargs"),
    "chat_template": ("chat_template", "chat_template_path"),
    "chat_template_kwargs": ("chat_template_kwargs",),
    "seed": ("seed", "data_seed"),
    "resources": ("use_cpu", "fsdp", "fsdp_config", "deepspeed", "parallelism_config"),
    "archive": ("push_to_hub", "hub_model_id", "hub_token"),
    "output_dir": ("output_dir",),
    "resume_from": ("resume_from_checkpoint", "ignore_data_skip"),
    "data.dev": ("load_best_model_at_end", "metric_for_best_model"),
}
FIXED = {
    "every step's raw loss is recorded": ("logging_steps", "logging_strategy", "logging_nan_inf_filter"),
    "rows are encoded once, for the data gate and for training alike": (
        "assistant_only_loss",
        "completion_only_loss",
        "dataset_kwargs",
        "dataset_text_field",
        "eos_token",
    ),
    "a model's own code is never run": ("trust_remote_code",),
}
# Nearer than this to one of podgate's keys, a word is a slip and not one of TRL's.
NEAR = 0.85


def passed_through(train: Written, own: Collection[str], where: str) -> Written:
    """`train` with all other keys moved into `settings`. The pod's own libraries check those before the gate."""
    train = _with_warmup_ratio(train, where)
    given = train.get("settings")
    for key in (*train, *(given if isinstance(given, dict) else ())):
        if not str(key).isidentifier():  # In braces, YAML reads `epochs: 1,5` as 1 and an empty key 5.
            fix = "Write `key: value` with a space after the colon, and numbers without commas."
            raise UsageError("config.unknown_key", f"{where}: unknown key `train.{key}`", fix)
    kept = {key: value for key, value in train.items() if key in own}
    others = {key: value for key, value in train.items() if key not in own}
    if not isinstance(given, dict | None) or not (others or given):
        return kept
    settings = {**(given or {}), **others}
    for key in settings:
        ours = [name for name, theirs in TAKEN.items() if key in theirs]
        ours += [f"train.{name}" for name in difflib.get_close_matches(key, own, 1, NEAR)]
        if ours:
            fix = f"Did you mean `{ours[0].removeprefix('train.')}`?"
            fix += "" if ours[0].startswith("train.") else " It is not under `train`."
            raise UsageError("config.unknown_key", f"{where}: unknown key `train.{key}`", fix)
        for reason in (reason for reason, keys in FIXED.items() if key in keys):
            raise invalid(where, f"`train.{key}` cannot be set: {reason}", "Remove it.")
    # One that is left empty takes the library's default.
    return {**kept, "settings": {key: value for key, value in settings.items() if value is not None}}


def _with_warmup_ratio(train: Written, where: str) -> Written:
    """As in transformers, a number of steps wins over a ratio."""
    train = dict(train)
    if (ratio := plain(train.pop("warmup_ratio", None))) is None:
        return train
    if not isinstance(ratio, int | float) or not 0 <= ratio < 1:
        raise invalid(where, f"`train.warmup_ratio` is {ratio}", "Write a share below 1, as in 0.1.")
    return {**train, "warmup_steps": plain(train.get("warmup_steps")) or ratio}
