"""Compare a folder on the pod with a place in an archive, by content."""

from __future__ import annotations

import itertools
import os
from typing import TypedDict

from podgate.agent.archive import discards, entries, hashing, placing, proving
from podgate.agent.archive.catalog import Catalog, open_catalog
from podgate.agent.archive.entries import Entry, total_size
from podgate.agent.archive.store import Spec
from podgate.agent.files import within
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site
from podgate.agent.work import Meter


class Compared(TypedDict):
    base: str
    revision: str | None
    held: int  # How many files the archive has there.
    same: int
    bytes: int
    missing: list[str]  # Only on the pod.
    different: list[str]
    extra: list[str]  # Only in the archive.
    links: list[str]  # Links to files outside, of which the archive has only the link.


def verify(
    site: Site, spec: Spec, path: str, base: str | None, ignore: list[str], by_listing: bool, anywhere: bool
) -> Compared:
    """With no `base`, the place is the latest that the path has under this pod's name.

    With `anywhere`, a file that is not in that place counts if the archive has it under another name, as in a retirement.
    """
    root = resolve(site, path)
    tree, catalog = entries.walk(root), open_catalog(spec)
    if not catalog.about["exists"]:
        raise AgentError(f"{spec.get('repo') or 'the archive'} does not exist, or is not open to this token")
    if base is None:
        places = itertools.islice(placing.generations(catalog.store.prefix, site["name"], root), 100)
        first = next(places)
        base = [first, *(place for place in places if next(catalog.below(place), None))][-1]
    else:
        base = os.path.join(catalog.store.prefix, base).strip("/")
    if tree[0].kind != "dir" and base not in catalog:
        base = os.path.join(base, os.path.basename(root))
    discards.named(tree, ignore)

    def relative(name: str) -> str:
        return name[len(base or "") :].lstrip("/") or os.path.basename(root)

    local = {}
    for entry in tree:
        if entry.kind != "other" and (entry.kind != "dir" or entry.fate == "keep"):
            entry.call((base + entry.path[len(root) :]).lstrip("/"))
            local[entry.name] = entry
    there = {held.name for held in catalog.below(base) if held.kind != "dir"}
    compared = {name: entry for name, entry in local.items() if entry.fate != "discard"}
    absent = {name: entry for name, entry in compared.items() if name not in there}
    placing.find_elsewhere(list(absent.values()) if anywhere else [], catalog)
    elsewhere = [entry for entry in absent.values() if entry.fate == "already"]
    shared = [_through_link(entry, catalog) for name, entry in compared.items() if name in there] + elsewhere
    links = [entry for entry in shared if entry.kind == "link" and os.path.isfile(entry.path)]
    outward = [entry for entry in links if not within(os.path.realpath(entry.path), root)]
    content = [entry for entry in shared if entry.kind == "file"]
    hashing.hash_entries(content)
    wrong = [entry for entry in content if not entry.sha256]
    wrong += [e for e in shared if e.kind != "file" and not catalog.claims(e.name, e)]
    meter = Meter("reading back", total_size(content))
    wrong += proving.unproven(catalog, [entry for entry in content if entry.sha256], by_listing, meter)
    return Compared(
        base=base,
        revision=catalog.store.revision,
        held=len(there) + len(elsewhere),
        same=len(shared) - len(wrong),
        bytes=total_size(shared) - total_size(wrong),
        missing=sorted(relative(name) for name, entry in absent.items() if entry.fate != "already"),
        different=sorted(relative(entry.name) for entry in wrong),
        links=sorted(relative(entry.name) for entry in outward),
        extra=sorted(relative(name) for name in there if name not in local),
    )


def resolve(site: Site, path: str) -> str:
    return os.path.realpath(os.path.join(site["workspace"], os.path.expanduser(path)))


def _through_link(entry: Entry, catalog: Catalog) -> Entry:
    """A snapshot in the Hugging Face cache is all links, so one that the archive has as a file is read through."""
    stands_for_a_file = entry.kind == "link" and catalog.copies(entry.name)[0].kind == "file"
    if not (stands_for_a_file and os.path.isfile(entry.path)):
        return entry
    target = os.path.realpath(entry.path)
    return entries.entry_of(target, os.lstat(target)).but(name=entry.name)
