"""The `command:` of a recipe: the lab's own script, with arguments that are fit to go on record."""

import itertools
import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from podgate.agent import credentials
from podgate.recipes.placeholders import expand
from podgate.workspace.config import Text
from podgate.workspace.documents import Section, Written

KEEP_SECRETS = "a run's manifest holds no secret, so list its variable under `secrets:` in podgate.yaml"
PASSWORD_NAME = re.compile(r"(?i)(?:^|[_.-])(?:password|passwd|secret)$")
KEY_NAME = re.compile(r"(?i)(?:^|[_.-])(?:token|(?:api|access|secret|private|wandb)[_-]?key)$")
KEY_VALUE = re.compile(r"(?=.*\d)\w[\w+/=.-]{15,}")


class Command(Section):
    script: Text = Field(
        description="The script to run, from the recipe's folder. It must be committed to git."
    )
    args: list[str] = Field(
        [],
        description="Its arguments, one for each item. Placeholders such as `{input}`, `{output}` and "
        "`{seed}` are filled in.",
    )
    env: dict[str, str] = Field(
        {},
        description="Environment variables for it, with placeholders as in `args`. A credential is refused.",
    )
    output: Text | None = Field(
        None, description="Where the script writes its result, if not in the run's own folder."
    )

    def texts(self) -> list[str]:
        """Everything in which placeholders expand."""
        return [*self.args, *self.env.values(), *([self.output] if self.output else [])]

    def expanded(self, values: Mapping[str, str]) -> Written:
        return {
            "script": self.script,
            "args": [expand(argument, values) for argument in self.args],
            "env": {name: expand(value, values) for name, value in self.env.items()},
            "output": self.output and expand(self.output, values),
        }

    # These raise ValueError for a wrong shape too, since pydantic's own message would show the value.
    @field_validator("args", mode="before")
    @classmethod
    def _words(cls, args: Any) -> list[str]:
        if not isinstance(args, list):
            raise ValueError("should be a list with one item for each argument, such as [--epochs, 3]")
        return [as_word(argument, f"argument {place}") for place, argument in enumerate(args, 1)]

    @field_validator("env", mode="before")
    @classmethod
    def _variables(cls, env: Any) -> dict[str, str]:
        if not isinstance(env, dict) or not all(re.fullmatch(r"(?a)[^\W\d]\w*", str(name)) for name in env):
            raise ValueError("should be `NAME: value` pairs, with names of letters, digits and underscores")
        if "CUDA_VISIBLE_DEVICES" in env:
            problem = "CUDA_VISIBLE_DEVICES is set to the GPUs that the run claims; use resources.gpus"
            raise ValueError(problem)
        return {str(name): as_word(value, name) for name, value in env.items()}

    @field_validator("output", mode="before")
    @classmethod
    def _one_word(cls, output: Any) -> str:
        return as_word(output, "it")

    @model_validator(mode="after")
    def _no_credentials(self) -> Self:
        for name, value in self.env.items():
            if is_credential(name, value):
                raise ValueError(f"the value of {name} looks like a credential; {KEEP_SECRETS}")
        for place, (before, argument) in enumerate(itertools.pairwise(["", *self.args]), 1):
            flag, _, value = argument.partition("=")
            option = before if before.startswith("-") else ""
            if is_credential(option, argument) or is_credential(flag, value):
                raise ValueError(f"argument {place} looks like a credential; {KEEP_SECRETS}")
        if any(is_credential("", text) for text in (self.script, self.output or "")):
            raise ValueError(f"the script or the output holds a credential; {KEEP_SECRETS}")
        return self


def is_credential(name: str, value: str) -> bool:
    """By its shape, or by its name where the value is not a path, a flag or a reference."""
    if next(credentials.find(f"{name}={value}"), None):
        return True
    if PASSWORD_NAME.search(name):
        return bool(value) and not value.startswith(("$", "{", "/", "--"))
    return bool(KEY_NAME.search(name) and KEY_VALUE.fullmatch(value))


def as_word(value: Any, what: str) -> str:
    if isinstance(value, dict) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}}"  # YAML reads an unquoted {input} as a mapping.
    if value is None or isinstance(value, dict | list | bytes):
        raise ValueError(f"{what} should be text or a number; put it in quotes")
    if "\0" in str(value):
        raise ValueError(f"{what} holds a NUL character")
    return str(value).lower() if isinstance(value, bool) else str(value)
