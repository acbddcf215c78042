"""The training methods: what one is given, what it must offer, and the table of them.

A new method is a module here and a line in `METHODS`. tests/trainer/test_methods.py then holds it to the contract.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, cast

from podgate.agent.command import Script
from podgate.agent.messages import Manifest, Recipe, Settings
from podgate.trainer.encoding.encoder import Encoder, Form


@dataclass(frozen=True)
class Loaded:
    manifest: Manifest
    model: Any  # When a full fine-tune is resumed, it already has the checkpoint's weights.
    starting_model: Callable[[], Any]  # Loads the stage's starting policy anew: the reference.
    tokenizer: Any
    items: dict[str, list[Any]]  # By split, in the method's form.
    arguments: Settings  # For transformers' TrainingArguments, the same for every method.
    reward_script: Script | None = None
    resumed: Path | None = None  # The checkpoint.
    rehearsed: dict[str, list[Any]] | None = None  # In a rehearsal, all the items of the run to come.
    # A reward model that podgate trained. In a rehearsal before it exists, the base model stands in.
    judge: Path | None = None

    @property
    def recipe(self) -> Recipe:
        return self.manifest["recipe"]


class Method(Protocol):
    """A module of this package, named after the method."""

    Config: type[Any]  # A dataclass. The recipe's passed-through settings are its fields.

    def configure(self, recipe: Recipe, arguments: Settings) -> Any:
        """The Config of a run. It raises ValueError for settings that cannot work. The probe calls it too."""

    def build_trainer(self, loaded: Loaded, callbacks: list[Any]) -> Any:
        """A transformers Trainer, with `base.Base` before it among its bases."""


@dataclass(frozen=True)
class Entry:
    """What the probe must know of a method without its module, since TRL is slow to import."""

    form: Form  # Where the recipe has a reward, rows are prompts instead.
    defaults_always_work: bool = False  # Then a recipe with no settings is not put to `configure`.
    scores: bool = False  # It makes a reward model, which has a score head and is saved whole.


METHODS = {
    "sft": Entry(Encoder.example, defaults_always_work=True),
    "dpo": Entry(Encoder.pair, defaults_always_work=True),
    "ppo": Entry(Encoder.scored),
    "grpo": Entry(Encoder.prompt),
    "kto": Entry(Encoder.labelled),
    "reward": Entry(Encoder.ranked, scores=True),
    "pretrain": Entry(Encoder.document, defaults_always_work=True),
}


def method_of(recipe: Recipe) -> Method:
    return cast(Method, importlib.import_module(f"{__name__}.{recipe['method']}"))


def makes_scores(recipe: Recipe) -> bool:
    return METHODS[recipe["method"]].scores


def form_of(recipe: Recipe) -> Form:
    return Encoder.prompt if recipe["reward"] else METHODS[recipe["method"]].form
