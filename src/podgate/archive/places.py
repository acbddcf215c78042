"""The ways in which a command names a folder on a pod, and a place in an archive."""

import re
from dataclasses import dataclass

from podgate.errors import UsageError
from podgate.fleet.pods import Fleet, Pod
from podgate.workspace.config import Archive

HUB = re.compile(
    r"hf://(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>refs/\w+/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)


@dataclass(frozen=True)
class Place:
    name: str
    archive: Archive
    path: str | None
    revision: str | None = None


def pod_and_path(fleet: Fleet, written: str) -> tuple[Pod, str]:
    name, _, path = written.partition(":")
    if not path.strip():
        raise UsageError(
            "call.invalid", f"`{written}` names no pod and path", "Write it like pod1:/workspace/model."
        )
    return fleet.pod(name), path


def place_of(fleet: Fleet, written: str) -> Place:
    """ARCHIVE, ARCHIVE/PATH or hf://REPO[@REV][/PATH]."""
    if not written.startswith("hf:"):
        name, _, path = written.partition("/")
        return Place(name, fleet.archive(name), path.strip("/") or None)
    match = HUB.fullmatch(written)
    if match is None or written.startswith(("hf://datasets/", "hf://spaces/")):
        raise UsageError(
            "call.invalid", f"`{written}` names no model repo", "Write it like hf://OWNER/REPO@REV/PATH."
        )
    # A repo that is also an archive has that archive's endpoint and token.
    known = ((name, archive) for name, archive in fleet.archives.items() if archive.repo == match["repo"])
    name, archive = next(known, (match["repo"], Archive(repo=match["repo"])))
    return Place(
        name, archive.model_copy(update={"prefix": ""}), (match["path"] or "").strip("/"), match["revision"]
    )
