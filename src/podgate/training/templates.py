"""What a recipe asks of its chat template. The trainer on the pod turns that into the template itself."""

from pathlib import Path

from pydantic import BaseModel, JsonValue

from podgate.ledger.checkpoints import Checkpoint
from podgate.recipes.recipe import Recipe
from podgate.workspace.folder import resolve
from podgate.workspace.text import read_text


class Chat(BaseModel):
    """As a recipe asks for it, or with `sha256`, as the pod's probe has frozen it."""

    name: str | None = None  # None for the model's own.
    text: str | dict[str, str] | None = None
    variables: dict[str, JsonValue] = {}
    fold_system: bool = False
    sha256: str | None = None
    date: str | None = None
    changes: list[str] = []
    closing: int | None = None

    def __str__(self) -> str:
        settings = [f"{key}={value!r}" for key, value in self.variables.items()]
        settings += ["system text goes into the first user turn"] * self.fold_system
        settings += [f"today is {self.date}"] * ("strftime_now" in str(self.text))
        return ", ".join([self.name or "the model's own", *self.changes, *settings])


def chat_of(model: Checkpoint) -> Chat:
    return Chat.model_validate(model.manifest.get("chat") or {})


def asked_by(recipe: Recipe, recipe_file: Path, start: Checkpoint | None) -> Chat:
    """A run that goes on from a registered model keeps that one's template and settings, unless it names its own."""
    named = recipe.chat_template
    earlier = chat_of(start) if start and not named else Chat()
    name, text = named or earlier.name, earlier.text if earlier.name else None
    if named and "{" in named:
        name, text = "the recipe's", named
    elif named and (
        "/" in named or named.endswith((".jinja", ".jinja2", ".j2")) or resolve(named, recipe_file).is_file()
    ):
        text = read_text(resolve(named, recipe_file), "chat template")
    kwargs, fold_system = (
        {**earlier.variables, **recipe.chat_template_kwargs},
        recipe.fold_system or earlier.fold_system,
    )
    return Chat(name=name, text=text, variables=kwargs, fold_system=fold_system)
