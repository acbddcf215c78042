"""Send a planned inventory to its archives, prove that it is there, and write the receipt."""

from __future__ import annotations

import itertools
import os
import time
from typing import Iterable, Iterator, TypedDict

from podgate.agent import files, locks
from podgate.agent.archive import cautions, entries, hashing, receipts, records
from podgate.agent.archive.catalog import open_catalog
from podgate.agent.archive.courier import Courier
from podgate.agent.archive.entries import Entry, decide, is_stored, stored
from podgate.agent.archive.planning import Inventory, load_inventory
from podgate.agent.archive.receipts import Heading, Receipt, receipt_file, receipt_name
from podgate.agent.archive.store import Item, Missing, Spec, Store
from podgate.agent.grouping import overlapped
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site
from podgate.agent.work import Meter

# One window is hashed while another is sent and a third is read back.
WINDOWS_AT_ONCE = 3


class Sent(TypedDict):
    receipt_sha256: str
    receipt_name: str
    files: int
    sent_bytes: int
    changed: list[str]
    damaged: dict[
        str, list[str]
    ]  # By archive, its files that were found so. What they should hold was sent again.


def send(site: Site, specs: dict[str, Spec], folder: str, digest: str, heading: Heading) -> Sent:
    """Raises unless every file is proven. One that has changed since the plan is left out, and named."""
    locks.take(f"archive:{site['name']}:{site['workspace']}", wait=True)  # Held until this job ends.
    inventory = load_inventory(folder, digest)
    if entries.digest(inventory) != digest:
        raise AgentError("the planned inventory is damaged")
    shipment, spool = (
        Shipment(inventory, specs, heading["proof"] == "listing"),
        f"{folder}/send-proven.json.gz",
    )
    files.write_atomically(spool, records.compress(records.dump(inventory.head, shipment.carried())), 0o600)
    catalogs = {name: courier.catalog for name, courier in shipment.couriers.items()}
    for name, catalog in catalogs.items():
        catalog.refresh()
        heading["archives"][name]["revision"] = catalog.store.revision

    Meter("writing the receipt")
    head = {
        "format": receipts.FORMAT,
        **heading,
        "pod": site["name"],
        "created": time.time(),
        "inventory": digest,
    }
    draft, store = f"{folder}/send-receipt.json", catalogs[heading["to"]].store
    text = records.dump({**head, **inventory.head}, shipment.listed(Inventory.at(spool)))
    files.write_atomically(draft, text, 0o600)
    os.unlink(spool)
    name = receipt_name(store.prefix, heading["run"], site["name"])
    _store_receipt(store, name, draft, receipt_file(folder))
    return Sent(
        receipt_sha256=files.sha256_of(receipt_file(folder)),
        receipt_name=name,
        files=shipment.proven,
        sent_bytes=sum(courier.sent_bytes for courier in shipment.couriers.values()),
        changed=shipment.changed,
        damaged={name: sorted(catalog.damaged) for name, catalog in catalogs.items() if catalog.damaged},
    )


class Shipment:
    """An inventory on its way, a window at a time."""

    def __init__(self, inventory: Inventory, specs: dict[str, Spec], by_listing: bool) -> None:
        self._inventory, models = inventory, cautions.model_folders(inventory)
        self.couriers = {
            name: Courier(open_catalog(spec), _bound_for(name, inventory), models, by_listing)
            for name, spec in specs.items()
        }
        self.proven = 0
        self.changed: list[str] = []
        self._failed: list[Entry] = []

    def carried(self) -> Iterator[Entry]:
        """Every entry, with its hash and its place. A file that fails stops no other, so a rerun has less to send."""
        couriers = self.couriers.values()
        for courier in couriers:
            courier.catalog.store.prepare()
        meter = Meter("sending and reading back", sum(courier.work_bytes for courier in couriers))
        windows = records.windows(
            self._inventory, max(courier.catalog.store.batch_bytes for courier in couriers)
        )
        for window in overlapped(lambda one: self._carry(one, meter), windows, WINDOWS_AT_ONCE):
            yield from window
        self._raise_failures()

    def listed(self, carried: Iterable[Entry]) -> Iterator[Entry]:
        """The same, held against each archive as it is now, at the revision that the receipt will name."""
        for entry in carried:
            if is_stored(entry) and entry.name and not self.couriers[entry.store].is_listed(entry):
                self._fail([entry])
            self.proven += is_stored(entry) and entry.kind != "dir"
            yield entry
        self._raise_failures()

    def _carry(self, window: list[Entry], meter: Meter) -> list[Entry]:
        content = [entry for entry in stored(window) if entry.kind == "file"]
        hashing.hash_entries(content, doing=None)
        self._set_aside(content)
        for name, courier in self.couriers.items():
            self._fail(courier.carry(list(_bound_for(name, window)), meter))
        return window

    def _fail(self, unproven: list[Entry]) -> None:
        self._set_aside([entry for entry in unproven if entry.kind == "file"])
        self._failed += stored(unproven)

    def _set_aside(self, content: list[Entry]) -> None:
        """Keep the files that are no longer as they were planned."""
        for entry in content:
            try:
                same = bool(entry.sha256) and entries.unchanged(entry, os.lstat(entry.path))
            except OSError:
                same = False
            if not same:
                decide(entry, "keep", "changed")
                self.changed.append(entry.path)

    def _raise_failures(self) -> None:
        if failed := self._failed:
            names = ", ".join(f"{entry.path} (as {entry.name})" for entry in failed[:3])
            lacking = f"the archive {failed[0].store} does not have the bytes of {len(failed)} of the files"
            raise AgentError(f"{lacking}: {names}")


def _bound_for(archive: str, some: Iterable[Entry]) -> Iterator[Entry]:
    return (entry for entry in some if is_stored(entry) and entry.store == archive and entry.name)


def _store_receipt(store: Store, name: str, draft: str, path: str) -> None:
    """Put the receipt beside the files, and read it back. One that an earlier attempt left is kept."""
    try:
        files.write_atomically(earlier := f"{draft}.earlier", store.read(name), 0o600)
    except Missing:
        sha256 = files.sha256_of(draft)
        store.put([Item(name, os.path.getsize(draft), 0o600, draft, sha256)], Meter("writing the receipt"))
        store.pin()
        try:
            is_there = store.digests(name, None) == [sha256]
        except Missing:
            is_there = False
        if not is_there:
            raise AgentError(f"the receipt {name} could not be read back from the archive") from None
    else:
        if any(a != b for a, b in itertools.zip_longest(_places(earlier), _places(draft))):
            raise AgentError(f"the archive has another receipt at {name}")
        os.replace(earlier, draft)
    os.replace(draft, path)
    files.sync_folder(os.path.dirname(path))


def _places(receipt: str) -> Iterator[list[str]]:
    """An inventory that is taken again finds `already` there what the first attempt sent."""
    return ([e.fate.replace("already", "archive"), e.path, e.sha256, e.name] for e in Receipt.at(receipt))
