"""Whether an archive still holds what a receipt says, and sending again what it has lost."""

from __future__ import annotations

import contextlib
import os
import shutil
from typing import Any, Dict, Iterator, TypedDict

from podgate.agent.archive import entries, proving, receipts
from podgate.agent.archive.catalog import Catalog, open_catalog
from podgate.agent.archive.courier import Courier
from podgate.agent.archive.entries import Entry, total_size
from podgate.agent.archive.records import windows
from podgate.agent.archive.restoring import Fetcher, has_its_bytes
from podgate.agent.archive.store import Spec
from podgate.agent.protocol import AgentError
from podgate.agent.work import Meter

Row = Dict[str, Any]  # An entry, as a receipt has it.


class Rechecked(TypedDict):
    files: int
    lost: list[str]  # By their names in the archive.
    damaged: list[str]  # The archive's own files.


class Wanted(TypedDict):
    """A lost file, and where its bytes may still be."""

    entry: Row
    paths: list[str]  # On this pod.
    copies: list[Row]  # As other receipts have it.


def recheck(spec: Spec, name: str, folder: str, by_listing: bool) -> Rechecked:
    """The receipt is in `folder`."""
    receipt, catalog = receipts.on_pod(folder), _existing(spec, name)
    sizes = [entry.size for entry in receipt.files_in(name)]
    lost = proving.lost(catalog, receipt.files_in(name), by_listing, Meter("reading back", sum(sizes)))
    os.unlink(receipts.receipt_file(folder))
    return Rechecked(files=len(sizes), lost=sorted(e.name for e in lost), damaged=sorted(catalog.damaged))


def repair(specs: dict[str, Spec], name: str, folder: str, lost: list[Wanted]) -> list[str]:
    """Returns the names that the archive `name` has again. A copy from an archive passes through `folder`."""
    catalog, staging = _existing(specs[name], name), os.path.join(os.path.realpath(folder), "repair")
    wanted = {Entry(**one["entry"]): one for one in lost}
    courier, meter = Courier(catalog, wanted, set(), False), Meter("repairing", 2 * total_size(wanted))
    fetcher, mended = Fetcher(specs, meter, {name: catalog.store}), []
    for window in windows(wanted, catalog.store.batch_bytes):
        found = []
        for number, entry in enumerate(window):
            paths = _offered(wanted[entry], fetcher, f"{staging}/{number}")
            if path := next((path for path in paths if _holds(path, entry)), None):
                seen = entries.entry_of(path, os.lstat(path))
                found.append(
                    seen.but(name=entry.name, sha256=entry.sha256, mode=entry.mode, mtime=entry.mtime)
                )
        failed = set(courier.carry(found, meter))
        mended += [entry.name for entry in found if entry not in failed]
        shutil.rmtree(staging, ignore_errors=True)
    return mended


def _offered(wanted: Wanted, fetcher: Fetcher, path: str) -> Iterator[str]:
    yield from map(os.path.realpath, wanted["paths"])
    for copy in wanted["copies"]:
        with contextlib.suppress(AgentError):  # An archive that is out of reach is one source less.
            fetcher.fetch([Entry(**{**copy, "path": path, "mode": 0o600})])
        yield path


def _holds(path: str, entry: Entry) -> bool:
    return os.path.isfile(path) and has_its_bytes(entry.but(path=path))


def _existing(spec: Spec, name: str) -> Catalog:
    catalog = open_catalog(spec)
    if not catalog.about["exists"]:
        raise AgentError(f"the archive {name} does not exist, or is not open to this token")
    return catalog
