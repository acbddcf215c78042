"""A recipe: what to train, on what, and how."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from podgate.data.settings import DataGates
from podgate.errors import UsageError
from podgate.workspace.config import NAME, Lower, Name, Text, Words
from podgate.workspace.documents import Section, parse_yaml, read_yaml, validate


class Data(Section):
    train: Text | None = None
    dev: Text | None = None
    eval: Text | None = None
    meta: Text | None = None
    dataset: Text | None = None

    @model_validator(mode="after")
    def _files_or_a_dataset(self) -> Self:
        if any((self.train, self.dev, self.eval, self.meta)) if self.dataset else not self.train:
            raise ValueError("give either `train`, with `dev` and `eval` if you have them, or `dataset`")
        return self

    @classmethod
    def named(cls, data: str, eval_file: str | None, folder: Path) -> Self:
        """For a command or form that takes a file and a dataset in the same place."""
        if re.fullmatch(rf"{NAME}@\w+", data) and not eval_file and not (folder / data).exists():
            return cls(dataset=data)
        return cls(train=data, eval=eval_file)


class Adapter(Section):
    rank: int = Field(16, ge=1)
    alpha: float = Field(32, gt=0)
    dropout: float = Field(0.05, ge=0, lt=1)
    target_modules: Words | None = None


class Train(Section):
    learning_rate: float = Field(1e-4, gt=0)
    epochs: float = Field(3, gt=0)
    max_steps: int | None = Field(None, ge=1)
    batch_size: int = Field(8, ge=1)
    micro_batch_size: int | None = Field(None, ge=1)
    max_length: int = Field(1024, ge=2)
    save_steps: int | None = Field(None, ge=1)
    warmup_steps: int = Field(0, ge=0)
    weight_decay: float = Field(0, ge=0)
    lr_scheduler: Annotated[Literal["cosine", "linear", "constant"], Lower] = "cosine"
    gradient_checkpointing: bool = False

    @model_validator(mode="after")
    def _whole_micro_batches(self) -> Self:
        if self.micro_batch_size and self.batch_size % self.micro_batch_size:
            raise ValueError("micro_batch_size must divide batch_size")
        return self


class Resources(Section):
    gpus: int | None = Field(None, ge=0)


class Promotion(Section):
    metric: Text | None = None
    margin: float | None = None
    floors: dict[str, float] = {}
    max_family_drop: float | None = None


class Recipe(Section):
    name: Name
    status: Annotated[Literal["active", "template"], Lower] = "active"
    blocked_reason: Text | None = None
    base_model: Text
    method: Annotated[Literal["sft"], Lower] = "sft"
    seed: int = Field(42, ge=0, lt=2**32)
    data: Data
    adapter: Adapter | None = Adapter()
    train: Train = Train()
    gates: DataGates = DataGates()
    resources: Resources = Resources()
    promotion: Promotion | None = None

    @field_validator("adapter", mode="before")
    @classmethod
    def _none_is_a_full_fine_tune(cls, value: Any) -> Any:
        return None if isinstance(value, str) and value.lower() == "none" else value


def load_recipe(path: Path, overrides: Sequence[str] = ()) -> Recipe:
    written = read_yaml(path, "recipe")
    for override in overrides:
        _apply(override, written)
    return validate(Recipe, written, path)


def _apply(override: str, written: dict[str, Any]) -> None:
    dotted, equals, value = override.partition("=")
    if not equals or not dotted:
        raise UsageError("call.invalid", f"--set {override} has no `=`", "Write it as --set train.epochs=2.")
    *parents, last = dotted.split(".")
    for key in parents:
        if not isinstance(written.get(key), dict):
            written[key] = {}
        written = written[key]
    written[last] = parse_yaml(value, f"--set {dotted}")
