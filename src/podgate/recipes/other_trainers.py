"""Tell the recipes of Axolotl and LLaMA-Factory by their keys, and turn them into podgate's."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podgate.data.methods import METHODS
from podgate.errors import UsageError
from podgate.recipes.overrides import nested
from podgate.recipes.recipe import Recipe, Train
from podgate.recipes.settings import passed_through
from podgate.recipes.source import invalid, plain, read_recipe_file
from podgate.workspace.documents import Written, validate

AXOLOTL, FACTORY = "Axolotl", "LLaMA-Factory"
ALIKE = "learning_rate max_steps warmup_steps warmup_ratio weight_decay max_grad_norm save_steps eval_steps"
SHARED = {
    **{key: f"train.{key}" for key in (*ALIKE.split(), "save_total_limit", "gradient_checkpointing")},
    **{key: f"train.{key}" for key in ("adam_beta1", "adam_beta2", "adam_epsilon")},
    "seed": "seed",
}
KEYS = {
    AXOLOTL: {
        **SHARED,
        "num_epochs": "train.epochs",
        "sequence_len": "train.max_length",
        "optimizer": "train.optimizer",
        "lr_scheduler": "train.lr_scheduler",
        "rl_beta": "train.beta",
        "dpo_beta": "train.beta",
        "kto_desirable_weight": "train.desirable_weight",
        "kto_undesirable_weight": "train.undesirable_weight",
        "center_rewards_coefficient": "train.center_rewards_coefficient",
        "lora_r": "adapter.rank",
        "lora_alpha": "adapter.alpha",
        "lora_dropout": "adapter.dropout",
        "lora_target_modules": "adapter.target_modules",
        "lora_modules_to_save": "adapter.modules_to_save",
        "peft_use_dora": "adapter.dora",
        "peft_use_rslora": "adapter.rslora",
        "val_set_size": "data.dev",
    },
    FACTORY: {
        **SHARED,
        "num_train_epochs": "train.epochs",
        "cutoff_len": "train.max_length",
        "optim": "train.optimizer",
        "lr_scheduler_type": "train.lr_scheduler",
        "pref_beta": "train.beta",
        "kto_chosen_weight": "train.desirable_weight",
        "kto_rejected_weight": "train.undesirable_weight",
        "lora_rank": "adapter.rank",
        "lora_alpha": "adapter.alpha",
        "lora_dropout": "adapter.dropout",
        "lora_target": "adapter.target_modules",
        "additional_target": "adapter.modules_to_save",
        "use_dora": "adapter.dora",
        "use_rslora": "adapter.rslora",
        "val_size": "data.dev",
        "report_to": "report_to",
    },
}
# What they do where a key is left out, if podgate would do something else.
UNSAID: dict[str, Written] = {
    AXOLOTL: {"train.epochs": 1, "adapter.dropout": 0},
    FACTORY: {
        "train.learning_rate": 5e-5,
        "train.lr_scheduler": "linear",
        "train.max_length": 2048,
        "adapter.rank": 8,
        "adapter.dropout": 0,
    },
}
# Values that ask for what podgate does anyway.
ANYWAY = {
    "do_train": True,
    "lora_target": "all",
    "pref_loss": "sigmoid",
    "chat_template": "tokenizer_default",
    "bf16": "auto",
    **dict.fromkeys(("train_on_inputs", "train_on_prompt", "sample_packing", "packing"), False),
    **dict.fromkeys(("fp16", "load_in_4bit", "load_in_8bit", "trust_remote_code"), False),
}
FACTORY_SIGNS = {"stage", "finetuning_type", "template", "cutoff_len"}
AXOLOTL_METHODS = {theirs: ours for ours, method in METHODS.items() for theirs in method.axolotl}
FACTORY_METHODS = {theirs: ours for ours, method in METHODS.items() for theirs in method.llama_factory}
AXOLOTL_COLUMNS = {f"field_{key}": key for key in ("messages", "prompt", "chosen", "rejected", "system")}
AXOLOTL_COLUMNS |= {"field_label": "label", "field": "text", "text_column": "text"}
AXOLOTL_TEXTS = ("completion", "pretrain")  # The types of a data set of plain text.
FACTORY_COLUMNS = {"query": "prompt", "response": "completion", "kto_tag": "label"}
FACTORY_COLUMNS |= {key: key for key in ("prompt", "messages", "chosen", "rejected", "system", "tools")}


@dataclass(frozen=True)
class Converted:
    trainer: str
    recipe: Written
    left: Written  # The keys that could not be carried over.


def trainer_of(written: Written) -> str | None:
    if "model_name_or_path" in written and written.keys() & FACTORY_SIGNS:
        return FACTORY
    has_data = "datasets" in written or "pretraining_dataset" in written
    is_axolotl = "base_model" in written and has_data and "foundry_track" not in written
    return AXOLOTL if is_axolotl else None


def refuse(written: Written, path: Path) -> None:
    if "job_id" not in written and "hyperparams" not in written and (trainer := trainer_of(written)):
        fix = f"Turn it into one of podgate's: podgate init --from {path}"
        raise UsageError("recipe.other_trainer", f"{path} is a recipe of {trainer}", fix)


def convert(path: Path, folder: Path) -> Converted:
    """For a recipe that will lie in `folder`."""
    written = {key: value for key, value in plain(read_recipe_file(path)).items() if value is not None}
    written |= {key: int(value) for key, value in written.items() if re.fullmatch(r"[0-9]{1,9}", str(value))}
    if (trainer := trainer_of(written)) is None:
        fix = "Name one with base_model and datasets, or with model_name_or_path and stage."
        raise invalid(path, f"this is not a recipe of {AXOLOTL} or {FACTORY}", fix)
    converter = _Converter(written, path, folder)
    (converter.axolotl if trainer == AXOLOTL else converter.factory)()
    return converter.finish(trainer)


class _Converter:
    def __init__(self, written: Written, path: Path, folder: Path) -> None:
        self._theirs, self._path, self._folder = written, path, folder
        name = re.sub(r"[^a-z0-9]+", "-", path.stem.lower()).strip("-")[:40]
        self._ours: Written = {"name": name or "recipe"}

    def axolotl(self) -> None:
        theirs = self._theirs
        adapter = self._one_of("adapter", {"lora": "lora", "qlora": "qlora"}, "none")
        listed = theirs.pop("datasets", None) or theirs.get("pretraining_dataset")
        first, *others = listed if isinstance(listed, list) and listed else [None]
        if not isinstance(first, dict) or not isinstance(first.get("path"), str):
            raise invalid(self._path, "`datasets` has no entry with a `path`", "Add one.")
        method = self._one_of("rl", AXOLOTL_METHODS, "sft")
        if theirs.get("reward_model") is True:
            method = "reward"
            del theirs["reward_model"]
        elif listed is theirs.get("pretraining_dataset") or first.get("type") in AXOLOTL_TEXTS:
            method = "pretrain"
            first.pop("type", None)
            if listed is theirs.get("pretraining_dataset"):
                del theirs["pretraining_dataset"]
        self._begin("base_model", method, adapter)
        if theirs.get("load_in_4bit") is True or adapter == "qlora":
            self._carry("load_in_4bit", "quantization", "4bit")
        if theirs.pop("lora_target_linear", None):
            theirs.pop("lora_target_modules", None)
        self._batch("micro_batch_size", 1)
        self._ours["data.train"] = self._place(first.pop("path"))
        for key, value in first.items():
            if key in AXOLOTL_COLUMNS and isinstance(value, str):
                self._ours[f"data.columns.{AXOLOTL_COLUMNS[key]}"] = value
            elif key in ("name", "split") and re.fullmatch(r"[\w.-]+", str(value)):
                self._ours["data.config" if key == "name" else "data.split"] = value
            elif key != "ds_type" and not str(value).startswith("chat_template"):
                theirs[f"datasets.0.{key}"] = value
        theirs |= {f"datasets.{place}": other for place, other in enumerate(others, 1)}
        for key, ours in (("saves_per_epoch", "train.save_steps"), ("evals_per_epoch", "train.eval_steps")):
            times, epochs = theirs.get(key), theirs.get("num_epochs", 1)
            if isinstance(times, int) and isinstance(epochs, int | float) and times * epochs > 1:
                self._carry(key, ours, 1 / (times * epochs))

    def factory(self) -> None:
        theirs = self._theirs
        method = self._one_of("stage", FACTORY_METHODS, "sft")
        adapter = self._one_of("finetuning_type", {"lora": "lora", "full": "none"}, "lora")
        self._begin("model_name_or_path", method, adapter)
        if method == "dpo":
            self._one_of("pref_loss", {"sigmoid": ""}, "")
        if theirs.get("quantization_bit") == 4:
            self._carry("quantization_bit", "quantization", "4bit")
        if isinstance(rank := theirs.get("lora_rank", 8), int) and "adapter" not in self._ours:
            theirs.setdefault("lora_alpha", 2 * rank)
        self._batch("per_device_train_batch_size", 8)
        listed = theirs.pop("dataset", "")
        first, *others = map(str, listed if isinstance(listed, list) and listed else str(listed).split(","))
        self._described(first.strip(), str(theirs.pop("dataset_dir", "data")))
        theirs |= {f"dataset.{place}": other.strip() for place, other in enumerate(others, 1)}

    def finish(self, trainer: str) -> Converted:
        for key, dtype in (("bf16", "bfloat16"), ("fp16", "float16")):
            if self._theirs.get(key) is True:
                self._carry(key, "dtype", dtype)
        left = self._theirs = {k: v for k, v in self._theirs.items() if k not in ANYWAY or ANYWAY[k] != v}
        for key, ours in KEYS[trainer].items():
            if key in left and (ours != "data.dev" or isinstance(left[key], int | float)):
                self._carry(key, ours, left[key])
        for ours, value in UNSAID[trainer].items():
            if ours not in self._ours:
                self._carry("", ours, value)
        return Converted(trainer, self._checked(self._ours), left)

    def _begin(self, model: str, method: str, adapter: str) -> None:
        self._ours |= {"base_model": self._place(str(self._theirs.pop(model, ""))), "method": method}
        self._ours |= {"data.train": "-"} | ({"adapter": "none"} if adapter == "none" else {})
        self._checked(self._ours)

    def _one_of(self, key: str, choices: dict[str, str], unset: str) -> str:
        """With another method or kind of adapter, the recipe would be a different one."""
        if not (value := str(self._theirs.pop(key, "") or "").lower()):
            return unset
        if value not in choices:
            fix = f"It converts {', '.join(choices)}. For the rest, see docs/recipes.md."
            raise invalid(self._path, f"`{key}: {value}` cannot be converted", fix)
        return choices[value]

    def _batch(self, key: str, unset: int) -> None:
        each, times = self._theirs.get(key, unset), self._theirs.get("gradient_accumulation_steps", 1)
        is_counted = isinstance(each, int) and isinstance(times, int)
        if is_counted and self._carry(key, "train.batch_size", each * times):
            self._theirs.pop("gradient_accumulation_steps", None)

    def _described(self, name: str, folder: str) -> None:
        """LLaMA-Factory's recipes call data by a name that dataset_info.json explains."""
        index = self._found(f"{folder}/dataset_info.json")
        entry = plain(read_recipe_file(index)).get(name.lower()) if index else None
        if not index or not isinstance(entry, dict) or not entry.keys() & {"hf_hub_url", "file_name"}:
            fix = "Run this in LLaMA-Factory's folder, or set `dataset_dir` to the folder with that file."
            problem = f"no {folder}/dataset_info.json says where the dataset `{name}` is"
            raise invalid(self._path, problem, fix)
        place = entry.get("hf_hub_url") or self._place(f"{index.parent}/{entry['file_name']}")
        self._ours["data.train"] = place
        for key, ours in (("subset", "data.config"), ("split", "data.split")):
            if key in entry:
                self._ours[ours] = entry[key]
        columns = entry["columns"] if isinstance(entry.get("columns"), dict) else {}
        known = {"prompt": "text"} if self._ours["method"] == "pretrain" else FACTORY_COLUMNS
        for key, column in sorted(columns.items()):
            if key == column == "kto_tag":  # Under its own name it may also be 0 or 1.
                continue
            if key in known:
                self._ours.setdefault(f"data.columns.{known[key]}", []).append(column)
            else:
                self._theirs[f"dataset.{name}.columns.{key}"] = column

    def _carry(self, theirs: str, ours: str, value: Any) -> bool:
        """Only if the recipe is then still valid."""
        if ours.startswith("adapter.") and "adapter" in self._ours:
            return False
        try:
            self._checked({**self._ours, ours: value})
        except UsageError:
            return False
        self._ours[ours] = value
        self._theirs.pop(theirs, None)
        return True

    def _checked(self, dotted: Written) -> Written:
        recipe = nested(dotted)
        train = passed_through(recipe.get("train", {}), Train.model_fields, str(self._path))
        validate(Recipe, {**recipe, "train": train}, str(self._path))
        return recipe

    def _found(self, place: str) -> Path | None:
        """Their paths start where the trainer is run, which is here or above the recipe."""
        folders = (Path.cwd(), *self._path.absolute().parents)
        return next(filter(os.path.exists, (folder / os.path.expanduser(place) for folder in folders)), None)

    def _place(self, place: str) -> str:
        found = self._found(place) if place else None
        relative = found and os.path.relpath(found, self._folder)
        return place if not relative else relative if relative.startswith(".") else f"./{relative}"


def shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
