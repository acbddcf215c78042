"""One stage of one cell, fully resolved: what to train, on what, and how."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    PlainSerializer,
    field_validator,
    model_validator,
)

from podgate.agent import exports
from podgate.agent.messages import TooLong
from podgate.data.columns import TARGETS
from podgate.data.settings import DataChecks
from podgate.errors import UsageError
from podgate.recipes.command import Command
from podgate.recipes.kinds import KINDS, StageKind, owners
from podgate.recipes.promotion import Function, Promotion
from podgate.workspace.config import NAME, Lower, Name, Text, Wish, Words
from podgate.workspace.documents import Section, validate

if TYPE_CHECKING:
    Method = str
else:
    Method = Literal[*KINDS]
# Keys that podgate hands on unread, for the method's library to check.
PassedThrough = dict[str, Any]
FROM_STAGE = "stage:"  # Before a stage's name, it stands for the model that the stage will make.
SWITCH = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
Optimizer = Literal["adamw", "adamw_8bit", "paged_adamw_8bit", "adafactor", "sgd"]
Scheduler = Literal[
    "cosine",
    "linear",
    "constant",
    "constant_with_warmup",
    "cosine_with_restarts",
    "polynomial",
    "inverse_sqrt",
]


def _also(**aliases: str | None) -> BeforeValidator:
    """Take a word in any letter case, and under the names that other trainers give it."""

    def ours(value: Any) -> Any:
        word = value.strip().lower() if isinstance(value, str) else None
        return value if word is None else aliases.get(word.replace("-", "_"), word)

    return BeforeValidator(ours)


def added(default: Any) -> Any:
    """A key that format 1 began without. Left unset it is not stored, so older plans and fingerprints stand."""
    return Field(default, exclude_if=lambda value: value == default)


OPTIMIZERS = _also(
    **dict.fromkeys(("adamw_torch", "adamw_torch_fused", "adamw_hf"), "adamw"),
    **dict.fromkeys(("adamw_bnb_8bit", "adamw_torch_8bit"), "adamw_8bit"),
)
DTYPES = _also(bf16="bfloat16", fp16="float16", fp32="float32", auto=None)
SCORERS = _also(tool_calls="tool_call", tool_call="tool_call")
QUANTIZATIONS = _also(nf4="4bit", **{"4_bit": "4bit"})


def _steps_or_share(given: float) -> float:
    if given >= 1 and given % 1:
        raise ValueError(f"{given} is neither a whole number of steps nor a share of them below 1")
    return given if given % 1 else int(given)


Share = Annotated[float, Field(strict=True)]
Steps = Annotated[float, AfterValidator(_steps_or_share), PlainSerializer(lambda steps: steps)]


class Data(Section):
    train: Text | None = None
    dev: Share | Text | None = None
    eval: Share | Text | None = None
    columns: dict[str, Words] = added({})
    config: Text | None = added(None)
    split: Text | None = added(None)
    too_long: Annotated[TooLong, Lower] = added("refuse")
    meta: Text | None = None
    dataset: Text | None = None
    content_digest: Annotated[Text, Lower] | None = None
    record_count: int | None = Field(None, ge=0)

    @field_validator("dev", "eval", mode="before")
    @classmethod
    def _a_number_is_a_share(cls, given: Any) -> Any:
        number = re.fullmatch(r"\s*(-?\d*\.?\d+(?:e-\d+)?)\s*(%?)\s*", str(given))
        if not number:
            return given
        if not 0 <= (share := float(number[1]) / (100 if number[2] else 1)) <= 0.5:
            raise ValueError(f"a share of the train rows is from 0 to 0.5, as in 0.1, and not {given}")
        return share or None

    @field_validator("columns")
    @classmethod
    def _onto_known_keys(cls, given: dict[str, list[str]]) -> dict[str, list[str]]:
        tidy = {key.strip().lower(): [name.strip().lower() for name in names] for key, names in given.items()}
        for key in tidy.keys() - set(TARGETS):
            problem = f"podgate's key comes first, as in prompt=question, and `{key}` is none of "
            raise ValueError(problem + ", ".join(TARGETS))
        return {key: names for key, names in tidy.items() if names}

    @model_validator(mode="after")
    def _files_or_a_dataset(self) -> Self:
        if any((self.train, self.dev, self.eval, self.meta)) if self.dataset else not self.train:
            raise ValueError("give either `train`, with `dev` and `eval` if you have them, or `dataset`")
        return self

    @classmethod
    def named(
        cls, data: str, eval_file: str | None, folder: Path, columns: Sequence[str] = (), **more: Any
    ) -> Self:
        """For a command or form that takes a file and a dataset in the same place, and columns as KEY=COLUMN."""
        is_dataset = re.fullmatch(rf"{NAME}@\w+", data) and not eval_file and not (folder / data).exists()
        given = {"dataset": data} if is_dataset else {"train": data, "eval": eval_file}
        return validate(cls, {**given, "columns": columns_of(columns), **more}, "the flags")


def columns_of(flags: Sequence[str]) -> dict[str, list[str]]:
    """From KEY=COLUMN, which may name a key several times."""
    mapping: dict[str, list[str]] = {}
    for key, _, column in (text.partition("=") for text in flags):
        if not column:
            fix = "Write it as --column prompt=question."
            raise UsageError("call.invalid", f"--column {key} names no column", fix)
        mapping.setdefault(key, []).append(column)
    return validate(Data, {"train": "-", "columns": mapping}, "the flags").columns


class Adapter(Section):
    rank: int = Field(16, ge=1)
    alpha: float = Field(32, gt=0)
    dropout: float = Field(0.05, ge=0, lt=1)
    bias: Annotated[Literal["none", "all", "lora_only"], Lower] = "none"
    target_modules: Words | None = None
    rslora: bool = False
    dora: bool = added(False)
    modules_to_save: Words = added([])

    @field_validator("target_modules")
    @classmethod
    def _all_linear_is_the_default(cls, names: list[str] | None) -> list[str] | None:
        return None if names == ["all-linear"] else names


class Train(Section):
    learning_rate: float = Field(1e-4, gt=0)
    epochs: float = Field(3, gt=0)
    max_steps: int | None = Field(None, ge=1)
    batch_size: int = Field(8, ge=1)
    micro_batch_size: int | None = Field(None, ge=1)
    max_length: int = Field(1024, ge=2)
    save_steps: Steps | None = Field(None, gt=0)
    save_total_limit: int = Field(2, ge=1)
    eval_steps: Steps | None = Field(None, gt=0)
    warmup_steps: Steps = Field(0, ge=0)
    weight_decay: float = Field(0, ge=0)
    optimizer: Annotated[Optimizer, OPTIMIZERS] = "adamw"
    lr_scheduler: Annotated[Scheduler, Lower] = "cosine"
    gradient_checkpointing: bool = False
    max_new_tokens: int = Field(128, ge=1)
    share_prefixes: bool = True
    group_by_prefix: bool = added(False)
    settings: PassedThrough = {}

    @field_validator("max_steps", mode="before")
    @classmethod
    def _minus_one_is_unset(cls, given: Any) -> Any:
        return None if given in (-1, "-1") else given

    @model_validator(mode="after")
    def _whole_micro_batches(self) -> Self:
        if self.micro_batch_size and self.batch_size % self.micro_batch_size:
            raise ValueError("micro_batch_size must divide batch_size")
        return self


class Rent(Wish):
    pods: int = Field(1, ge=1)  # The most that a sweep may have at once.


class Resources(Section):
    gpus: int | None = Field(None, ge=0)  # On each pod.
    nodes: int = Field(1, ge=1)
    processes: int | None = Field(None, ge=1)  # On each CPU pod.
    strategy: Annotated[Literal["ddp", "fsdp", "zero2", "zero3"], Lower] = "ddp"
    rent: Rent | None = added(None)

    @property
    def processes_a_pod(self) -> int:
        return self.gpus or self.processes or 1

    @model_validator(mode="after")
    def _fits_the_device(self) -> Self:
        if self.rent and self.nodes > 1:
            raise ValueError("rented pods may not reach each other, so `rent` takes no `nodes`")
        if self.processes and self.gpus != 0:
            raise ValueError("`processes` goes with `gpus: 0`; on GPUs there is one process for each")
        if self.strategy != "ddp" and not (self.gpus or self.processes):
            raise ValueError(f"{self.strategy} shards a model over GPUs, so `gpus` must say how many")
        return self


class Reward(Section):
    function: Function | None = None
    model: Text | None = None
    builtin: Annotated[Literal["tool_call"] | None, SCORERS] = None

    @property
    def script(self) -> str | None:
        return self.function and self.function.rpartition(":")[0]

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.function, self.model, self.builtin].count(None) != 2:
            problem = "give exactly one of `function: FILE.py:NAME`, `model: NAME` and `builtin: tool_call`"
            raise ValueError(problem)
        return self


class Limits(Section):
    hours: float | None = Field(None, gt=0)
    cost: float | None = Field(None, gt=0)
    stall_minutes: float = Field(30, gt=0)
    min_free_gb: float | None = Field(None, gt=0)


class Export(Section):
    format: Annotated[exports.Format, Lower] = "gguf"
    quant: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_a_word(cls, given: Any) -> Any:
        return {"format": given} if isinstance(given, str) else given

    @field_validator("quant")
    @classmethod
    def _as_llama_cpp_spells_it(cls, given: str | None) -> str | None:
        known = {name.lower(): name for name in exports.QUANTS}
        if given and given.lower() not in known:
            raise ValueError(f"{given} is none of {', '.join(exports.QUANTS)}")
        return given and known[given.lower()]

    @model_validator(mode="after")
    def _only_a_gguf_is_quantized(self) -> Self:
        if self.quant and self.format == "merged":
            raise ValueError("`quant` goes with gguf and ollama, and not with merged")
        return self


class Recipe(Section):
    name: Name
    status: Annotated[Literal["active", "template"], Lower] = "active"
    blocked_reason: Text | None = None
    captures: Words = []
    job_name: Text | None = None
    base_model: Text | None = None
    chat_template: Text | None = added(None)
    chat_template_kwargs: dict[str, JsonValue] = added({})
    fold_system: bool = added(False)
    dtype: Annotated[Literal["float32", "bfloat16", "float16"] | None, DTYPES] = None
    quantization: Annotated[Literal["none", "4bit"], QUANTIZATIONS] = "none"
    method: Annotated[Method, Lower] = "sft"
    seed: int = Field(42, ge=0, lt=2**32)
    data: Data | None = None
    adapter: Adapter | None = Adapter()
    merge: bool = False
    reward: Reward | None = None
    train: Train = Train()
    gates: DataChecks = DataChecks()
    resources: Resources = Resources()
    promotion: Promotion | None = None
    command: Command | None = None
    limits: Limits = Limits()
    report_to: list[Annotated[Literal["wandb", "tensorboard"], Lower]] = []
    archive: Name | None = None
    export: Export | None = added(None)
    prune: bool = False
    resume_from: Text | None = None
    output_dir: Text | None = None
    telemetry_sink: Text | None = None

    @field_validator("report_to", mode="before")
    @classmethod
    def _one_word_or_none(cls, value: Any) -> Any:
        words = value.split(",") if isinstance(value, str) else value
        if not isinstance(words, list):
            return words
        return sorted({str(word).strip().lower() for word in words} - {"none"})

    @model_validator(mode="before")
    @classmethod
    def _stored_full_fine_tune(cls, given: Any) -> Any:
        """A stored recipe has null for no adapter, which must not come back as the default one."""
        is_full = isinstance(given, dict) and given.get("adapter", "") is None
        return {**given, "adapter": "none"} if is_full else given

    @property
    def kind(self) -> StageKind:
        return KINDS[self.method]

    @property
    def script(self) -> str | None:
        """The file of the lab's own that the stage runs."""
        return self.command.script if self.command else self.reward.script if self.reward else None

    @field_validator("chat_template_kwargs")
    @classmethod
    def _variables_of_a_template(cls, given: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in given:
            if not key.isidentifier() or key in ("messages", "tools", "add_generation_prompt"):
                raise ValueError(f"`{key}` is no setting of a chat template")
        # To a template, any text is true.
        switches = (key for key in given if "thinking" in key or str(given[key]).lower() in ("true", "false"))
        return given | {key: SWITCH.get(str(given[key]).strip().lower(), given[key]) for key in switches}

    @field_validator("reward", mode="before")
    @classmethod
    def _reward_in_a_word(cls, value: Any) -> Any:
        return {"function" if ".py" in value else "builtin": value} if isinstance(value, str) else value

    @field_validator("adapter", mode="before")
    @classmethod
    def _none_is_a_full_fine_tune(cls, value: Any) -> Any:
        return None if isinstance(value, str) and value.lower() == "none" else value

    @model_validator(mode="after")
    def _what_its_kind_needs(self) -> Self:
        for key, methods in owners().items():
            if getattr(self, key) and self.method not in methods:
                with_what = " and ".join(methods) if methods[1:] else f"`method: {methods[0]}`"
                raise ValueError(f"`{key}` goes with {with_what}, and the method is {self.method}")
        for key in self.kind.needs:
            if getattr(self, key) is None:
                raise ValueError(f"`{key}` is missing, and the method {self.method} needs it")
        if self.train.group_by_prefix and self.method not in ("sft", "dpo", "pretrain"):
            raise ValueError(
                f"`train.group_by_prefix` goes with sft, dpo and pretrain, and the method is {self.method}"
            )
        if self.prune and not self.archive:
            raise ValueError("`prune` needs `archive`, since an output is deleted only once it is archived")
        if self.resources.rent and not self.archive:
            raise ValueError("`resources.rent` needs `archive`, since the pod is given back with its disk")
        self.kind.check(self)
        return self
