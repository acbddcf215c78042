"""Give each entry its name in the archive, and find those that the archive has already."""

from __future__ import annotations

import itertools
import os
from typing import Iterator

from podgate.agent.archive import cautions, hashing
from podgate.agent.archive.catalog import Catalog
from podgate.agent.archive.entries import Entry, ancestors, size_of, stored, undecided
from podgate.agent.files import within
from podgate.agent.findings import Finding, Refusal
from podgate.agent.grouping import grouped


def generations(prefix: str, pod: str, root: str) -> Iterator[str]:
    """The places that a root can get, in order. `+` is in no pod's name."""
    for number in itertools.count(1):
        yield os.path.join(prefix, pod + (f"+{number}" if number > 1 else "")) + root


def place(entries: list[Entry], root: str, catalog: Catalog, pod: str, fixed: str | None) -> str:
    """Name the entries below the first place that holds nothing but copies of them, and return that place.

    So a rerun fills in what is missing, and an earlier, different retirement is neither replaced nor mixed with.
    """
    for base in [fixed] if fixed else generations(catalog.store.prefix, pod, root):
        wanted = {base + entry["path"][len(root) :]: entry for entry in entries}
        clashes = _not_copies(wanted, base, catalog)
        if fixed:
            clashes = _in_the_way(clashes, wanted)
        if not clashes:
            for name, entry in wanted.items():
                entry["name"] = name
                if name in catalog.held:
                    entry["fate"] = "already"
            return base
    more = f" and {len(clashes) - 1} more" if clashes[1:] else ""
    message = f"The archive has something else at {clashes[0]}{more}"
    fix = "Nothing is replaced. Choose another path with --as."
    raise Refusal(Finding("upload.conflict", "error", message, fix))


def find_elsewhere(entries: list[Entry], catalog: Catalog) -> None:
    """Files whose content the archive has under another name, as after an upload, need not be sent."""
    filled = (name for name, held in catalog.held.items() if held["kind"] == "file" and held["size"])
    by_size = grouped(filled, catalog.size_of)
    hashing.hash_entries([entry for entry in undecided(entries) if entry["size"] in by_size])

    # A model counts only where it is whole in one folder, or no copy of it could be loaded.
    models = cautions.model_folders(entries)
    by_model = grouped((e for e in stored(entries) if e["kind"] == "file"), lambda e: model_of(e, models))
    for folder, members in by_model.items():
        if folder and undecided(members):
            _find_model(folder, members, by_size, catalog)

    others = [e for e in undecided(entries) if e["size"] in by_size and not model_of(e, models)]
    by_digest = catalog.by_digest([name for size in set(map(size_of, others)) for name in by_size[size]])
    in_git = any("blob" in held for held in catalog.held.values())
    for entry in others:
        blob = hashing.hash_entry(entry, as_git_blob=True) if in_git and entry["size"] < 1 << 26 else None
        alike = [*by_digest.get(entry.get("sha256", ""), ()), *by_digest.get(blob or "", ())]
        if found := next((name for name in alike if catalog.claims(name, entry)), None):
            entry["name"], entry["fate"] = found, "already"


def model_of(entry: Entry, models: set[str]) -> str | None:
    """The model folder that a file is in, or just below."""
    folder = entry["path"].rpartition("/")[0]
    return next((path for path in (folder, folder.rpartition("/")[0]) if path in models), None)


def _not_copies(wanted: dict[str, Entry], base: str, catalog: Catalog) -> list[str]:
    """What the archive has at or below `base`, or as a file above it, that is no copy of the entry of that name."""
    held = catalog.held
    there = [name for name in held if within(name, base)]
    there += [name for name in ancestors(base) if name in held and held[name]["kind"] != "dir"]
    alike = [wanted[name] for name in there if name in wanted and wanted[name]["size"] == held[name]["size"]]
    hashing.hash_entries([entry for entry in alike if entry["kind"] == "file"])
    same = hashing.in_parallel(lambda n: n in wanted and catalog.claims(n, wanted[n]), there, catalog.size_of)
    unlike = [name for name, matches in zip(there, same) if not matches]
    # A folder that was empty then may have been filled since.
    filled = {folder for name in wanted for folder in ancestors(name)} if unlike else set()
    return [name for name in unlike if not (held[name]["kind"] == "dir" and name in filled)]


def _in_the_way(names: list[str], wanted: dict[str, Entry]) -> list[str]:
    """A place that was asked for by name may hold other files too."""
    taken = {*wanted, *(folder for name in wanted for folder in ancestors(name))} if names else set()
    leaves = {name for name, entry in wanted.items() if entry["kind"] != "dir"}
    return [name for name in names if name in taken or not leaves.isdisjoint(ancestors(name))]


def _find_model(folder: str, members: list[Entry], by_size: dict[int, list[str]], catalog: Catalog) -> None:
    largest = max(members, key=size_of)
    ending = largest["path"][len(folder) :]
    alike = [f"/{name}" for name in by_size.get(largest["size"], ())]
    for base in [name[: -len(ending)] for name in alike if name.endswith(ending)]:
        names = [(base + member["path"][len(folder) :])[1:] for member in members]
        if all(name in catalog.held for name in names):
            hashing.hash_entries(members)
            if all(map(catalog.claims, names, members)):
                for name, member in zip(names, members):
                    member["name"], member["fate"] = name, "already"
                return
