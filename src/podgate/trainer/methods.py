"""What a training method is given, and what it must offer."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, cast

from podgate.trainer.base_model import Pin


@dataclass(frozen=True)
class Loaded:
    manifest: dict[str, Any]
    base: Pin
    model: Any  # When a full fine-tune is resumed, it already has the checkpoint's weights.
    starting_model: Callable[[], Any]  # Loads the stage's starting policy anew: the reference.
    tokenizer: Any
    items: dict[str, list[Any]]  # By split, in the form that `encoding.form_of` names.
    arguments: dict[str, Any]  # For transformers' TrainingArguments, the same for every method.
    rehearsed: dict[str, list[Any]] | None = None  # In a rehearsal, all the items of the run to come.

    @property
    def recipe(self) -> dict[str, Any]:
        recipe: dict[str, Any] = self.manifest["recipe"]
        return recipe


class Method(Protocol):
    """A module of this package, named after the method."""

    Config: type[Any]  # A dataclass. The recipe's passed-through settings are its fields.

    def configure(self, recipe: dict[str, Any], arguments: dict[str, Any]) -> Any:
        """The Config of a run. It raises ValueError for settings that cannot work. The probe calls it too."""

    def build_trainer(self, loaded: Loaded, callbacks: list[Any]) -> Any:
        """A transformers Trainer. If it has a dict `record`, that goes into the run's summary."""


def method_of(recipe: dict[str, Any]) -> Method:
    return cast(Method, importlib.import_module(f"podgate.trainer.{recipe['method']}"))
