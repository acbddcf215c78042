"""Every key of podgate.yaml and of a recipe."""

import json
import types
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, JsonValue
from pydantic.fields import FieldInfo
from tables import table

from podgate.recipes.recipe import Recipe
from podgate.recipes.stages import KEYS, STAGE_KEYS, TOP_ONLY
from podgate.workspace.config import Config, PodDefaults

COLUMNS = ["Key", "Meaning", "Type", "Default"]
PLAIN = {str: "text", int: "integer", float: "number", bool: "true or false", Any: "any value"}
BOUNDS = {"gt": "over", "ge": "at least", "lt": "under", "le": "at most"}
# These are read before the model is, which has no field for them.
BESIDE_THE_MODEL = {
    "stages": [
        "Trainings in turn, each from the one before",
        "list of methods, or of stages with a `name` and keys of their own",
        "",
    ],
    "sweep": ["Train once for each combination", "lists of values by name", ""],
    "enabled": ["Whether the stage runs", "true or false, in a stage", "`true`"],
}
# Where the file says it otherwise than the model holds it.
WRITTEN = {
    "adapter": ["the keys below, or `none`", ""],
    "resources.rent.idle": ["a time, or `never`", "`30m`"],
}


def page() -> Iterator[str]:
    yield "## Keys of podgate.yaml\n"
    yield "[Fleet](fleet.md) is the guide. `defaults` and a provider's `pod` take a pod's keys from `user` to `tags`.\n"
    yield table(COLUMNS, _rows(Config))
    yield "## Keys of a recipe\n"
    top = ", ".join(f"`{key}`" for key in sorted(TOP_ONLY))
    yield (
        "[Recipes](recipes.md) explains them. Other keys under `train` go to the [method](methods.md).\n"
        f"A stage can set any but {top}.\n"
    )
    beside = sorted((KEYS | STAGE_KEYS) - Recipe.model_fields.keys())
    yield table(COLUMNS, [*_rows(Recipe), *([f"`{key}`", *BESIDE_THE_MODEL[key]] for key in beside)])


def _rows(model: type[BaseModel], prefix: str = "") -> Iterator[list[str]]:
    for name, field in model.model_fields.items():
        key, inner = prefix + name, _model_in(field.annotation)
        if not field.description:
            raise SystemExit(f"{key} has no description")
        if key in WRITTEN:
            told = WRITTEN[key]
        elif inner:
            told = ["keys", ""]
        else:
            told = [", ".join([_type(field.annotation), *_bounds(field)]), _default(field)]
        yield [f"`{key}`", field.description.removesuffix("."), *told]
        if inner and inner is not PodDefaults:
            yield from _rows(inner, f"{key}.NAME." if get_origin(field.annotation) is dict else f"{key}.")


def _model_in(annotation: Any) -> type[BaseModel] | None:
    kinds = (annotation, *get_args(annotation))
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


def _type(annotation: Any) -> str:
    origin, inner = get_origin(annotation), get_args(annotation)
    if annotation is JsonValue:
        return PLAIN[Any]
    if origin is Annotated:
        return _type(inner[0])
    if origin in (Union, types.UnionType):
        return " or ".join(_type(kind) for kind in inner if kind is not type(None))
    if origin is Literal:
        return ", ".join(f"`{word}`" for word in inner)
    if origin is list:
        return f"list of {_type(inner[0])}"
    return f"{_type(inner[1])} by name" if origin is dict else PLAIN[annotation]


def _bounds(field: FieldInfo) -> list[str]:
    return [
        f"{word} {getattr(rule, name)}"
        for rule in field.metadata
        for name, word in BOUNDS.items()
        if hasattr(rule, name)
    ]


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default in (None, "", [], {}):
        return ""
    return f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"
