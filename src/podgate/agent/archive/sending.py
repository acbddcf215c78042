"""Send a planned inventory to its archives, prove that it is there, and write the receipt."""

from __future__ import annotations

import collections
import hashlib
import io
import os
import re
import time
from typing import TypedDict

from podgate.agent import files, locks
from podgate.agent.archive import cautions, entries, hashing, packs, placing, receipts
from podgate.agent.archive.catalog import Catalog
from podgate.agent.archive.entries import Entry, decide, size_of, stored, total_size
from podgate.agent.archive.planning import load_inventory
from podgate.agent.archive.receipts import Heading, Receipt, receipt_file, receipt_name
from podgate.agent.archive.store import Item, Missing, Spec, Store
from podgate.agent.grouping import batches
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site
from podgate.agent.work import Meter

SMALL_BYTES = 1 << 20
# More small files than this are a swarm: on the Hub, which allows few commits, and in a folder.
SWARM = {True: 100, False: 5000}
# The Hub allows 10,000 files in a folder, and 100,000 in a repo.
FOLDER_FILES, REPO_FILES = 9000, 90_000
PLAIN_PART = re.compile(
    r"(?!\.git(?:ignore|attributes)?$|\.cache$)[\w.,+=@()-](?:[\w .,+=@()-]{0,200}[\w,+=@()-])?", re.I
)


class Sent(TypedDict):
    receipt_sha256: str
    receipt_name: str
    files: int
    sent_bytes: int
    changed: list[str]


def send(site: Site, specs: dict[str, Spec], folder: str, digest: str, heading: Heading) -> Sent:
    """Raises unless every file is proven. One that has changed since the plan is left out, and named."""
    locks.take(f"archive:{site['name']}:{site['workspace']}", wait=True)  # Held until this job ends.
    inventory = load_inventory(folder, digest)
    everything = inventory["entries"]
    if entries.digest(everything) != digest:
        raise AgentError("the planned inventory is damaged")
    content = [entry for entry in stored(everything) if entry["kind"] == "file"]
    hashing.hash_entries(content)
    changed = _set_aside(content)

    catalogs, sent = {name: Catalog(spec) for name, spec in specs.items()}, 0
    for name, catalog in catalogs.items():
        mine = [entry for entry in stored(everything) if entry["store"] == name and "name" in entry]
        catalog.store.prepare()
        sent += _put(mine, catalog, cautions.model_folders(everything))
        failed = catalog.unproven([e for e in mine if e["kind"] == "file"], heading["proof"] == "listing")
        changed += _set_aside(failed)
        if failed := stored(failed):
            names = ", ".join(f"{entry['path']} (as {entry['name']})" for entry in failed[:3])
            lacking = f"the archive {name} does not have the bytes of {len(failed)} of the files"
            raise AgentError(f"{lacking}: {names}")
        heading["archives"][name]["revision"] = catalog.store.revision

    store = catalogs[heading["to"]].store
    name = receipt_name(store.prefix, heading["run"], site["name"])
    receipt: Receipt = {
        "format": receipts.FORMAT,
        **heading,
        "pod": site["name"],
        "created": time.time(),
        "inventory": digest,
        **inventory,
    }
    text = _store_receipt(store, name, receipt)
    files.write_atomically(receipt_file(folder), [text], mode=0o600)
    proven = sum(entry["kind"] == "file" for entry in stored(everything))
    sha256 = hashlib.sha256(text).hexdigest()
    return Sent(receipt_sha256=sha256, receipt_name=name, files=proven, sent_bytes=sent, changed=changed)


def _set_aside(content: list[Entry]) -> list[str]:
    """Keep the files that are no longer as they were planned."""
    changed = []
    for entry in content:
        try:
            same = "sha256" in entry and entries.unchanged(entry, os.lstat(entry["path"]))
        except OSError:
            same = False
        if not same:
            decide(entry, "keep", "changed")
            changed.append(entry["path"])
    return changed


def _put(mine: list[Entry], catalog: Catalog, models: set[str]) -> int:
    """Send what the archive lacks. Returns the bytes of that."""
    missing = [entry for entry in mine if entry["fate"] == "archive" and entry["name"] not in catalog.held]
    loose = _loose(missing, catalog, models)
    names = {entry["name"] for entry in loose}
    _put_items(catalog, loose, [entry for entry in missing if entry["name"] not in names])
    if catalog.store.choosy and ".gitignore" in catalog.listing:
        # The Hub leaves out what that file matches, and reports success.
        _put_items(catalog, [], [entry for entry in loose if entry["name"] not in catalog.held])
    return total_size(missing)


def _put_items(catalog: Catalog, loose: list[Entry], packed: list[Entry]) -> None:
    items = [Item(entry["name"], entry["size"], entry["mode"], entry["path"]) for entry in loose]
    for group in batches(packed, size_of, packs.PACK_BYTES, packs.PACK_MEMBERS):
        pair = packs.pack(group, catalog.store.prefix)
        items += [item for item in pair if item.name not in catalog.listing]
    catalog.store.put(items, Meter("sending", sum(item.size for item in items)))
    catalog.refresh()


def _loose(missing: list[Entry], catalog: Catalog, models: set[str]) -> list[Entry]:
    """The files that go under their own names. A model's always do if they can, so that it loads."""
    choosy = catalog.store.choosy
    content = [e for e in missing if e["kind"] == "file" and (not choosy or _plain(e["name"]))]
    crowd = collections.Counter(os.path.dirname(entry["name"]) for entry in content)

    def in_a_model(entry: Entry) -> bool:
        return bool(placing.model_of(entry, models)) and crowd[os.path.dirname(entry["name"])] < FOLDER_FILES

    optional = [entry for entry in content if not in_a_model(entry)]
    small = [entry for entry in optional if entry["size"] < SMALL_BYTES]
    packed = small if len(small) > SWARM[choosy] else []
    if choosy:
        full = len(catalog.listing) + len(content) - len(packed) > REPO_FILES
        packed = packed + [e for e in optional if full or crowd[os.path.dirname(e["name"])] > FOLDER_FILES]
    names = {entry["name"] for entry in packed}
    return [entry for entry in content if entry["name"] not in names]


def _plain(name: str) -> bool:
    return len(name) < 900 and all(map(PLAIN_PART.fullmatch, name.split("/")))


def _store_receipt(store: Store, name: str, receipt: Receipt) -> bytes:
    """Put the receipt beside the files, and read it back. One that an earlier attempt left is kept."""

    def stored_text() -> bytes | None:
        store.pin()
        try:
            return b"".join(store.read(name))
        except Missing:
            return None

    text = receipts.dump(receipt)
    earlier = stored_text()
    if earlier is not None:
        if _places(receipts.parse(earlier)) != _places(receipt):
            raise AgentError(f"the archive has another receipt at {name}")
        return earlier
    store.put([Item(name, len(text), 0o600, lambda: io.BytesIO(text))], Meter("writing the receipt"))
    if stored_text() != text:
        raise AgentError(f"the receipt {name} could not be read back from the archive")
    return text


def _places(receipt: Receipt) -> list[object]:
    """An inventory that is taken again finds `already` there what the first attempt sent."""
    return [
        [entry["fate"].replace("already", "archive"), *map(entry.get, ("path", "sha256", "name"))]
        for entry in receipt["entries"]
    ]
