"""Check a recipe's settings against the method's own library, before anything is launched."""

import dataclasses
import difflib
import tempfile
import typing
from pathlib import Path
from typing import Any, cast

from podgate.agent.messages import Manifest, Recipe
from podgate.trainer.methods import method_of
from podgate.trainer.methods.settings import training_arguments
from podgate.trainer.problems import Problem, one_line


def check(recipe: Recipe, processes: int) -> None:
    method, name = method_of(recipe), recipe["method"].upper()
    fields = {field.name: field for field in dataclasses.fields(method.Config) if field.init}
    for key, value in recipe["train"]["settings"].items():
        if key not in fields:
            close = difflib.get_close_matches(key, [*fields, *recipe["train"]], 1, 0.7)
            fix = (
                f"Did you mean `{close[0]}`?"
                if close
                else "If it is for another stage, put it under that one."
            )
            raise Problem(
                "config.unknown_key", f"unknown key `train.{key}`: {name} has no such setting.", fix
            )
        if wanted := _wrong_type(value, fields[key].type):
            raise _invalid(f"`train.{key}` should be {wanted}, not {value!r}.")
    # As one process on a CPU, since this is no launch: the processes' share of a step stays as it will be.
    plain: Recipe = {**recipe, "resources": {"strategy": "ddp"}, "report_to": []}
    on_a_cpu = {"device": "cpu", "dtype": "float32", "optimizer": "adamw"}
    manifest = cast(Manifest, {"run": "", "recipe": plain, "processes": processes, "nodes": 1, **on_a_cpu})
    try:
        with tempfile.TemporaryDirectory() as folder:
            arguments = training_arguments(manifest, Path(folder), 1)
            method.configure({**plain, "resources": recipe["resources"]}, arguments)
    except (ValueError, TypeError, ImportError) as error:
        raise _invalid(f"{name} refuses the settings under `train` ({one_line(error)}).") from error


def _wrong_type(value: Any, annotation: Any) -> str | None:
    """A dataclass takes anything, and "no" would count as true."""
    kinds = set(typing.get_args(annotation) or [annotation]) - {type(None)}
    if typing.get_origin(annotation) in (list, dict):
        return None
    if kinds == {bool} and not isinstance(value, bool):
        return "true or false"
    if kinds <= {int, float} and (isinstance(value, bool) or not isinstance(value, (int, *kinds))):
        return "a number" if float in kinds else "a whole number"
    return None


def _invalid(message: str) -> Problem:
    return Problem("config.invalid", message, "Correct it. docs/methods.md lists each method's settings.")
