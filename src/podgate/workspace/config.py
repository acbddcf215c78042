"""The keys of podgate.yaml."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from podgate.workspace.documents import Section


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,62}", name):
        raise ValueError(
            f"{name!r} will not do: a name has up to 63 letters, digits, dots, hyphens and underscores"
        )
    return name


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_check_name)]
Text = Annotated[str, Field(min_length=1)]
Words = Annotated[list[Text], BeforeValidator(_one_or_many)]


class PodDefaults(Section):
    user: Text | None = None
    port: int | None = Field(None, ge=1, le=65535)
    identity_file: Text | None = None
    workspace: Text | None = None
    project: Text | None = None
    venv: Text | None = None
    gpus: int | None = Field(None, ge=0)
    price_per_hour: float | None = Field(None, ge=0)
    tags: Words = []


class PodEntry(PodDefaults):
    host: Text | None = None
    local: bool = False

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if bool(self.host) == self.local:
            raise ValueError("give exactly one of `host` and `local: true`")
        return self


class Policy(Section):
    stale: Words = []
    min_free_gb: float = Field(5, ge=0)
    probe_seconds: float = Field(10, gt=0)
    allow: Words = []


class Config(Section):
    defaults: PodDefaults = PodDefaults()
    pods: dict[Name, PodEntry] = {}
    policy: Policy = Policy()
