"""How a job on a pod reaches an archive."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from podgate.agent.archive import folder
from podgate.agent.archive.store import Spec
from podgate.archive.relay import Relay
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod
from podgate.fleet.tooling import uploader_command
from podgate.workspace.config import Archive


@dataclass
class Access:
    specs: dict[str, Spec] = field(default_factory=dict, repr=False)
    via: list[str] | None = None  # The uploader, where the Hub is among the archives.
    relays: list[Relay] = field(default_factory=list)

    def check(self) -> None:
        for relay in self.relays:
            relay.check()


@contextlib.contextmanager
def reach(
    lab: Lab, pod: Pod, archives: Mapping[str, Archive], purpose: str, writing: bool = False
) -> Iterator[Access]:
    """With `writing`, a folder is made and marked first, so that an inventory can see that it is an archive.

    A job that is picked up again finds its relay by the same `purpose`.
    """
    access, link = Access(), lab.link(pod)
    try:
        for name, archive in archives.items():
            if archive.repo:
                access.via = access.via or uploader_command(link)
                access.specs[name] = _hub(lab, name, archive)
                continue
            holder = lab.fleet.pod(archive.pod) if archive.pod else pod
            path = lab.fleet.path_on(holder, str(archive.folder), f"archives.{name}.folder")
            # Also shows at once, and not after minutes of waiting, that the holder is out of reach.
            lab.link(holder).remote(folder.mark)(path, writing)
            access.specs[name] = Spec(kind="folder", folder=path, prefix=archive.prefix)
            if holder != pod:
                key = hashlib.sha256(f"{purpose} {pod.name} {name}".encode()).hexdigest()
                socket = f"/tmp/podgate-relay-{key[:20]}/socket"
                access.specs[name] = Spec(kind="relay", socket=socket, prefix=archive.prefix)
                access.relays.append(Relay(link, socket, lab.link(holder), path))
        yield access
    finally:
        for relay in access.relays:
            relay.close()


def described(archives: Mapping[str, Archive]) -> dict[str, dict[str, Any]]:
    return {name: archive.model_dump(exclude_defaults=True) for name, archive in archives.items()}


def label(archive: Archive, pod: str = "each pod") -> str:
    return f"hf://{archive.repo}" if archive.repo else f"{archive.folder} on {archive.pod or pod}"


def local_token() -> str | None:
    from huggingface_hub import get_token

    return get_token()


def _hub(lab: Lab, name: str, archive: Archive) -> Spec:
    """With no token here, the pod's own is used."""
    return Spec(
        kind="hub",
        repo=str(archive.repo),
        prefix=archive.prefix,
        endpoint=archive.endpoint or os.environ.get("HF_ENDPOINT"),
        private=archive.private,
        token=lab.hub_tokens.get(name) or local_token(),
    )
