"""Bring files into one archive, loose or in packs, and read them back."""

from __future__ import annotations

import collections
import os
import re
from typing import Iterable

from podgate.agent.archive import holes, packs, placing, proving
from podgate.agent.archive.catalog import Catalog
from podgate.agent.archive.entries import Entry, size_of
from podgate.agent.archive.records import WINDOW
from podgate.agent.archive.store import RESERVED, Item
from podgate.agent.grouping import batches
from podgate.agent.work import Meter

SMALL_BYTES = 1 << 20
# More small files than this are a swarm: where each costs a request, and in a folder.
SWARM = {True: 100, False: 5000}
PLAIN_PART = re.compile(
    r"(?!\.git(?:ignore|attributes)?$|\.cache$)[\w.,+=@()-](?:[\w .,+=@()-]{0,200}[\w,+=@()-])?", re.I
)


class Courier:
    def __init__(
        self, catalog: Catalog, entries: Iterable[Entry], models: set[str], by_listing: bool
    ) -> None:
        """`entries` are all that it will be given, since how many there are decides what is packed."""
        self.catalog, self._store = catalog, catalog.store
        self._models, self._by_listing = models, by_listing
        self._crowd: collections.Counter[str] = collections.Counter()
        self._sent: list[int] = []
        self.work_bytes = small = 0
        for entry in entries:
            is_new = entry.name not in catalog
            self.work_bytes += entry.size + is_new * holes.data_size(entry)
            if is_new and entry.kind == "file":
                self._crowd[os.path.dirname(entry.name)] += 1
                small += entry.size < SMALL_BYTES and not placing.model_of(entry, models)
        self._is_swarm = small > SWARM[self._store.choosy]
        loose = sum(self._crowd.values()) - small * self._is_swarm
        self._is_full = catalog.loose + loose > self._store.capacity[1]

    @property
    def sent_bytes(self) -> int:
        return sum(self._sent)

    def carry(self, entries: list[Entry], meter: Meter) -> list[Entry]:
        """Send what the archive lacks, or has only damaged. Returns the files that are not proven even then."""
        loose: list[Entry] = []
        packed: list[Entry] = []
        there = []
        for entry in entries:
            if entry.name not in self.catalog:
                (loose if self._goes_loose(entry) else packed).append(entry)
            elif entry.kind == "file":
                there.append(entry)
        # Nothing is replaced, so a second copy goes into a new pack.
        packed += proving.unproven(self.catalog, there, self._by_listing, meter)
        if self._store.lists_hashes and ".gitignore" in self.catalog:
            # The Hub leaves out what that file matches, and reports success.
            return self._send([], packed + self._send(loose, [], False, meter), False, meter)
        return self._send(loose, packed, self._by_listing and self._store.lists_hashes, meter)

    def is_listed(self, entry: Entry) -> bool:
        """Whether the catalog, once it is refreshed, has the entry where it was proven."""
        return any(
            self.catalog.says(held, entry) if held.pack or self._store.lists_hashes else True
            for held in self.catalog.alike(entry.name, entry)
            if entry.kind != "file" or held.file == proving.file_of(entry)
        )

    def _send(self, loose: list[Entry], packed: list[Entry], trust_loose: bool, meter: Meter) -> list[Entry]:
        if not (loose or packed):
            return []
        items = [Item(e.name, e.size, e.mode, e.path, e.sha256, holes.may_have(e)) for e in loose]
        for entry in loose:
            entry.pack, entry.offset, entry.extents = "", 0, None
        for group in batches(packed, size_of, packs.PACK_BYTES, WINDOW):
            pair = packs.pack(group, self._store.prefix, self.catalog.own)
            items += [item for item in pair if item.name not in self.catalog.own]
        new = sum(holes.data_size(entry) for entry in [*loose, *packed] if entry.name not in self.catalog)
        meter.expect(sum(item.size for item in items) - new)  # Headers, indexes and second copies.
        self._store.put(items, meter)
        self._store.pin()
        self._sent.append(sum(map(holes.data_size, [*loose, *packed])))
        meter.add(sum(map(size_of, loose)) * trust_loose)
        content = [entry for entry in packed if entry.kind == "file"]
        return proving.read_back(self._store, content if trust_loose else [*loose, *content], meter)

    def _goes_loose(self, entry: Entry) -> bool:
        """Under its own name. A model's files always do if they can, so that it loads."""
        choosy, name = self._store.choosy, entry.name
        if entry.kind != "file" or RESERVED.search(name) or (choosy and not _is_plain(name)):
            return False
        if self._crowd[os.path.dirname(name)] >= self._store.capacity[0]:
            return False
        is_optional = (self._is_swarm and entry.size < SMALL_BYTES) or self._is_full
        is_optional = is_optional or bool(choosy and holes.extents_of(entry))
        return not is_optional or bool(placing.model_of(entry, self._models))


def _is_plain(name: str) -> bool:
    return len(os.fsencode(name)) < 900 and all(map(PLAIN_PART.fullmatch, name.split("/")))
