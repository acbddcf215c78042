"""A receipt says where each retired or uploaded file is. The pod, the archive and the ledger hold the same bytes."""

from __future__ import annotations

import json
import os
from typing import Any, Dict, TypedDict, cast

from podgate.agent import files
from podgate.agent.archive.entries import Entry, Seen, stored
from podgate.agent.archive.planning import Inventory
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


class Receipt(Heading, Inventory):
    format: int
    pod: str
    created: float
    inventory: str  # Its digest, as it was approved.


class Damaged(AgentError):
    """The bytes are no receipt."""


class TooNew(AgentError):
    """A later podgate wrote the receipt."""


def parse(text: bytes) -> Receipt:
    try:
        found = json.loads(text)
        if found["format"] != FORMAT:
            raise TooNew("the receipt is of a newer format")
        parts = [(found, Receipt), *((entry, Seen) for entry in found["entries"])]
        is_whole = all(part.keys() >= schema.__annotations__.keys() for part, schema in parts)
    except (ValueError, KeyError, TypeError, AttributeError):
        is_whole = False
    if not is_whole:
        raise Damaged("the receipt is damaged")
    return cast(Receipt, found)


def dump(receipt: Receipt) -> bytes:
    """JSON with one entry a line, so that grep finds a file."""
    head = json.dumps({key: value for key, value in receipt.items() if key != "entries"}, indent=1)
    lines = ",\n".join(map(json.dumps, receipt["entries"]))
    return f'{head[:-2]},\n "entries": [\n{lines}\n]}}\n'.encode()


def files_in(receipt: Receipt, archive: str) -> list[Entry]:
    return [e for e in stored(receipt["entries"]) if e["kind"] == "file" and e["store"] == archive]


def receipt_name(prefix: str, run: str, pod: str) -> str:
    """In the archive."""
    return os.path.join(prefix, "podgate-receipts", run, f"{pod}.json")


def receipt_file(folder: str) -> str:
    """On the pod."""
    return os.path.join(folder, "receipt.json")


def on_pod(folder: str) -> Receipt:
    return parse(b"".join(files.read(receipt_file(folder))))
