"""Take a pod's inventory and give every entry its fate."""

from __future__ import annotations

import os
from collections import Counter
from typing import Iterable, Iterator, TypedDict

from podgate.agent import disk
from podgate.agent.archive import cautions, discards, entries, holes, placing, records, targets
from podgate.agent.archive.catalog import Catalog, open_catalog
from podgate.agent.archive.entries import Entry, decide, stored, undecided
from podgate.agent.archive.folder import is_marker, machine
from podgate.agent.archive.store import MARKER, About, Spec
from podgate.agent.files import within, write_atomically
from podgate.agent.findings import Finding, Refusal, examples
from podgate.agent.site import Site
from podgate.agent.work import Meter

OUTSIDE = "podgate-outside"  # Below a base, for what is not in the workspace.


class _Layout(TypedDict, total=False):
    # Each root goes to `base`/its path from the workspace, as several roots always do.
    # A pattern is then first read as a path after glob.escape, and a root that is a link stays one.
    below_base: bool


class Wish(_Layout):
    retire: bool  # Or else an upload, which takes its paths as they are and deletes nothing.
    patterns: list[str]
    discard: list[str]
    to: str
    secrets_to: str | None
    base: str | None  # An upload's own choice of place.
    protected: dict[str, str]
    others: list[str]  # Folders that another pod plans for.


class Root(TypedDict):
    path: str
    base: str
    fates: dict[str, list[int]]  # Files and bytes.


class Planned(TypedDict):
    workspace: str
    roots: list[Root]
    packages: dict[str, list[str]]


class Inventory(records.Record[Planned]):
    called = "inventory"


class Space(TypedDict):
    """Why the files that go do not free their own size."""

    holes: int  # Or what a volume has saved by compressing.
    linked: int  # Counted under another name, or held by one that stays.
    blocks: int  # A file takes whole ones.


class Summary(TypedDict):
    digest: str
    roots: list[Root]
    discarded: dict[str, int]
    freed: int
    space: Space
    sends: dict[str, int]
    archives: dict[str, About]
    same_volume: list[str]
    matched: list[str]  # The patterns that name something here.
    named: dict[str, list[str]]  # For each --discard, the first of what it names.
    changed: list[str]
    kept: list[str]  # The first of the files and folders that no archive gets, each with the reason.
    findings: list[dict[str, str]]


def plan(site: Site, wish: Wish, specs: dict[str, Spec], folder: str, earlier: str | None) -> Summary:
    """The inventory stays on the pod, in `folder` under its digest. `earlier` is that of a plan to compare with."""
    Meter("taking the inventory")
    before = load_inventory(folder, earlier) if earlier else ()
    retire, escaped = wish["retire"], wish.get("below_base", False)
    matches = targets.expand(site, wish["patterns"], escaped)
    paths = [path for path in matches if not any(within(path, other) for other in wish["others"])]
    findings = [f for path in paths if retire for f in targets.refusals(site, path, wish["protected"])]
    below_base = wish["base"] if escaped or len(paths) > 1 else None
    resolve, mounts = targets.real if retire or below_base else os.path.realpath, set(disk.mounts())
    trees = [] if findings else [entries.walk(resolve(path), mounts) for path in paths]
    workspace = os.path.realpath(site["workspace"])
    everything = [entry for tree in trees for entry in tree]
    for entry in everything:
        if entry.path.endswith(MARKER) and is_marker(entry.path):
            message = f"{os.path.dirname(entry.path)} has a {MARKER} file, so it is an archive"
            findings.append(Finding("retire.refused", "error", message, "Name only what is beside it."))
    _reuse_hashes(before, everything)

    catalogs = {name: open_catalog(spec) for name, spec in specs.items()} if trees and not findings else {}
    roots: list[Root] = []
    packages: dict[str, list[str]] = {}
    named: dict[str, list[str]] = {}
    together: list[Entry] = []
    try:
        for tree in trees if catalogs else ():
            if retire:
                for glob, matches in discards.named(tree, wish["discard"]).items():
                    named.setdefault(glob, []).extend(matches)
                discards.bytecode(tree)
                packages.update(discards.venvs(tree))
            placed = _settle(tree, wish, catalogs)
            if below_base:
                together += placed
            else:
                base = _place(placed, tree[0].path, wish["base"], site, catalogs)[wish["to"]]
                roots.append(Root(path=tree[0].path, base=base, fates={}))
        if below_base and catalogs:
            # All at once, since each placing goes through all that the archive holds.
            inside = [entry for entry in together if within(entry.path, workspace)]
            outside = [entry for entry in together if not within(entry.path, workspace)]
            here = _place(inside, workspace.rstrip("/"), below_base, site, catalogs)[wish["to"]]
            there = _place(outside, "", f"{below_base}/{OUTSIDE}", site, catalogs)[wish["to"]]
            for path in (tree[0].path for tree in trees):
                base = here + path[len(workspace.rstrip("/")) :] if within(path, workspace) else there + path
                roots.append(Root(path=path, base=base, fates={}))
    except Refusal as refusal:
        findings.append(refusal.finding)
    bound_for = {name: [entry for entry in everything if entry.store == name] for name in catalogs}
    for name, catalog in catalogs.items() if retire else ():
        placing.find_elsewhere(bound_for[name], catalog)
    for root, tree in zip(roots, trees):
        root["fates"] = _fates(tree)

    tracked = list(targets.tracked_files(site, [root["path"] for root in roots])) if retire else []
    digest = entries.digest(everything)
    save_inventory(folder, digest, Planned(workspace=workspace, roots=roots, packages=packages), everything)
    freed, space = _freed(everything)
    volume = machine(), os.lstat(everything[0].path).st_dev if everything else None
    archives = {name: catalog.about for name, catalog in catalogs.items()}
    return Summary(
        digest=digest,
        roots=roots,
        discarded=Counter(e.why for e in everything if e.fate == "discard" and e.kind != "dir"),
        freed=freed,
        space=space,
        sends={name: sum(map(holes.data_size, undecided(bound_for[name]))) for name in catalogs},
        archives=archives,
        same_volume=[name for name, one in archives.items() if (one["machine"], one["device"]) == volume],
        matched=[pattern for pattern in wish["patterns"] if targets.expand(site, [pattern], escaped)],
        named={glob: examples("", matches, 3).split("\n")[1:] for glob, matches in named.items()},
        changed=_changes(before, everything)[:1000] if earlier and earlier != digest else [],
        kept=[f"{e.path} ({e.why})" for e in everything if e.fate == "keep"][:1000],
        findings=[finding.as_json() for finding in findings or [*_warnings(everything, wish), *tracked]],
    )


def save_inventory(folder: str, digest: str, planned: Planned, everything: list[Entry]) -> None:
    text = records.dump(planned, everything)
    write_atomically(_inventory_file(folder, digest), records.compress(text), mode=0o600)


def load_inventory(folder: str, digest: str) -> Inventory:
    return Inventory.at(_inventory_file(folder, digest))


def _reuse_hashes(before: Iterable[Entry], everything: list[Entry]) -> None:
    by_path: dict[str, Entry] = {}
    for old in (old for old in before if old.sha256 and old.ctime):
        by_path = by_path or {entry.path: entry for entry in everything}
        entry = by_path.get(old.path)
        if entry and (old.size, old.mtime, old.ctime) == (entry.size, entry.mtime, entry.ctime):
            entry.sha256 = old.sha256


def _inventory_file(folder: str, digest: str) -> str:
    return os.path.join(folder, f"inventory-{digest[:16]}.json.gz")


def _settle(tree: list[Entry], wish: Wish, catalogs: dict[str, Catalog]) -> list[Entry]:
    """Set the secrets apart, and let each folder follow its contents. Returns what needs a name in an archive."""
    secrets_to = wish["secrets_to"] or wish["to"]
    for entry in undecided(tree):
        if cautions.is_secret(entry, read=not catalogs[wish["to"]].store.takes_secrets):
            decide(entry, "archive" if catalogs[secrets_to].store.takes_secrets else "keep", "secret")
    holding = _follow_contents(tree)
    for entry in stored(tree):
        entry.store = secrets_to if entry.why == "secret" else wish["to"]
    # A folder with archived contents is implied by their names.
    return [entry for entry in stored(tree) if entry.path not in holding]


def _place(
    placed: list[Entry], root: str, base: str | None, site: Site, catalogs: dict[str, Catalog]
) -> dict[str, str]:
    """Returns the root's place in each archive."""
    bases = {}
    for name, catalog in catalogs.items():
        fixed = base and os.path.join(catalog.store.prefix, base)
        mine = [entry for entry in placed if entry.store == name]
        bases[name] = placing.place(mine, root, catalog, site["name"], fixed)
    return bases


def _follow_contents(tree: list[Entry]) -> set[str]:
    """Discard a folder with its contents, if all are discarded. Returns the folders that hold anything else."""
    holding: set[str] = set()
    emptied: set[str] = set()
    for entry in reversed(tree):
        path = entry.path
        if path in holding:
            entry.fate = "archive"  # For its mode and time. It is removed only once it is empty.
        elif path in emptied and entry is not tree[0]:
            decide(entry, "discard", "emptied")
        (emptied if entry.fate == "discard" else holding).add(path.rpartition("/")[0])
    return holding - {tree[0].path.rpartition("/")[0]}


def _fates(tree: list[Entry]) -> dict[str, list[int]]:
    totals: dict[str, list[int]] = {fate: [0, 0] for fate in entries.FATES}
    for entry in tree:
        if entry.kind != "dir":
            totals[entry.fate][0] += 1
            totals[entry.fate][1] += entry.size
    return totals


def _freed(everything: list[Entry]) -> tuple[int, Space]:
    """A file frees its blocks only when its last link goes."""
    freed, space = 0, Space(holes=0, linked=0, blocks=0)
    seen: Counter[str] = Counter()
    for entry in (entry for entry in everything if entry.fate != "keep" and entry.kind == "file"):
        seen.update([entry.inode] * (entry.links > 1))
        if entry.links > 1 and seen[entry.inode] != entry.links:
            space["linked"] += entry.size
        else:
            freed += (taken := 512 * entry.blocks)
            space["holes" if taken < entry.size else "blocks"] += abs(taken - entry.size)
    return freed, space


def _changes(before: Iterable[Entry], after: Iterable[Entry]) -> list[str]:
    new, changed = {entry.path: entry for entry in after}, []
    for old in before:
        entry = new.pop(old.path, None)
        if not entry or entries.approved_part(entry) != entries.approved_part(old):
            changed.append(old.path)
    return sorted([*changed, *new])


def _warnings(everything: list[Entry], wish: Wish) -> Iterator[Finding]:
    secrets = [entry for entry in everything if entry.why == "secret"]
    if kept := [entry.path for entry in secrets if entry.fate == "keep"]:
        message = examples(
            "These look like secrets. They stay on the pod, since the archive takes none", kept
        )
        or_drop = " To drop them, use --discard." * wish["retire"]
        fix = f"To move them, name an archive that does, such as a folder, with --secrets-to.{or_drop}"
        yield Finding("archive.secrets", "warning", message, fix)
    if moved := [entry.path for entry in secrets if entry.fate != "keep"]:
        heading = f"These look like secrets, and go to the archive {wish['secrets_to'] or wish['to']}"
        yield Finding("archive.secrets", "warning", examples(heading, moved), "Check who can read it.")
    others = [f"{e.path} ({e.why})" for e in everything if e.fate == "keep" and e.why != "secret"]
    if others:
        message = examples("These cannot be archived, and stay with their folders", others)
        fix = "Make a file readable, and run this again. Remove the others on the pod yourself."
        yield Finding("archive.kept", "warning", message, fix)
    if broken := list(cautions.broken_models(everything)):
        message = examples("A model is incomplete, and is archived as it is", broken)
        fix = "If a whole copy exists, put that in its place, and run this again."
        yield Finding("model.broken", "warning", message, fix)
    if outward := list(cautions.outward_links(everything)):
        heading = "These links point outside. The link is archived, and what it points to is not"
        fix = "To archive that too, name it as well, or work on a copy made by `cp -rL`."
        yield Finding("archive.links", "warning", examples(heading, outward), fix)
    for name, size in cautions.caches(everything).items() if wish["retire"] else ():
        message = f"{size / 1e6:,.1f} MB to be archived are in folders named {name}, which is usually a cache"
        yield Finding("archive.cache", "warning", message, f"If it is one, add --discard {name}")
