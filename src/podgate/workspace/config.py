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
    user: Text | None = Field(None, description="The SSH login. Without it, root")
    port: int | None = Field(None, ge=1, le=65535, description="The SSH port. Without it, 22")
    identity_file: Text | None = Field(
        None, description="The private key. Without it, ssh-agent and `~/.ssh/id_*`"
    )
    jump: Text | None = Field(
        None, description="Jump hosts, as `user@host:port` or aliases, with commas between"
    )
    workspace: Text | None = Field(
        None,
        description="Where podgate keeps its files. Without it, `/workspace`; if local, beside podgate.yaml",
    )
    project: Text | None = Field(None, description="The lab's git checkout on the pod")
    repo: Text | None = Field(None, description="What `sync` clones where there is no checkout")
    venv: Text | None = Field(
        None,
        description="The lab's one venv that jobs may run in. Without it, `.venv` in the project or workspace",
    )
    trainer_venv: Text | None = Field(
        None,
        description="A second venv for the built-in methods: a path, or `managed` to have podgate build it",
    )
    extras: Words = Field([], description="The project's extras that `sync` installs")
    secrets: Variables = Field([], description="The names of the variables that `sync` sends")
    gpus: int | None = Field(None, ge=0, description="How many GPUs it should have. 0 makes it a CPU pod")
    price_per_hour: float | None = Field(None, ge=0, description="In USD, for plans, costs and `pod.idle`")
    tags: Words = Field([], description="Words by which `--pods` selects it")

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
    host: Text | None = Field(None, description="Its SSH address")
    ssh: Text | None = Field(None, description="In place of `host`: an alias in `~/.ssh/config`")
    local: bool = Field(False, description="In place of `host`: this machine, without SSH")
    machine: Name | None = Field(None, description="For a local pod: the one machine on which it can be used")
    private_address: Text | None = Field(
        None, description="Where the other pods of a run reach it. Without it, the SSH host"
    )

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if [bool(self.host), bool(self.ssh), self.local].count(True) != 1:
            raise ValueError("give exactly one of `host`, `ssh` and `local: true`")
        if self.machine and not self.local:
            raise ValueError("`machine` goes with `local: true`")
        return self


class Policy(Section):
    stale: Words = Field(
        [], description="Folders whose venv nothing may use. `{workspace}` stands for each pod's workspace"
    )
    launchers: Words = Field(
        [], description="Globs for the launch scripts that should be in git. They take `{workspace}` too"
    )
    watch: Words = Field([], description="Libraries that must be installed, at the versions of `uv.lock`")
    watch_if_installed: Words = Field([], description="As `watch`, but they may be absent")
    drift: Annotated[Literal["warning", "error"], Lower] = Field(
        "warning", description="Whether `lib.drift` and `venv.incomplete` warn or block"
    )
    require_env: Variables = Field([], description="Variables that a job must have")
    min_free_gb: float = Field(5, ge=0, description="The least free space on the workspace")
    probe_seconds: float = Field(10, gt=0, description="How long one check may take before it is `unknown`")
    allow: Words = Field([], description="Finding codes that only warn. They stay on every run's record")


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
    repo: Annotated[str, Field(pattern=r"^\w[\w.-]*/\w[\w.-]*$")] | None = Field(
        None, description="A repo on the Hugging Face Hub, as OWNER/NAME"
    )
    endpoint: Annotated[str, Field(pattern=r"^https?://[^@\s]+$")] | None = Field(
        None, description="The address of the Hub or S3 service, if it is not the usual one"
    )
    private: bool = Field(True, description="Make a new repo private, and ask before sending to a public one")
    folder: Text | None = Field(None, description="A folder on a pod. It takes `{workspace}`")
    pod: Name | None = Field(
        None, description="The pod that has the folder. Without it, each pod has its own"
    )
    s3: Annotated[Text, AfterValidator(_check_bucket)] | None = Field(
        None, description="A bucket, as `s3://BUCKET` or `s3://BUCKET/FOLDER`"
    )
    region: Text | None = Field(None, description="The bucket's region")
    profile: Text | None = Field(None, description="The profile in `~/.aws/credentials` that has its keys")
    secrets: bool = Field(False, description="Let the bucket take files that look like secrets")
    prefix: str = Field("", description="A folder within the archive")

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
    url: Annotated[str, Field(pattern=r"^https?://[^@\s]+$")] | None = Field(
        None, description="Replaces the base of the provider's API"
    )
    image: Text | None = Field(
        None, description="The image to boot; for Lambda, an image family. Without it, a stock one with CUDA"
    )
    cloud: Text | None = Field(None, description="RunPod's tier. Without it, `SECURE`")
    pod: PodDefaults = Field(PodDefaults(), description="Settings for its pods")


class Budget(Section):
    per_hour: float | None = Field(
        None, ge=0, description="The most that all rented pods may cost together, in USD an hour"
    )
    per_month: float | None = Field(None, ge=0, description="The most for a calendar month in UTC, in USD")


class Wish(Section):
    """What to rent."""

    gpu: Words = Field([], description="The kinds of GPU that will do, such as H100. Without it, any")
    max_price: float | None = Field(None, gt=0, description="The most for each pod, in USD an hour")
    providers: Annotated[list[ProviderName], BeforeValidator(_one_or_many)] = Field(
        [], description="Where to rent. Without it, at all in podgate.yaml"
    )
    spot: bool = Field(False, description="Take a pod that can be interrupted. Vast.ai only")
    disk_gb: int | None = Field(None, ge=10, description="The disk's size. Without it, by the model's size")
    idle: Duration = Field(1800, description="How long the pod may sit idle before it is stopped")


class Config(Section):
    defaults: PodDefaults = Field(PodDefaults(), description="Settings for every pod, unless it has its own")
    pods: dict[Name, PodEntry] = Field(
        {}, description="The pods, by name. Without any, this machine is `here`"
    )
    policy: Policy = Field(Policy(), description="What the pods are held to")
    archives: dict[Name, Archive] = Field({}, description="Where files are kept, by name")
    backup: Name | None = Field(None, description="The archive that the ledger is copied to every day")
    providers: dict[ProviderName, ProviderEntry] = Field(
        {}, description="Where pods can be rented: runpod, vast and lambda"
    )
    budget: Budget = Field(Budget(), description="Limits on renting")
    notify: Annotated[Words, AfterValidator(_check_blocks)] = Field(
        [], description="Prefect's notification blocks to tell of gates, ended runs and unhealthy pods"
    )
