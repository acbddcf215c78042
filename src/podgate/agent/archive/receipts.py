"""A receipt says where each retired or uploaded file is. The pod, the archive and the ledger hold the same bytes."""

from __future__ import annotations

import os
from typing import Any, Dict, Iterator, Mapping, TypedDict, cast

from podgate.agent.archive.entries import Entry, is_stored
from podgate.agent.archive.planning import Planned
from podgate.agent.archive.records import Record
from podgate.agent.archive.store import RECEIPTS
from podgate.agent.protocol import AgentError

FORMAT = 1
# An archive's keys in podgate.yaml, passed through for people to read, and the `revision` that was proven.
ArchiveSettings = Dict[str, Any]


class Heading(TypedDict):
    """What the controller has to say in a receipt."""

    run: str
    to: str
    proof: str
    approved_by: str
    archives: dict[str, ArchiveSettings]


class Head(Heading, Planned):
    format: int
    pod: str
    created: float
    inventory: str  # Its digest, as it was approved.


class TooNew(AgentError):
    """A later podgate wrote the receipt."""


class Receipt(Record[Head]):
    called = "receipt"

    def files_in(self, archive: str) -> Iterator[Entry]:
        return (e for e in self if is_stored(e) and e.kind == "file" and e.store == archive)

    def _checked(self, head: Mapping[str, Any]) -> Head:
        if head["format"] != FORMAT:
            raise TooNew("the receipt is of a newer format")
        if lacking := Head.__annotations__.keys() - head.keys():
            raise KeyError(lacking)
        return cast(Head, head)


def receipt_name(prefix: str, run: str, pod: str) -> str:
    """In the archive."""
    return os.path.join(prefix, RECEIPTS, run, f"{pod}.json")


def named(prefix: str, name: str) -> tuple[str, str] | None:
    """The run and the pod, if that is a receipt's name."""
    run, pod = os.path.basename(os.path.dirname(name)), os.path.splitext(os.path.basename(name))[0]
    return (run, pod) if name == receipt_name(prefix, run, pod) else None


def receipt_file(folder: str) -> str:
    """On the pod."""
    return os.path.join(folder, "receipt.json")


def on_pod(folder: str) -> Receipt:
    return Receipt.at(receipt_file(folder))
