"""The fleet: podgate.yaml with its defaults applied and its paths made absolute."""

import glob
import hashlib
import importlib.util
import posixpath
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

from pydantic import BaseModel, Field, JsonValue

from podgate.agent import site
from podgate.agent.files import within
from podgate.errors import UsageError
from podgate.fleet.addresses import Login, Target
from podgate.fleet.machine import is_here, this_machine
from podgate.workspace.config import Archive, Budget, Config, PodDefaults, PodEntry, Policy, ProviderEntry
from podgate.workspace.documents import read_yaml, suggestion, validate
from podgate.workspace.folder import resolve

HERE = "here"


class Rented(BaseModel):
    token: str
    provider: str
    state: str
    is_in_service: bool  # It runs, and has been handed over.
    training: str | None = Field(description="The one run that it serves, if it was rented for that.")


class Pod(BaseModel):
    name: str
    address: Target | None = Field(None, description="Absent for a local pod.")
    machine: str | None = Field(None, description="The one machine on which a local pod can be used.")
    private_address: str | None = Field(None, description="Where the other pods of a run reach it.")
    workspace: str
    project: str | None = None
    repo: str | None = None
    venv: str
    trainer_venv: str | None = None
    extras: list[str] = []
    secrets: list[str] = Field([], description="Names only.")
    gpus: int | None = None
    price_per_hour: float | None = None
    tags: list[str] = []
    rented: Rented | None = Field(None, exclude_if=lambda rented: rented is None)

    @property
    def place(self) -> str:
        return str(self.address or "local")

    @property
    def is_elsewhere(self) -> bool:
        """Local to another machine."""
        return self.address is None and not is_here(self.machine)

    @property
    def is_stand_by(self) -> bool:
        """`here` as `init` writes it. With `gpus`, it is a pod like any other."""
        return self.name == HERE and self.address is None and not self.gpus

    def own(self, *parts: str) -> str:
        """A path in podgate's own folder on the pod."""
        return posixpath.join(self.workspace, ".podgate", *parts)


class Fleet(BaseModel):
    config: Path = Field(description="The podgate.yaml that this was read from.")
    config_sha256: str
    pods: dict[str, Pod]
    policy: Policy
    archives: dict[str, Archive] = {}
    backup: str | None = None
    defaults: dict[str, JsonValue] = Field({}, description="For pods that podgate.yaml does not list.")
    providers: dict[str, ProviderEntry] = {}
    budget: Budget = Budget()
    notify: list[str] = []
    allowed_once: list[str] = Field([], description="The codes in policy.allow that only this run added.")

    @property
    def root(self) -> Path:
        return self.config.parent

    @property
    def own_key(self) -> Path:
        """The SSH key that podgate makes for the pods that it rents."""
        return self.root / ".podgate" / "keys" / "rentals"

    def pod(self, name: str) -> Pod:
        """`here` needs no entry."""
        return self.here() if name == HERE and name not in self.pods else self.listed(name)

    def listed(self, name: str) -> Pod:
        if name not in self.pods:
            raise UsageError("pod.unknown", f"{self.config} has no pod `{name}`", suggestion(name, self.pods))
        return self.pods[name]

    def here(self) -> Pod:
        """This machine: its local pod, or else one that gets no work unless it is named."""
        for pod in self.pods.values():
            if pod.address is None and not pod.is_elsewhere:
                return pod
        trainer_venv = None if importlib.util.find_spec("trl") else site.MANAGED
        return pod_from(HERE, PodEntry(local=True, trainer_venv=trainer_venv), PodDefaults(), self.config)

    def pod_or_first(self, name: str | None) -> Pod:
        return self.pod(name) if name else next(iter(self.for_work("")), self.here())

    def archive(self, name: str) -> Archive:
        if name not in self.archives:
            fix = suggestion(name, self.archives) if self.archives else "List one under `archives:`."
            raise UsageError("archive.unknown", f"{self.config} has no archive `{name}`", fix)
        return self.archives[name]

    def select(self, names: Sequence[str] | None) -> list[Pod]:
        """The pods with these names or tags. By default all, but for rented ones that are stopped or still booting."""
        known = {word for pod in self.pods.values() for word in (pod.name, *pod.tags)}
        for name in names or ():
            if name not in known:
                message = f"{self.config} has no pod or tag `{name}`"
                raise UsageError("pod.unknown", message, suggestion(name, known))
        if not names:
            return [pod for pod in self.pods.values() if not pod.rented or pod.rented.is_in_service]
        return [pod for pod in self.pods.values() if {pod.name, *pod.tags} & set(names)]

    def for_work(self, named: str) -> list[Pod]:
        """A pod, several or a tag. Unless it is named, `here` takes no work beside a real pod."""
        if named in (*self.pods, HERE):
            return [self.pod(named)]
        pods = self.lasting(named.split(",") if named else [])
        return pods if named else [pod for pod in pods if not pod.is_stand_by] or pods

    def lasting(self, names: Sequence[str] = ()) -> list[Pod]:
        """As `select`, but without a pod that was rented for one training, unless it is named."""
        return [
            pod for pod in self.select(names) if not (pod.rented and pod.rented.training) or pod.name in names
        ]

    def site(self, pod: Pod) -> site.Site:
        told = pod.model_dump(include=set(site.Site.__annotations__))
        told |= {"provider": pod.rented.provider} if pod.rented else {}
        policy = self.policy.model_dump()
        for key, workspace in (("stale", pod.workspace), ("launchers", glob.escape(pod.workspace))):
            paths = (given.replace("{workspace}", workspace) for given in policy[key])
            policy[key] = [self.path_on(pod, given, f"policy.{key}") for given in paths]
        return cast(site.Site, {**told, "local": pod.address is None, "policy": policy})

    def allowing(self, codes: Iterable[str]) -> "Fleet":
        once = [code for code in dict.fromkeys(codes) if code not in self.policy.allow]
        policy = self.policy.model_copy(update={"allow": [*self.policy.allow, *once]})
        return self.model_copy(update={"policy": policy, "allowed_once": once})

    def path_on(self, pod: Pod, given: str, key: str) -> str:
        """A path of the policy or of an archive, on one pod. `{workspace}` serves a fleet whose workspaces differ."""
        return _path(given.replace("{workspace}", pod.workspace), key, pod.address is None, self.config)


def load_fleet(path: Path) -> Fleet:
    return fleet_from(validate(Config, read_yaml(path, "configuration"), path), path)


def fleet_from(config: Config, path: Path) -> Fleet:
    entries = config.pods or {HERE: PodEntry(local=True)}
    pods = {name: pod_from(name, entry, config.defaults, path) for name, entry in entries.items()}
    fleet = Fleet(
        config=path,
        config_sha256=config_digest(path),
        pods=pods,
        policy=config.policy,
        archives=config.archives,
        backup=config.backup,
        defaults=config.defaults.model_dump(exclude_unset=True),
        providers=config.providers,
        budget=config.budget,
        notify=config.notify,
    )
    for pod in pods.values():
        fleet.site(pod)  # Finds a bad path in the policy now, and not in the middle of a flow.
    if fleet.backup:
        fleet.archive(fleet.backup)
    for name, archive in fleet.archives.items():
        for pod in [fleet.listed(archive.pod)] if archive.pod else pods.values() if archive.folder else ():
            folder = fleet.path_on(pod, str(archive.folder), f"archives.{name}.folder")
            # All that lies below an archive counts as archived, and can never be retired.
            if any(within(held, folder) for held in (pod.workspace, pod.project or pod.venv, pod.venv)):
                message = (
                    f"{path}: the archive {name} would hold the workspace, project or venv of {pod.name}"
                )
                raise UsageError("config.invalid", message, "Give it a folder of its own.")
    return fleet


def config_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def pod_from(name: str, own: PodEntry, defaults: PodDefaults, config: Path) -> Pod:
    entry = PodEntry(**{**defaults.model_dump(exclude_unset=True), **own.model_dump(exclude_unset=True)})

    def login(section: PodDefaults) -> Login:
        key = section.identity_file and str(resolve(section.identity_file, config))
        return Login(user=section.user, port=section.port, identity_file=key)

    def path(key: str) -> str | None:
        given = getattr(entry, key)
        return given and _path(given, f"{key} of pod {name}", entry.local, config)

    workspace = path("workspace") or (str(config.parent) if entry.local else "/workspace")
    project = path("project")
    usual_venv = sys.prefix if entry.local and not project else posixpath.join(project or workspace, ".venv")
    is_stock = not (entry.local or project or entry.venv or entry.trainer_venv)
    is_managed = is_stock or (entry.trainer_venv or "").strip().lower() == site.MANAGED
    host, jump = entry.host or entry.ssh, None if entry.jump == "none" else entry.jump
    return Pod(
        name=name,
        address=Target(
            name=host, is_alias=not entry.host, given=login(own), fallback=login(defaults), jump=jump
        )
        if host
        else None,
        machine=(entry.machine or this_machine()) if entry.local else None,
        private_address=entry.private_address,
        workspace=workspace,
        project=project,
        venv=path("venv") or usual_venv,
        trainer_venv=site.MANAGED if is_managed else path("trainer_venv"),
        **entry.model_dump(include={"repo", "extras", "secrets", "gpus", "price_per_hour", "tags"}),
    )


def _path(given: str, key: str, local: bool, config: Path) -> str:
    if local:
        return str(resolve(given, config))
    if not given.startswith("/"):
        message = f"{config}: {key} is `{given}`, but a path on an SSH pod must start with /"
        raise UsageError("config.invalid", message, "Write the whole path as it is on the pod.")
    return "/" + posixpath.normpath(given).lstrip("/")
