"""Whether an archive has a file's bytes, found by reading them."""

from __future__ import annotations

import contextlib
from typing import Iterable, Sequence

from podgate.agent.archive import hashing
from podgate.agent.archive.catalog import Catalog, Held
from podgate.agent.archive.entries import Entry, total_size
from podgate.agent.archive.records import windows
from podgate.agent.archive.store import Missing, Span, Store
from podgate.agent.grouping import grouped
from podgate.agent.work import Meter


def file_of(entry: Entry) -> str:
    return entry.pack or entry.name


def span_of(entry: Entry) -> Span:
    return Span(entry.offset, entry.size, entry.extents) if entry.pack else Span()


def point_at(entry: Entry, held: Held) -> Entry:
    entry.pack, entry.offset, entry.extents = held.pack or "", held.span.offset, held.span.extents
    return entry


def read_back(store: Store, entries: Sequence[Entry], meter: Meter) -> list[Entry]:
    """Those whose bytes are not at the place that they point at."""

    def wrong(group: list[Entry]) -> list[Entry]:
        spans = {entry.offset: span_of(entry) for entry in sorted(group, key=lambda entry: entry.offset)}
        with contextlib.suppress(Missing):
            found = dict(zip(spans, store.digests(file_of(group[0]), list(spans.values()), meter)))
            return [entry for entry in group if found[entry.offset] != entry.sha256]
        return group

    by_file = list(grouped(entries, file_of).values())
    return [
        entry for some in hashing.in_parallel(wrong, by_file, total_size, store.readers) for entry in some
    ]


def unproven(catalog: Catalog, entries: Sequence[Entry], by_listing: bool, meter: Meter) -> list[Entry]:
    """The files that no copy at their `name` has the bytes of. Each of the others is pointed at one that has."""
    untried, failed = {entry: catalog.alike(entry.name, entry) for entry in entries}, []
    while untried:
        failed += [entry for entry, copies in untried.items() if not copies]
        trying = {point_at(entry, copies[0]): copies[0] for entry, copies in untried.items() if copies}
        # A pack's index is podgate's own claim, and the listing does not vouch for it.
        trusted = {entry for entry in trying if by_listing and catalog.store.lists_hashes and not entry.pack}
        meter.add(total_size(trusted))
        wrong = [entry for entry in trusted if not catalog.says(trying[entry], entry)]
        wrong += read_back(catalog.store, [entry for entry in trying if entry not in trusted], meter)
        catalog.damaged.update(map(file_of, wrong))
        untried = {entry: untried[entry][1:] for entry in wrong}
    return failed


def lost(catalog: Catalog, entries: Iterable[Entry], by_listing: bool, meter: Meter) -> list[Entry]:
    """Of files that were proven once. The originals may be gone, so only a listed SHA-256 can spare a read."""
    found = []
    for window in windows(entries):
        for entry in window:
            entry.inode = ""  # That of a deleted file may since have gone to its copy.
        trusting = by_listing and catalog.store.lists_hashes
        listed = {
            entry
            for entry in (window if trusting else ())
            if any(held.sha256 == entry.sha256 and not held.pack for held in catalog.copies(entry.name))
        }
        meter.add(total_size(listed))
        # A receipt finds a packed file also where the pack's index is damaged.
        packed = [entry for entry in window if entry.pack and entry not in listed]
        loose = [entry for entry in window if not entry.pack and entry not in listed]
        found += unproven(catalog, [*read_back(catalog.store, packed, meter), *loose], False, meter)
    return found


def is_listed(catalog: Catalog, entry: Entry) -> bool:
    """Whether the archive still lists a proven file, and with no other hash."""
    if entry.pack in catalog.own:
        return True
    return any(held.sha256 in (None, entry.sha256) for held in catalog.alike(entry.name, entry))
