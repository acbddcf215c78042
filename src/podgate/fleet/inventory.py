"""The fleet: podgate.yaml with its defaults applied and its paths made absolute."""

import hashlib
import posixpath
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from pydantic import BaseModel, Field

from podgate.agent import site
from podgate.errors import UsageError
from podgate.workspace.config import Config, PodEntry, Policy
from podgate.workspace.documents import read_yaml, suggestion, validate
from podgate.workspace.folder import resolve


class Address(BaseModel):
    host: str
    port: int = 22
    user: str = "root"
    identity_files: list[str] = Field(
        [], description="Keys to sign in with. With none: ssh-agent and ~/.ssh."
    )

    def __str__(self) -> str:
        return f"{self.user}@{self.host}:{self.port}"


class Pod(BaseModel):
    name: str
    address: Address | None = Field(None, description="Absent for a local pod.")
    machine: str | None = Field(None, description="The one machine on which a local pod can be used.")
    workspace: str
    project: str | None = None
    venv: str
    gpus: int | None = None
    price_per_hour: float | None = None
    tags: list[str] = []

    @property
    def place(self) -> str:
        return str(self.address or "local")

    def own(self, *parts: str) -> str:
        """A path in podgate's own folder on the pod."""
        return posixpath.join(self.workspace, ".podgate", *parts)


class Fleet(BaseModel):
    config: Path = Field(description="The podgate.yaml that this was read from.")
    config_sha256: str
    pods: dict[str, Pod]
    policy: Policy

    @property
    def root(self) -> Path:
        return self.config.parent

    def pod(self, name: str) -> Pod:
        if name not in self.pods:
            raise UsageError("pod.unknown", f"{self.config} has no pod `{name}`", suggestion(name, self.pods))
        return self.pods[name]

    def select(self, names: Sequence[str] | None) -> list[Pod]:
        """The pods with these names or tags; all of them by default."""
        known = {word for pod in self.pods.values() for word in (pod.name, *pod.tags)}
        for name in names or ():
            if name not in known:
                message = f"{self.config} has no pod or tag `{name}`"
                raise UsageError("pod.unknown", message, suggestion(name, known))
        return [pod for pod in self.pods.values() if not names or {pod.name, *pod.tags} & set(names)]

    def site(self, pod: Pod) -> site.Site:
        told = pod.model_dump(include=set(site.Site.__annotations__))
        policy = self.policy.model_dump()
        policy["stale"] = [self._on(pod, given, "policy.stale") for given in policy["stale"]]
        return cast(site.Site, {**told, "policy": policy})

    def _on(self, pod: Pod, given: str, key: str) -> str:
        """A path of the policy on one pod. `{workspace}` serves a fleet whose workspaces differ."""
        return _path(given.replace("{workspace}", pod.workspace), key, pod.address is None, self.config)


def load_fleet(path: Path) -> Fleet:
    config = validate(Config, read_yaml(path, "configuration"), path)
    defaults = config.defaults.model_dump(exclude_unset=True)
    pods = {
        name: _pod(name, PodEntry(**{**defaults, **entry.model_dump(exclude_unset=True)}), path)
        for name, entry in (config.pods or {"here": PodEntry(local=True)}).items()
    }
    fleet = Fleet(config=path, config_sha256=config_digest(path), pods=pods, policy=config.policy)
    for pod in pods.values():
        fleet.site(pod)  # Finds a bad path in the policy now, and not in the middle of a flow.
    return fleet


def config_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def this_machine() -> str:
    """Containers from one image share a machine id, and two boxes can share a name, so take both."""
    identifier = Path("/etc/machine-id")
    stamp = identifier.read_bytes() if identifier.exists() else b""
    return f"{socket.gethostname()}-{hashlib.sha256(stamp).hexdigest()[:8]}"


def _pod(name: str, entry: PodEntry, config: Path) -> Pod:
    def path(key: str) -> str | None:
        given = getattr(entry, key)
        return given and _path(given, f"{key} of pod {name}", entry.local, config)

    workspace = path("workspace") or (str(config.parent) if entry.local else "/workspace")
    project = path("project")
    usual_venv = sys.prefix if entry.local and not project else posixpath.join(project or workspace, ".venv")
    return Pod(
        name=name,
        address=_address(entry, config),
        machine=this_machine() if entry.local else None,
        workspace=workspace,
        project=project,
        venv=path("venv") or usual_venv,
        **entry.model_dump(include={"gpus", "price_per_hour", "tags"}),
    )


def _address(entry: PodEntry, config: Path) -> Address | None:
    if entry.host is None:
        return None
    keys = [str(resolve(entry.identity_file, config))] if entry.identity_file else []
    return Address(host=entry.host, port=entry.port or 22, user=entry.user or "root", identity_files=keys)


def _path(given: str, key: str, local: bool, config: Path) -> str:
    if local:
        return str(resolve(given, config))
    if not given.startswith("/"):
        message = f"{config}: {key} is `{given}`, but a path on an SSH pod must start with /"
        raise UsageError("config.invalid", message, "Write the whole path as it is on the pod.")
    return "/" + posixpath.normpath(given).lstrip("/")
