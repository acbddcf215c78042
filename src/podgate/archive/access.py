"""How a job on a pod reaches an archive."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ParamSpec, TypeVar

from podgate.agent import tooling
from podgate.agent.archive import folder, receipts
from podgate.agent.archive.store import Spec
from podgate.agent.protocol import AgentError
from podgate.archive.relay import Relay
from podgate.errors import UsageError
from podgate.fleet.context import RunContext
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod
from podgate.fleet.tooling import uploader_command
from podgate.workspace.config import Archive

P = ParamSpec("P")
R = TypeVar("R")


@dataclass
class Access:
    run: RunContext
    pod: Pod
    purpose: str  # A job that is picked up again finds its relay by this.
    writing: bool
    specs: dict[str, Spec] = field(default_factory=dict, repr=False)
    via: list[str] | None = None  # The uploader, where a kind needs more than the standard library.
    relays: list[Relay] = field(default_factory=list)

    def job(self, stem: str, function: Callable[P, R]) -> Callable[P, R]:
        return self.run.work(self.pod, stem, function, self.via, self._check)

    def _check(self) -> None:
        for relay in self.relays:
            relay.check()


@contextlib.contextmanager
def reach(
    run: RunContext, pod: Pod, archives: Mapping[str, Archive], purpose: str, writing: bool = False
) -> Iterator[Access]:
    access = Access(run, pod, purpose, writing)
    try:
        for name, archive in archives.items():
            access.specs[name] = {**WAYS[archive.kind](access, name, archive), "writing": writing}
        if clients := {CLIENTS[archive.kind] for archive in archives.values() if archive.kind in CLIENTS}:
            access.via = uploader_command(run.link(pod), clients)
        yield access
    finally:
        for relay in access.relays:
            relay.close()


def scratch_folder(run: RunContext, pod: Pod) -> str:
    link = run.link(pod)
    return f"{link.remote(tooling.scratch)(link.site)}/runs/{run.id}/{pod.name}"


def put_receipt(run: RunContext, pod: Pod, folder: str, receipt: receipts.Receipt) -> str:
    """For a job in that folder to work from. Returns its hash."""
    sha256 = receipt.sha256()
    run.link(pod).ensure(receipts.receipt_file(folder), sha256, receipt.chunks)
    return sha256


def described(archives: Mapping[str, Archive]) -> dict[str, receipts.ArchiveSettings]:
    return {name: archive.model_dump(exclude_defaults=True) for name, archive in archives.items()}


def label(archive: Archive, pod: str = "each pod", path: str = "") -> str:
    """Of the archive, or of a path in it."""
    top = f"hf://{archive.repo}" if archive.repo else archive.s3 or str(archive.folder)
    place = f"{top.rstrip('/')}/{path}".rstrip("/") if path else top
    return f"{place} on {archive.pod or pod}" if archive.folder else place


def local_token() -> str | None:
    from huggingface_hub import get_token

    return get_token()


def _to_hub(access: Access, name: str, archive: Archive) -> Spec:
    """With no token here, the pod's own is used."""
    return Spec(
        kind="hub",
        repo=str(archive.repo),
        prefix=archive.prefix,
        endpoint=archive.endpoint or os.environ.get("HF_ENDPOINT"),
        private=archive.private,
        token=access.run.archive_keys.get(name, {}).get("token") or local_token(),
    )


def local_keys(archive: Archive) -> dict[str, str]:
    from podgate.uploader import buckets

    try:
        with buckets.explained(str(archive.s3)):
            return buckets.keys_here(archive.endpoint, archive.profile)
    except AgentError as error:
        raise UsageError(
            "archive.keys", str(error), "Correct the archive's `profile`, or AWS's settings."
        ) from None


def bucket_spec(lab: Lab, name: str, archive: Archive) -> Spec:
    """With no keys here, the pod's own are used."""
    return Spec(
        kind="s3",
        url=str(archive.s3),
        prefix=archive.prefix,
        endpoint=archive.endpoint,
        region=archive.region,
        takes_secrets=archive.secrets,
        keys=dict(lab.archive_keys.get(name) or local_keys(archive)),
    )


def _to_bucket(access: Access, name: str, archive: Archive) -> Spec:
    return bucket_spec(access.run, name, archive)


def _to_folder(access: Access, name: str, archive: Archive) -> Spec:
    """For writing, it is made and marked first, so that an inventory can see that it is an archive."""
    run, pod = access.run, access.pod
    holder = run.fleet.pod(archive.pod) if archive.pod else pod
    path = run.fleet.path_on(holder, str(archive.folder), f"archives.{name}.folder")
    # Also shows at once, and not after minutes of waiting, that the holder is out of reach.
    run.link(holder).remote(folder.mark)(path, access.writing)
    if holder == pod:
        return Spec(kind="folder", folder=path, prefix=archive.prefix)
    key = hashlib.sha256(f"{access.purpose} {pod.name} {name}".encode()).hexdigest()
    socket = f"/tmp/podgate-relay-{key[:20]}/socket"
    access.relays.append(Relay(run.link(pod), socket, run.link(holder), path))
    return Spec(kind="relay", socket=socket, prefix=archive.prefix)


# By the key of podgate.yaml that makes an archive of that kind. The pod's side is in agent/archive/backends.py.
WAYS = {"repo": _to_hub, "s3": _to_bucket, "folder": _to_folder}
CLIENTS = {"repo": "huggingface_hub", "s3": "boto3"}
