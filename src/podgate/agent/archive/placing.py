"""Give each entry its name in the archive, and find those that the archive has already."""

from __future__ import annotations

import itertools
import os
from typing import Iterator

from podgate.agent.archive import cautions, hashing
from podgate.agent.archive.catalog import Catalog, Held
from podgate.agent.archive.entries import Entry, ancestors, size_of, stored, total_size, undecided
from podgate.agent.archive.records import WINDOW
from podgate.agent.files import CHUNK
from podgate.agent.findings import Finding, Refusal
from podgate.agent.grouping import batches, grouped
from podgate.agent.work import Meter


def generations(prefix: str, pod: str, root: str) -> Iterator[str]:
    """The places that a root can get, in order. `+` is in no pod's name."""
    for number in itertools.count(1):
        yield os.path.join(prefix, pod + (f"+{number}" if number > 1 else "")) + root


def place(entries: list[Entry], root: str, catalog: Catalog, pod: str, fixed: str | None) -> str:
    """Name the entries below the first place that holds nothing but copies of them, and return that place.

    So a rerun fills in what is missing, and an earlier, different retirement is neither replaced nor mixed with.
    """
    for base in [fixed] if fixed else generations(catalog.store.prefix, pod, root):
        below = base, len(root)
        for entry in entries:
            entry.call(below)
        clashes = _not_copies(entries, root, base, catalog, bool(fixed))
        if clashes and fixed:
            clashes = _in_the_way(clashes, entries)
        if not clashes:
            for entry in entries if next(catalog.below(base), None) else ():
                if entry.name in catalog:
                    entry.fate = "already"
            return base
    more = f" and {len(clashes) - 1} more" if clashes[1:] else ""
    message = f"The archive has something else at {clashes[0]}{more}"
    fix = "Nothing is replaced. Choose another path with --as."
    raise Refusal(Finding("upload.conflict", "error", message, fix))


def find_elsewhere(entries: list[Entry], catalog: Catalog) -> None:
    """Files whose content the archive has under another name, as after an upload, need not be sent."""
    sizes = catalog.sizes()
    hashing.hash_entries([entry for entry in undecided(entries) if entry.size in sizes])

    # A model counts only where it is whole in one folder, or no copy of it could be loaded.
    models = cautions.model_folders(entries)
    by_model = grouped((e for e in stored(entries) if e.kind == "file"), lambda e: model_of(e, models))
    for folder, members in by_model.items():
        if folder and undecided(members):
            _find_model(folder, members, catalog)

    others = [entry for entry in undecided(by_model.get(None, [])) if entry.size in sizes]
    in_git = bool(others) and catalog.index_digests(set(map(size_of, others)))
    for entry in others:
        blob = hashing.hash_entry(entry, as_git_blob=True) if in_git and entry.size < 1 << 26 else None
        alike = (
            name for digest in filter(None, [entry.sha256, blob]) for name in catalog.with_digest(digest)
        )
        if found := next((name for name in alike if catalog.claims(name, entry)), None):
            entry.call(found)
            entry.fate = "already"


def model_of(entry: Entry, models: set[str]) -> str | None:
    """The model folder that a file is in, or just below."""
    folder = entry.path.rpartition("/")[0]
    return next((path for path in (folder, folder.rpartition("/")[0]) if path in models), None)


def _not_copies(entries: list[Entry], root: str, base: str, catalog: Catalog, is_fixed: bool) -> list[str]:
    """What the archive has at or below `base`, or as a file above it, that is no copy of the entry of that name."""
    unlike = [held for name in ancestors(base) for held in catalog.copies(name)[:1] if held.kind != "dir"]
    if not next(catalog.below(base), None):
        return [held.name for held in unlike]
    by_path = {entry.path: entry for entry in entries}

    def is_copy(held: Held) -> bool:
        entry = by_path.get(root + held.name[len(base) :])
        if entry and entry.kind == "file" and catalog.alike(held.name, entry):
            # A small file is hashed again in no time, and the hashes of very many would fill the memory.
            entry = entry.but() if entry.size < CHUNK else entry
            entry.sha256 = entry.sha256 or hashing.hash_entry(entry, meter) or ""
        return bool(entry and catalog.claims(held.name, entry))

    meter = Meter("comparing with the archive", total_size(by_path.values()))
    for some in batches(catalog.below(base), lambda _: 0, 0, WINDOW):
        same = hashing.in_parallel(is_copy, some, lambda held: held.size, catalog.store.readers)
        unlike += [held for held, matches in zip(some, same) if not matches]
        if not is_fixed and any(held.kind != "dir" for held in unlike):  # The next place is tried.
            break
    # A folder that was empty then may have been filled since.
    filled = _folders(entries) if unlike else set()
    return [held.name for held in unlike if not (held.kind == "dir" and held.name in filled)]


def _in_the_way(names: list[str], entries: list[Entry]) -> list[str]:
    """A place that was asked for by name may hold other files too."""
    taken = {*(entry.name for entry in entries), *_folders(entries)}
    leaves = {entry.name for entry in entries if entry.kind != "dir"}
    return [name for name in names if name in taken or not leaves.isdisjoint(ancestors(name))]


def _folders(entries: list[Entry]) -> set[str]:
    parents = {os.path.dirname(entry.name) for entry in entries}
    return parents.union(*map(ancestors, parents))


def _find_model(folder: str, members: list[Entry], catalog: Catalog) -> None:
    largest = max(members, key=size_of)
    ending = largest.path[len(folder) :]
    alike = [f"/{name}" for name in catalog.of_size(largest.size) if largest.size]
    for base in [name[: -len(ending)] for name in alike if name.endswith(ending)]:
        names = [(base + member.path[len(folder) :])[1:] for member in members]
        if all(name in catalog for name in names):
            hashing.hash_entries(members)
            if all(map(catalog.claims, names, members)):
                for name, member in zip(names, members):
                    member.call(name)
                    member.fate = "already"
                return
