"""The checkpoints in an archive, what else refers to their files, and removing them."""

from __future__ import annotations

import contextlib
import re
from typing import Collection, Iterable, Iterator, TypedDict

from podgate.agent.archive import packs
from podgate.agent.archive.backends import open_store
from podgate.agent.archive.receipts import Receipt, TooNew, named
from podgate.agent.archive.records import Damaged
from podgate.agent.archive.store import RECEIPTS, Listed, Missing, Spec, Store
from podgate.agent.protocol import AgentError

# The name of a checkpoint's receipt, and where its files are put. It may also point at files that lie elsewhere.
CHECKPOINT = re.compile(
    r"(?P<run>train-[0-9a-f]+)(?:\..+)?\.checkpoint-(?P<step>\d+)(?:-attempt-(?P<attempt>\d+))?"
)
PLACE = re.compile(r"(?!(?:.*/)?podgate-backups/).+\.checkpoints/checkpoint-\d+(?:-attempt-\d+)?/.+", re.S)
# Under any prefix, since a file is "already there" wherever the archive has it.
ANY_RECEIPT = re.compile(rf"(?:.+/)?{RECEIPTS}/[^/]+/[^/]+\.json", re.S)


class File(TypedDict):
    bytes: int
    names: list[str]  # By which a receipt may refer to it: its own, and for a pack its members'.


class Archived(TypedDict):
    receipt: str
    pod: str
    to: str
    sha256: str
    created: float
    bytes: int
    files: list[str]


class Look(TypedDict):
    exists: bool
    checkpoints: dict[str, Archived]  # By their receipts' files.
    files: dict[str, File]  # Those that were sent for checkpoints.
    claims: dict[str, list[str]]  # Which of them each receipt refers to.
    unfinished: dict[str, float]


def look(spec: Spec) -> Look:
    store = open_store(spec)
    found = Look(exists=store.about()["exists"], checkpoints={}, files={}, claims={}, unfinished={})
    if not found["exists"]:
        return found
    store.pin()
    listing = store.listing()
    receipts = dict(_receipts(store, listing))
    for name, receipt in receipts.items():
        made_by, pod = named(store.prefix, name) or ("", "")
        if CHECKPOINT.fullmatch(made_by):
            own = dict(_files_of(store, listing, receipt))
            found["files"].update(own)
            found["checkpoints"][name] = Archived(
                receipt=made_by,
                pod=pod,
                to=receipt.head["to"],
                sha256=receipt.sha256(),
                created=receipt.head["created"],
                bytes=sum(entry.size for entry in receipt),
                files=sorted(own),
            )
    claims = {name: sorted(claimed([receipt], found["files"])) for name, receipt in receipts.items()}
    found["claims"] = {name: some for name, some in claims.items() if some}
    found["unfinished"] = {n: at for n, at in store.unfinished().items() if "podgate-backups/" not in n}
    return found


def remove(spec: Spec, going: dict[str, str], files: dict[str, File], unfinished: list[str]) -> list[str]:
    """Receipts, given with their hashes, go before files, so none ever lists what is gone. Returns what stays."""
    store = open_store(spec)
    store.pin()
    store.remove([n for n, one in _receipts(store, store.listing()) if going.get(n) == one.sha256()])
    store.pin()
    remaining = dict(_receipts(store, store.listing()))
    needed = claimed(remaining.values(), files)
    store.remove([*sorted(files.keys() - needed), *unfinished])
    store.pin()
    return sorted({*going, *files} & store.listing().keys())


def claimed(receipts: Iterable[Receipt], files: dict[str, File]) -> set[str]:
    """The files that a receipt refers to. One of an archive that lies around this one has longer names for them."""
    by_name: dict[str, list[str]] = {}
    for file, one in files.items():
        for name in one["names"]:
            by_name.setdefault(name, []).append(file)
    found: set[str] = set()
    for entry in (entry for receipt in receipts if files for entry in receipt):
        for name in (entry.name, entry.pack):
            while name:
                found.update(by_name.get(name, ()))
                name = name.partition("/")[2]
    return found


def _receipts(store: Store, listing: Collection[str]) -> Iterator[tuple[str, Receipt]]:
    """Each is read to its end. One that cannot be may refer to anything."""
    for name in sorted(filter(ANY_RECEIPT.fullmatch, listing)):
        try:
            receipt = Receipt.of(store.read(name))
            sum(1 for _ in receipt)
        except (Damaged, TooNew, Missing):
            raise AgentError(f"the receipt {name} cannot be read, and may refer to any file") from None
        yield name, receipt


def _files_of(store: Store, listing: dict[str, Listed], receipt: Receipt) -> Iterator[tuple[str, File]]:
    for name in {entry.name for entry in receipt} & listing.keys():
        if PLACE.fullmatch(name):
            yield name, File(bytes=listing[name]["size"], names=[name])
    for tar in {entry.pack for entry in receipt} & listing.keys():
        index, members = packs.index_of(tar), None
        if match := packs.NAME.fullmatch(index):
            with contextlib.suppress(Missing):
                members = packs.members_of(match, b"".join(store.read(index)))
        names = [member["name"] for member in members or ()]
        if names and all(map(PLACE.fullmatch, names)):
            yield from ((one, File(bytes=listing[one]["size"], names=[tar, *names])) for one in (tar, index))
