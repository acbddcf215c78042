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


def added(default: Any, description: str | None = None) -> Any:
    """A key that format 1 began without. Left unset it is not stored, so older plans and fingerprints stand."""
    return Field(default, description=description, exclude_if=lambda value: value == default)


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
    train: Text | None = Field(
        None,
        description="The rows to train on: a file, a folder, a glob, a Hub data set, `s3://BUCKET/PATH` "
        "or `POD:PATH`.",
    )
    dev: Share | Text | None = Field(
        None,
        description="Rows that give a loss during training: a place like `train`'s, or a share of its "
        "rows such as 0.05.",
    )
    eval: Share | Text | None = Field(
        None,
        description="The sealed rows, which only an evaluation reads: a place like `train`'s, or a share "
        "such as 0.1.",
    )
    columns: dict[str, Words] = added(
        {},
        description="Which columns fill which of podgate's keys, as in `{prompt: question, completion: "
        "answer}`.",
    )
    config: Text | None = added(None, description="The config, or subset, of a Hub data set.")
    split: Text | None = added(
        None, description="The split of a Hub data set, a folder or a bucket to take the train rows from."
    )
    too_long: Annotated[TooLong, Lower] = added(
        "refuse",
        description="What becomes of a train or dev row that is longer than `train.max_length`: it blocks "
        "the run, is left out, or is cut.",
    )
    meta: Text | None = Field(
        None, description="The sidecar file. By default it is `KEY.meta.json` beside `train_KEY.jsonl`."
    )
    dataset: Text | None = Field(
        None,
        description="An exported dataset, in place of `train`, `dev` and `eval`: `NAME@VERSION`, or "
        "`NAME` for the latest.",
    )
    content_digest: Annotated[Text, Lower] | None = Field(
        None, description="The digest that the train rows must have."
    )
    record_count: int | None = Field(
        None, ge=0, description="The number of rows that the train data must have."
    )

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
    rank: int = Field(
        16, ge=1, description="LoRA's rank. A higher one can learn more, and takes more memory."
    )
    alpha: float = Field(
        32, gt=0, description="How strongly the adapter counts: its update is scaled by `alpha` over `rank`."
    )
    dropout: float = Field(
        0.05, ge=0, lt=1, description="The share of the adapter's inputs that is zeroed in training."
    )
    bias: Annotated[Literal["none", "all", "lora_only"], Lower] = Field(
        "none", description="Which of the model's biases are trained too."
    )
    target_modules: Words | None = Field(
        None, description="The layers that get an adapter, such as `q_proj`. By default all linear layers."
    )
    rslora: bool = Field(False, description="Scale the update by `alpha` over the square root of `rank`.")
    dora: bool = added(False, description="Use DoRA, which also trains each weight's magnitude.")
    modules_to_save: Words = added(
        [], description="Modules that are trained whole beside the adapter, such as `lm_head`."
    )

    @field_validator("target_modules")
    @classmethod
    def _all_linear_is_the_default(cls, names: list[str] | None) -> list[str] | None:
        return None if names == ["all-linear"] else names


class Train(Section):
    learning_rate: float = Field(
        1e-4, gt=0, description="The highest learning rate, which is reached after the warm-up."
    )
    epochs: float = Field(3, gt=0, description="How many times the run goes through the train rows.")
    max_steps: int | None = Field(
        None, ge=1, description="Train for this many steps, whatever `epochs` says. -1 is the same as none."
    )
    batch_size: int = Field(
        8, ge=1, description="The rows of one optimizer step, over all GPUs and pods together."
    )
    micro_batch_size: int | None = Field(
        None,
        ge=1,
        description="The rows of one forward pass. It must divide `batch_size`. By default podgate chooses.",
    )
    max_length: int = Field(
        1024,
        ge=2,
        description="The most tokens in a train or dev row. `data.too_long` says what becomes of a longer "
        "one.",
    )
    save_steps: Steps | None = Field(
        None,
        gt=0,
        description="Steps between checkpoints, or below 1 a share of all steps. By default one is saved "
        "every 15 minutes.",
    )
    save_total_limit: int = Field(2, ge=1, description="How many of the newest checkpoints are kept.")
    eval_steps: Steps | None = Field(
        None, gt=0, description="Steps between losses on the dev rows, or below 1 a share of all steps."
    )
    warmup_steps: Steps = Field(
        0,
        ge=0,
        description="Steps over which the learning rate rises from 0, or below 1 a share of all steps.",
    )
    weight_decay: float = Field(0, ge=0, description="How strongly the optimizer pulls weights towards 0.")
    optimizer: Annotated[Optimizer, OPTIMIZERS] = Field(
        "adamw",
        description="The optimizer. The 8-bit ones need a GPU and bitsandbytes; without those, `adamw` is "
        "used.",
    )
    lr_scheduler: Annotated[Scheduler, Lower] = Field(
        "cosine", description="How the learning rate changes after the warm-up."
    )
    gradient_checkpointing: bool = Field(
        False, description="Save memory by computing activations again in the backward pass. It is slower."
    )
    max_new_tokens: int = Field(
        128,
        ge=1,
        description="The longest answer that PPO and GRPO sample, and the room for an answer in an "
        "evaluation.",
    )
    share_prefixes: bool = Field(
        True, description="Compute a start that rows have in common, such as a system prompt, only once."
    )
    group_by_prefix: bool = added(
        False,
        description="Draw each step from rows that start alike, so that more is shared. For `sft`, `dpo` "
        "and `pretrain`.",
    )
    settings: PassedThrough = Field(
        {},
        description="Settings for the method's TRL trainer, such as `beta`. They can also stand directly "
        "under `train`.",
    )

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
    pods: int = Field(1, ge=1, description="The most pods that a sweep may have at once.")


class Resources(Section):
    gpus: int | None = Field(
        None, ge=0, description="GPUs on each pod. By default 1 where the pod has any, and else 0."
    )
    nodes: int = Field(1, ge=1, description="How many pods train the model together.")
    processes: int | None = Field(
        None, ge=1, description="Processes on each pod, with `gpus: 0`. On GPUs there is one for each."
    )
    strategy: Annotated[Literal["ddp", "fsdp", "zero2", "zero3"], Lower] = Field(
        "ddp",
        description="How several processes share the work. `ddp` gives each a whole model, and the others "
        "shard it.",
    )
    rent: Rent | None = added(
        None, description="Rent pods for the run, and give them back after it. It needs `archive`."
    )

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
    function: Function | None = Field(
        None, description="A Python function that scores answers, as `FILE.py:NAME`."
    )
    model: Text | None = Field(
        None,
        description="A reward model: a Hub name, a folder, a registered model, or the name of an earlier "
        "stage.",
    )
    builtin: Annotated[Literal["tool_call"] | None, SCORERS] = Field(
        None, description="The built-in scorer, which compares a tool call with the row's own."
    )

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
    hours: float | None = Field(
        None, gt=0, description="Stop after this many hours. Each cell of a sweep has that many."
    )
    cost: float | None = Field(
        None, gt=0, description="Stop when the run has cost this much, by its pods' price for an hour."
    )
    stall_minutes: float = Field(
        30, gt=0, description="Stop a trainer that has been silent for this many minutes."
    )
    min_free_gb: float | None = Field(
        None,
        gt=0,
        description="Stop when the pod's disk has less free than this. By default 1, or the policy's if "
        "that is lower.",
    )


class Export(Section):
    format: Annotated[exports.Format, Lower] = Field(
        "gguf",
        description="What to make: a merged transformers model, a GGUF file, or a GGUF file with a "
        "Modelfile for Ollama.",
    )
    quant: Text | None = Field(None, description="How a GGUF file is quantized, such as `Q4_K_M`.")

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
    name: Name = Field(
        description="The track. Its models are registered under this name, and compete to be its champion."
    )
    status: Annotated[Literal["active", "template"], Lower] = Field(
        "active", description="A `template` refuses to train, until the file says `active`."
    )
    blocked_reason: Text | None = Field(
        None, description="What a template still lacks. It is printed when the template refuses."
    )
    captures: Words = Field([], description="The track's folders of captures, which the board counts.")
    job_name: Text | None = Field(None, description="The run's name in its summary. By default it is `name`.")
    base_model: Text | None = Field(
        None, description="The model to start from: a Hub name, a folder on the pod, or a registered model."
    )
    chat_template: Text | None = added(
        None,
        description="Another chat template than the model's own: `chatml`, the name of one of TRL's, or a "
        "`.jinja` file.",
    )
    chat_template_kwargs: dict[str, JsonValue] = added(
        {}, description="Variables for the chat template, as in `{enable_thinking: false}`."
    )
    fold_system: bool = added(
        False,
        description="Put the system text into the first user turn, for a template that takes no system turn.",
    )
    dtype: Annotated[Literal["float32", "bfloat16", "float16"] | None, DTYPES] = Field(
        None,
        description="The precision on a GPU. By default `bfloat16` where the GPU has it. A CPU always "
        "uses `float32`.",
    )
    quantization: Annotated[Literal["none", "4bit"], QUANTIZATIONS] = Field(
        "none", description="`4bit` loads the base model in four bits, for QLoRA. It needs an adapter."
    )
    method: Annotated[Method, Lower] = Field(
        "sft",
        description="How to train. `sft` imitates the rows' answers, and `command` runs a script of your "
        "own.",
    )
    seed: int = Field(
        42,
        ge=0,
        lt=2**32,
        description="Fixes the order of the rows, the adapter's first weights and the sampling.",
    )
    data: Data | None = Field(None, description="The rows. Every method but `command` needs them.")
    adapter: Adapter | None = Field(
        Adapter(), description="The LoRA adapter to train. `none` trains all of the model's weights."
    )
    merge: bool = Field(
        False, description="Merge the adapter into the base, so that the result is a whole model."
    )
    reward: Reward | None = Field(None, description="What scores the sampled answers of `ppo` and `grpo`.")
    train: Train = Field(Train(), description="The settings of the training.")
    gates: DataChecks = Field(DataChecks(), description="What the data must pass before a plan is made.")
    resources: Resources = Field(Resources(), description="The GPUs and pods that the run takes.")
    promotion: Promotion | None = Field(
        None, description="What the model must achieve to become its track's champion."
    )
    command: Command | None = Field(None, description="Your own script, for `method: command`.")
    limits: Limits = Field(Limits(), description="When the run is stopped before its end.")
    report_to: list[Annotated[Literal["wandb", "tensorboard"], Lower]] = Field(
        [], description="Where else the losses are sent."
    )
    archive: Name | None = Field(
        None, description="The archive of podgate.yaml that takes the checkpoints and the result."
    )
    export: Export | None = added(
        None,
        description="Export the result after the last stage: `merged`, `gguf` or `ollama`, or `format` "
        "with `quant`.",
    )
    prune: bool = Field(
        False,
        description="Delete a stage's output from the pod, once it is archived and the next stage is "
        "sealed. It needs `archive`.",
    )
    resume_from: Text | None = Field(
        None,
        description="An earlier run, or a checkpoint's folder on the pod, to go on from under a new "
        "approval.",
    )
    output_dir: Text | None = Field(
        None, description="A folder that `progress.json` and the summary are mirrored to."
    )
    telemetry_sink: Text | None = Field(
        None, description="A file that gets the run's losses and health as JSON."
    )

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
