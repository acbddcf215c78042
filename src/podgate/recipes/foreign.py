"""Translate JSON recipes and job manifests, which other programs write, into podgate's keys."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from podgate.agent.findings import Finding
from podgate.data import sidecars
from podgate.recipes.overrides import flattened, nested
from podgate.recipes.promotion import Promotion, rule_called
from podgate.recipes.recipe import Adapter, Train
from podgate.recipes.source import invalid, lowered, plain
from podgate.recipes.track import track_of
from podgate.workspace.documents import Section, Written, validate


def _alike(*keys: str, section: str = "") -> dict[str, str]:
    """Keys that have the same name and place in both."""
    return {section + key: section + key for key in keys}


PASSED_THROUGH = ("beta", "loss_type", "max_grad_norm", "warmup_ratio", "kl_coef", "num_generations")
HYPERPARAMETERS = {
    **{key: f"train.{key}" for key in Train.model_fields if key != "batch_size"},
    "lr": "train.learning_rate",
    "num_epochs": "train.epochs",
    "num_train_epochs": "train.epochs",
    "max_seq_length": "train.max_length",
    "max_seq_len": "train.max_length",
    "optim": "train.optimizer",
    "lr_scheduler_type": "train.lr_scheduler",
    "lora_r": "adapter.rank",
    "lora_rank": "adapter.rank",
    "lora_alpha": "adapter.alpha",
    "lora_dropout": "adapter.dropout",
    "use_rslora": "adapter.rslora",
    "use_dora": "adapter.dora",
    "max_completion_length": "train.max_new_tokens",
    **{key: f"train.{key}" for key in PASSED_THROUGH},
    **_alike("seed", "report_to"),
}
JSON_RECIPE = {
    "job.name": "job_name",
    "base_model.hf_repo": "base_model",
    "base_model.quantization": "quantization",
    "base_model.dtype": "dtype",
    **_alike(*Adapter.model_fields, section="adapter."),
    "adapter.r": "adapter.rank",
    "adapter.use_rslora": "adapter.rslora",
    "adapter.use_dora": "adapter.dora",
    **_alike("merge", "reward", "chat_template", "chat_template_kwargs", "fold_system"),
    "gates.min_train_examples": "gates.min_train",
    "gates.min_eval_examples": "gates.min_eval",
    **_alike(*sidecars.SWITCHES, "tool_schema_hash", section="gates."),
    "promotion.primary_metric": "promotion.metric",
    **_alike(*Promotion.model_fields, section="promotion."),
    **_alike("seed", "method", "resources", "limits", "archive", "report_to", "sweep", "stages"),
}
JSON_RECIPE_PATHS = {
    "dataset.train_path": "data.train",
    "dataset.dev_path": "data.dev",
    "dataset.eval_path": "data.eval",
    "dataset.meta_path": "data.meta",
    "gates.tool_schema_path": "gates.tool_schema_path",
    "gates.baseline_report": "gates.baseline_report",
    "output.dir": "output_dir",
}
JOB_MANIFEST = {
    "job_id": "job_name",
    "mode": "method",
    "seed": "seed",
    "dataset.content_digest": "data.content_digest",
    "dataset.record_count": "data.record_count",
    "checkpoint_plan.save_steps": "train.save_steps",
    "checkpoint_plan.save_total_limit": "train.save_total_limit",
}
SECTIONS = ("job", "base_model", "adapter", "dataset", "gates", "promotion", "output", "checkpoint_plan")
TRAINING_SECTIONS = ("hyperparams", "hyperparameters")
# Other trainers write 0 or -1 for "not set".
OFF_BELOW_ONE = ("train.max_steps", "train.save_steps", "train.eval_steps", "gates.min_train")
HARMLESS = ("logging_steps", "logging_dir", "run_name", "disable_tqdm", "task_type")


@dataclass(frozen=True)
class Translation:
    recipe: Written
    extra: Written = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


class _Batch(Section):
    per_device_train_batch_size: int | None = Field(None, ge=1)
    batch_size: int | None = Field(None, ge=1)
    gradient_accumulation_steps: int = Field(1, ge=1)


def translate(written: Written, path: Path, cwd: Path) -> Translation:
    """A recipe in podgate's own keys comes back as it is."""
    is_manifest = "job_id" in written
    if not is_manifest and "foundry_track" not in written and not {"hyperparams", "dataset"} <= set(written):
        return Translation(written)
    reader = _Reader(written, path)
    if is_manifest:
        reader.job_manifest([cwd.absolute(), path.absolute().parent])
    else:
        reader.json_recipe()
    return reader.finish(track_of(written, path).name)


class _Reader:
    """Moves values from their dotted keys to ours. What is left at the end is extra."""

    def __init__(self, written: Written, path: Path) -> None:
        self._path = path
        self._theirs: Written = {}
        self._ours: Written = {}
        for key, value in written.items():
            if key == "base_model" and isinstance(value, str):
                value = {"hf_repo": value}
            if key == "adapter" and isinstance(value, str):
                value = {"type": value}
            if key not in (*SECTIONS, *TRAINING_SECTIONS):
                self._theirs[key] = value
            elif isinstance(value, dict | None):
                self._theirs |= {f"{key}.{name}": v for name, v in lowered(value or {}, path).items()}
            else:
                raise invalid(path, f"`{key}` should be an object", "See docs/recipes.md.")

    def json_recipe(self) -> None:
        root = _repository_root(self._path, self._text("dataset.train_path", needed=True))
        self._text("base_model.hf_repo", needed=True)
        has_rules = isinstance(self._theirs.get("promotion.margin"), dict)
        rules = self._theirs.pop("promotion.margin") if has_rules else {}
        self._move(JSON_RECIPE)
        self._take_rules(rules)
        for theirs, ours in JSON_RECIPE_PATHS.items():
            self._ours[ours] = _located(self._take(theirs), [root])
        self._ours["base_model"] = _folder_or_name(str(self._ours["base_model"]), [root])
        kind = str(self._theirs.pop("adapter.type", None) or "lora").lower()
        if kind in ("none", "full"):
            self._ours = {key: v for key, v in self._ours.items() if not key.startswith("adapter.")}
            self._ours["adapter"] = "none"
        elif kind == "qlora":
            self._ours.setdefault("quantization", "4bit")
        elif kind != "lora":
            raise invalid(self._path, f"`adapter.type` is {kind}", "Choose from: lora, qlora, none.")

    def job_manifest(self, folders: Sequence[Path]) -> None:
        self._text("mode", needed=True)
        self._move(JOB_MANIFEST)
        self._ours["data.train"] = _located(self._take("dataset.path", needed=True), folders)
        self._ours["base_model"] = _folder_or_name(self._take("base_ref", needed=True), folders)
        self._ours["resume_from"] = _folder_or_name(self._take("checkpoint_plan.resume_from"), folders)
        self._ours["telemetry_sink"] = _located(self._take("telemetry_sink"), folders)

    def finish(self, name: str) -> Translation:
        for section in TRAINING_SECTIONS:
            self._move({f"{section}.{theirs}": ours for theirs, ours in HYPERPARAMETERS.items()})
            self._batch_size(section)
        # Unasked, these would block on what the sidecar says. A leak between groups blocks in any recipe.
        if self._ours.get("data.meta") or sidecars.beside(Path(self._ours["data.train"])):
            for switch in ("require_validator_pass", "reject_pending_review"):
                self._ours.setdefault(f"gates.{switch}", False)
        recipe = nested({"name": name} | {key: v for key, v in self._ours.items() if _is_set(key, v)})
        extra = {key: plain(value) for key, value in self._theirs.items() if key != "foundry_track"}
        findings = [self._ignored(key) for key, value in extra.items() if _would_matter(key, value)]
        return Translation(recipe, extra, findings)

    def _move(self, names: dict[str, str]) -> None:
        for theirs, ours in names.items():
            value = self._theirs.pop(theirs, None)
            kept = value if value is None else self._ours.setdefault(ours, value)
            if kept is not value and plain(kept) != plain(value):
                problem = f"`{theirs}` and another key give different values for {ours}"
                raise invalid(self._path, problem, "Keep one of the two.")

    def _take_rules(self, rules: Written) -> None:
        """From a margin that is an object of named rules. One that podgate has not, or has already, is left."""
        for name, value in flattened(plain(rules)):
            key, sign = rule_called(name.rpartition(".")[2].lower(), str(self._ours.get("promotion.metric")))
            if key and type(value) in (int, float) and f"promotion.{key}" not in self._ours:
                self._ours[f"promotion.{key}"] = sign * value
            else:
                self._theirs[f"promotion.margin.{name}"] = value

    def _batch_size(self, section: str) -> None:
        given = {key: plain(self._theirs.pop(f"{section}.{key}", None)) for key in _Batch.model_fields}
        if all(value is None for value in given.values()):
            return
        batch = validate(_Batch, given, f"{self._path}, {section}")
        each = batch.per_device_train_batch_size or batch.batch_size or Train().batch_size
        self._ours["train.batch_size"] = whole = each * batch.gradient_accumulation_steps
        if batch.batch_size not in (None, each, whole):
            problem = f"`{section}.batch_size` is {batch.batch_size}, and the other keys make it {whole}"
            raise invalid(self._path, problem, "Remove it.")

    def _text(self, key: str, needed: bool = False) -> str:
        value = self._theirs.get(key)
        if needed and not value:
            raise invalid(self._path, f"`{key}` is missing", "Add it.")
        if not isinstance(value, str | None):
            raise invalid(self._path, f"`{key}` should be text", "Correct it.")
        return str(value or "")

    def _take(self, key: str, needed: bool = False) -> str:
        text = self._text(key, needed)
        self._theirs.pop(key, None)
        return text

    def _ignored(self, key: str) -> Finding:
        message = f"{self._path.name} sets {key}, which podgate does not act on"
        return Finding("recipe.ignored", "warning", message, "The run goes ahead without it.")


def _is_set(key: str, value: Any) -> bool:
    return value is not None and not (key in OFF_BELOW_ONE and str(value) in ("0", "-1"))


def _would_matter(key: str, value: Any) -> bool:
    section, _, name = key.partition(".")
    if section == "gates":
        return value is True
    if name.startswith("margin."):
        return value is not None and not re.search(r"\.(?:_|(?:frozen\w*|notes?|date)$)", name)
    is_setting = section in (*TRAINING_SECTIONS, "adapter") or key in HYPERPARAMETERS
    return is_setting and value is not None and name not in HARMLESS


def _repository_root(path: Path, train: str) -> Path:
    above = Path(os.path.abspath(path)).parents
    repositories = (folder for folder in above if (folder / ".git").exists())
    holders = (folder for folder in above if (folder / train.replace("\\", "/")).exists())
    return next(repositories, None) or next(holders, above[0])


def _located(place: str, folders: Sequence[Path]) -> str | None:
    """In the first folder that has it, or else has the folder that it would be in."""
    if not place or re.match(r"[\w.-]{2,}:", place):  # POD:PATH, or an address.
        return place or None
    paths = [Path(os.path.normpath(f / os.path.expanduser(place.replace("\\", "/")))) for f in folders]
    return str(min(paths, key=lambda path: (not os.path.exists(path), not os.path.isdir(path.parent))))


def _folder_or_name(name: str, folders: Sequence[Path]) -> str | None:
    place = _located(name, folders)
    return place if place and (os.path.isdir(place) or name.startswith(".")) else name or None
