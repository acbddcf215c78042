"""The keys of podgate.yaml."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, field_validator, model_validator

from podgate.workspace.documents import Section

NAME = r"\w[\w.-]{0,62}"


def _check_name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        rule = "a name has up to 63 letters, digits, dots, hyphens and underscores"
        raise ValueError(f"{name!r} will not do: {rule}")
    return name


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):  # What is there is not shown: it may be a value.
        raise ValueError("list only the names of variables, never their values")
    return name


def _check_blocks(blocks: list[str]) -> list[str]:
    if not all(re.fullmatch(r"([a-z0-9-]+/)?[a-z0-9-]+", block) for block in blocks):  # A URL is a secret.
        raise ValueError("name a Prefect block, as in slack-webhook/lab, and keep the address in that block")
    return blocks


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_check_name)]
Text = Annotated[str, Field(min_length=1)]
Words = Annotated[list[Text], BeforeValidator(_one_or_many)]
Variables = Annotated[list[Annotated[str, AfterValidator(_check_variable)]], BeforeValidator(_one_or_many)]
Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def _as_seconds(given: Any) -> Any:
    """A bare number could be meant as minutes or as seconds, so only 0 is taken."""
    text = str(given).strip().lower()
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *(s|m|min|h)", text):
        return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2][0]]
    if text not in ("0", "never"):
        raise ValueError("write it like 30m, 2h or 90s, or `never`")
    return 0


def _as_written(seconds: float) -> str:
    return f"{seconds:g}s"


Duration = Annotated[float, BeforeValidator(_as_seconds), PlainSerializer(_as_written)]


class PodDefaults(Section):
    user: Text | None = None
    port: int | None = Field(None, ge=1, le=65535)
    identity_file: Text | None = None
    jump: Text | None = None
    workspace: Text | None = None
    project: Text | None = None
    repo: Text | None = None
    venv: Text | None = None
    trainer_venv: Text | None = None
    extras: Words = []
    secrets: Variables = []
    gpus: int | None = Field(None, ge=0)
    price_per_hour: float | None = Field(None, ge=0)
    tags: Words = []

    @field_validator("repo")
    @classmethod
    def _no_password(cls, repo: str) -> str:
        if re.match(r"https?://[^/]*@", repo):
            mend = "give the pod a deploy key or a credential helper"
            raise ValueError(f"a token in the address would end up on record; {mend}")
        return repo

    @field_validator("secrets", mode="before")
    @classmethod
    def _no_values(cls, secrets: Any) -> Any:
        if not isinstance(secrets, str | list) or any(isinstance(name, dict) for name in secrets):
            raise ValueError("list only the names of variables, never their values")
        return secrets


class PodEntry(PodDefaults):
    host: Text | None = None
    ssh: Text | None = None
    local: bool = False
    machine: Name | None = None
    private_address: Text | None = None

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if [bool(self.host), bool(self.ssh), self.local].count(True) != 1:
            raise ValueError("give exactly one of `host`, `ssh` and `local: true`")
        if self.machine and not self.local:
            raise ValueError("`machine` goes with `local: true`")
        return self


class Policy(Section):
    stale: Words = []
    launchers: Words = []
    watch: Words = []
    watch_if_installed: Words = []
    drift: Annotated[Literal["warning", "error"], Lower] = "warning"
    require_env: Variables = []
    min_free_gb: float = Field(5, ge=0)
    probe_seconds: float = Field(10, gt=0)
    allow: Words = []


def _check_bucket(url: str) -> str:
    if not re.fullmatch(
        r"s3://[\w.-]+(/[\w+=@,-][\w .+=@,-]*)*", url := re.sub("^S3:", "s3:", url.strip().rstrip("/"))
    ):
        raise ValueError(
            "write it like s3://BUCKET or s3://BUCKET/FOLDER. The service's own address is `endpoint`"
        )
    return url


# The key that makes an archive of each kind, and those that only some kinds have.
GOES_WITH = {"repo": ("endpoint",), "s3": ("endpoint", "region", "profile", "secrets"), "folder": ("pod",)}


class Archive(Section):
    repo: Annotated[str, Field(pattern=r"^\w[\w.-]*/\w[\w.-]*$")] | None = None
    endpoint: Annotated[str, Field(pattern=r"^https?://[^@\s]+$")] | None = None
    private: bool = True
    folder: Text | None = None
    pod: Name | None = None
    s3: Annotated[Text, AfterValidator(_check_bucket)] | None = None
    region: Text | None = None
    profile: Text | None = None
    secrets: bool = False
    prefix: str = ""

    @field_validator("prefix")
    @classmethod
    def _plain_prefix(cls, prefix: str) -> str:
        if not re.fullmatch(r"(\w[\w.-]*(/\w[\w.-]*)*)?", prefix := prefix.strip("/")):
            raise ValueError("a prefix is folder names of letters, digits, dots, hyphens and underscores")
        return prefix

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(kinds := [key for key in GOES_WITH if getattr(self, key)]) != 1:
            raise ValueError("give exactly one of `repo`, `s3` and `folder`")
        for key in ("pod", "endpoint", "region", "profile", "secrets"):
            if getattr(self, key) and key not in GOES_WITH[kinds[0]]:
                owners = " or ".join(f"`{kind}`" for kind, keys in GOES_WITH.items() if key in keys)
                raise ValueError(f"`{key}` goes with {owners}, and not with `{kinds[0]}`")
        return self

    @property
    def kind(self) -> str:
        return next(key for key in GOES_WITH if getattr(self, key))

    @property
    def takes_secrets(self) -> bool:
        return bool(self.folder or self.secrets)


ProviderName = Annotated[Literal["runpod", "vast", "lambda"], Lower]


class ProviderEntry(Section):
    url: Annotated[str, Field(pattern=r"^https?://[^@\s]+$")] | None = None
    image: Text | None = None
    cloud: Text | None = None
    pod: PodDefaults = PodDefaults()


class Budget(Section):
    per_hour: float | None = Field(None, ge=0)
    per_month: float | None = Field(None, ge=0)


class Wish(Section):
    """What to rent."""

    gpu: Words = []
    max_price: float | None = Field(None, gt=0)  # USD an hour, for each pod.
    providers: Annotated[list[ProviderName], BeforeValidator(_one_or_many)] = []
    spot: bool = False
    disk_gb: int | None = Field(None, ge=10)
    idle: Duration = 1800


class Config(Section):
    defaults: PodDefaults = PodDefaults()
    pods: dict[Name, PodEntry] = {}
    policy: Policy = Policy()
    archives: dict[Name, Archive] = {}
    backup: Name | None = None
    providers: dict[ProviderName, ProviderEntry] = {}
    budget: Budget = Budget()
    notify: Annotated[Words, AfterValidator(_check_blocks)] = []
