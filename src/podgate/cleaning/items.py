"""What is asked of a cleaning, and what it decides about each thing."""

import re
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BaseModel

from podgate.agent.archive.receipts import ArchiveSettings
from podgate.agent.archived_litter import File
from podgate.agent.findings import Finding
from podgate.errors import PodgateError, UsageError
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod
from podgate.ledger.plan import AS_IT_IS

UNITS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class Request(BaseModel):
    pods: list[str]
    archives: list[str]
    older_than: str
    discard: list[str]

    @property
    def seconds(self) -> float:
        if not (match := re.fullmatch(r"0|([0-9]{1,6}(?:\.[0-9]+)?)([mhdw])", self.older_than)):
            raise UsageError(
                "call.invalid", f"`{self.older_than}` is no age", "Write it like 12h, 7d, 4w or 0."
            )
        return float(match[1]) * UNITS[match[2]] if match[1] else 0

    def selected(self, lab: Lab) -> tuple[list[Pod], list[str]]:
        """Naming only pods leaves the archives out, and the other way round. Raises for any bad value."""
        _ = self.seconds, [lab.fleet.archive(name) for name in self.archives]
        for name in self.discard:
            if not (lab.ledger.checkpoints.find(name) or lab.ledger.runs.find(name)):
                fix = "`podgate models` and `podgate runs` list them."
                raise UsageError("model.unknown", f"--discard {name} names no model and no run", fix)
        pods = lab.fleet.select(self.pods) if self.pods or not self.archives else []
        return pods, list(dict.fromkeys(self.archives or ([] if self.pods else lab.fleet.archives)))


class Item(BaseModel):
    kind: str
    name: str
    shown: str
    bytes: int = 0
    stamps: dict[str, str]  # What it is made of, by path on a pod or by name in an archive.
    root: str = ""  # On a pod, podgate's folder. In an archive, the pod that the receipt is of.
    goes: bool = False
    why: str = ""
    only_copy: bool = False

    def keep(self, why: str) -> None:
        self.goes, self.why, self.only_copy = False, why, False

    def drop(self, why: str, only_copy: bool = False) -> None:
        self.goes, self.why, self.only_copy = True, why, only_copy


class Part(BaseModel):
    """A pod, or an archive with the pod that reads it."""

    pod: str
    archive: str = ""
    settings: ArchiveSettings = {}
    items: list[Item] = []
    files: Annotated[dict[str, File], AS_IT_IS] = {}  # Those that go from the archive.

    @property
    def going(self) -> list[Item]:
        return [item for item in self.items if item.goes]

    @property
    def bytes(self) -> int:
        sizes = [file["bytes"] for file in self.files.values()]
        return sum(sizes if self.archive else [item.bytes for item in self.going])


@dataclass
class Found:
    parts: dict[str, Part] = field(default_factory=dict)  # By their titles.
    findings: list[Finding] = field(default_factory=list)


class Inputs(BaseModel):
    """What an approval to clean covers."""

    request: Request
    parts: dict[str, Part]  # With only the items that go.


def unknown(what: str, error: PodgateError, pod: str = "") -> Finding:
    cause = error.findings[0]
    return Finding("clean.unknown", "unknown", f"{what}: {cause.message}", cause.fix, pod)
