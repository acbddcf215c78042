"""Whether an archive still holds what a receipt says."""

from __future__ import annotations

import os
from typing import TypedDict

from podgate.agent import files
from podgate.agent.archive.catalog import Catalog
from podgate.agent.archive.entries import stored
from podgate.agent.archive.sending import receipt_file
from podgate.agent.archive.store import Spec
from podgate.agent.protocol import AgentError


class Rechecked(TypedDict):
    files: int
    lost: list[str]  # By their names in the archive.


def recheck(spec: Spec, name: str, folder: str, by_listing: bool) -> Rechecked:
    """The receipt is in `folder`."""
    entries = stored(files.read_json(receipt_file(folder))["entries"])
    os.unlink(receipt_file(folder))
    content = [entry for entry in entries if entry["kind"] == "file" and entry["store"] == name]
    catalog = Catalog(spec)
    if not catalog.about["exists"]:
        raise AgentError(f"the archive {name} does not exist, or is not open to this token")
    return Rechecked(files=len(content), lost=sorted(e["name"] for e in catalog.lost(content, by_listing)))
