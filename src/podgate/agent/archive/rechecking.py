"""Whether an archive still holds what a receipt says."""

from __future__ import annotations

import os
from typing import TypedDict

from podgate.agent.archive import receipts
from podgate.agent.archive.catalog import Catalog
from podgate.agent.archive.store import Spec
from podgate.agent.protocol import AgentError


class Rechecked(TypedDict):
    files: int
    lost: list[str]  # By their names in the archive.


def recheck(spec: Spec, name: str, folder: str, by_listing: bool) -> Rechecked:
    """The receipt is in `folder`."""
    content = receipts.files_in(receipts.on_pod(folder), name)
    os.unlink(receipts.receipt_file(folder))
    catalog = Catalog(spec)
    if not catalog.about["exists"]:
        raise AgentError(f"the archive {name} does not exist, or is not open to this token")
    return Rechecked(files=len(content), lost=sorted(e["name"] for e in catalog.lost(content, by_listing)))
