"""What an archive holds, loose or in packs, and whether it holds a given file."""

from __future__ import annotations

import json
import os
from typing import Sequence, cast

from podgate.agent.archive import hashing, packs
from podgate.agent.archive.backends import open_store
from podgate.agent.archive.entries import Entry, total_size
from podgate.agent.archive.folder import machine
from podgate.agent.archive.store import About, Listed, Missing, Spec
from podgate.agent.grouping import grouped
from podgate.agent.protocol import AgentError
from podgate.agent.work import Meter


class Held(Listed, total=False):
    kind: str
    target: str
    pack: str
    offset: int


class Catalog:
    def __init__(self, spec: Spec) -> None:
        self.store = open_store(spec)
        self.about = self.store.about()
        self.held: dict[str, Held] = {}
        self._indexes: dict[str, list[Held]] = {}
        self.refresh()

    def refresh(self) -> None:
        self.store.pin()
        self.listing = self.store.listing()
        self.held = {}
        for name, listed in self.listing.items():
            among_packs = os.path.basename(os.path.dirname(name)) == packs.FOLDER
            if not (among_packs and name.endswith((".tar", ".json"))):
                self.held[name] = cast(Held, {"kind": "file", **listed})
        for index in self.listing:
            tar = index[: -len(".json")] + ".tar"
            if index not in self.held and index.endswith(".json") and tar in self.listing:
                for member in self._members(index):
                    self.held.setdefault(member["name"], {**member, "pack": tar})  # type: ignore[typeddict-item]

    def size_of(self, name: str) -> int:
        return self.held[name]["size"]

    def lists(self, name: str, entry: Entry) -> Held | None:
        """What the archive has at `name`, if that is of the entry's kind and size.

        A file is never its own proof, under whatever second name.
        """
        held = self.held.get(name)
        if held is None or (held["kind"], held["size"]) != (entry["kind"], entry["size"]):
            return None
        is_itself = held.get("inode") == entry["inode"] and self.about["machine"] == _MACHINE
        return None if is_itself else held

    def claims(self, name: str, entry: Entry) -> bool:
        """Whether the archive says that `name` is this entry. For a folder, that means reading it."""
        held = self.lists(name, entry)
        if held is None:
            return False
        if entry["kind"] != "file":
            return held.get("target") == entry.get("target")
        if "sha256" not in entry:
            return False
        if "blob" in held:
            return held["blob"] == hashing.hash_entry(entry, as_git_blob=True)
        if "sha256" not in held:
            (held["sha256"],) = self.store.digests(name, None)
        return held["sha256"] == entry["sha256"]

    def by_digest(self, names: list[str]) -> dict[str, list[str]]:
        """These files by their SHA-256, or by their git hash where the archive lists only that."""
        unknown = [name for name in names if not {"sha256", "blob"} & set(self.held[name])]
        meter = Meter("hashing the archive", sum(map(self.size_of, unknown)))
        hashed = hashing.in_parallel(lambda n: self.store.digests(n, None, meter), unknown, self.size_of)
        for name, (digest,) in zip(unknown, hashed):
            self.held[name]["sha256"] = digest
        return grouped(sorted(names), lambda name: self.held[name].get("blob") or self.held[name]["sha256"])

    def unproven(self, entries: Sequence[Entry], by_listing: bool) -> list[Entry]:
        """The files whose bytes are not at their `name`. Each that is packed learns where."""
        failed = []
        by_file: dict[str, list[Entry]] = {}
        for entry in entries:
            held = self.lists(entry["name"], entry)
            if held is None or held["kind"] != "file":
                failed.append(entry)
                continue
            if "pack" in held:
                entry["pack"], entry["offset"] = held["pack"], held["offset"]
            # A pack's index is podgate's own claim, and the listing does not vouch for it.
            if by_listing and "pack" not in held:
                failed += [] if self.claims(entry["name"], entry) else [entry]
            else:
                by_file.setdefault(held.get("pack", entry["name"]), []).append(entry)
        meter = Meter("reading back", sum(map(total_size, by_file.values())))
        wrong = hashing.in_parallel(
            lambda name: self._read_back(name, by_file[name], meter),
            list(by_file),
            lambda name: total_size(by_file[name]),
            self.store.readers,
        )
        return failed + [entry for group in wrong for entry in group]

    def lost(self, entries: Sequence[Entry], by_listing: bool) -> list[Entry]:
        """Of files that were proven once. The originals may be gone, so only a listed SHA-256 can spare a read."""
        listed = self.listing if by_listing else {}
        unlisted = (e for e in entries if listed.get(e["name"], {}).get("sha256") != e["sha256"])
        # The inode of a deleted file may since have gone to its copy.
        return self.unproven([{**entry, "inode": ""} for entry in unlisted], False)

    def _read_back(self, name: str, entries: list[Entry], meter: Meter) -> list[Entry]:
        spans = sorted({span_of(entry) for entry in entries})
        try:
            found = dict(zip(spans, self.store.digests(name, spans, meter)))
        except Missing:
            return entries
        return [entry for entry in entries if found[span_of(entry)] != entry["sha256"]]

    def _members(self, index: str) -> list[Held]:
        if index not in self._indexes:
            try:
                self._indexes[index] = json.loads(b"".join(self.store.read(index)))["members"]
            except (ValueError, KeyError, TypeError, Missing):
                raise AgentError(f"the archive's index {index} is damaged") from None
        return self._indexes[index]


def about(spec: Spec) -> About:
    return open_store(spec).about()


def span_of(entry: Entry) -> tuple[int, int]:
    """A loose file is read to its end, so that extra bytes count."""
    return (entry["offset"], entry["size"]) if "pack" in entry else (0, -1)


_MACHINE = machine()
