"""What exists only on this pod, before its disk is destroyed. Whatever is in doubt is listed."""

from __future__ import annotations

import contextlib
import glob
import gzip
import hashlib
import json
import os
import zlib
from typing import Callable, Iterable, Mapping, TypedDict

from podgate.agent import disk, files, rebuildable, unpushed
from podgate.agent.archive import discards, targets
from podgate.agent.archive.entries import ACCESS, Entry, ancestors, decide, entry_of
from podgate.agent.environment import job_environment
from podgate.agent.files import within
from podgate.agent.findings import as_text
from podgate.agent.protocol import AgentError
from podgate.agent.serve import describe
from podgate.agent.site import Site, own_path

# By an entry's `why`.
RULES = {
    "image": "unchanged files of the image",
    "own": "podgate's own files, which it makes again",
    "cache": "download caches",
    "bytecode": "bytecode",
    "git": "files that git has, on a remote or in a .git that is archived",
    "venv": "packages that an index can install again",
    "special": "sockets, pipes and devices, which hold nothing",
}
LISTED, MIXED = "listed", "mixed"
MOST_NOTES = 20  # Of one kind.


class Leftovers(TypedDict):
    paths: list[
        str
    ]  # The fewest that cover all that must be archived, and nothing else. No link leads to them.
    discarded: dict[str, list[str]]  # By glob. One that names nothing is absent.
    passed_over: dict[str, list[str]]  # By rule.
    notes: list[str]
    digest: str  # Of what is listed or discarded.


def note_image(site: Site) -> None:
    """Record what the workspace holds before anybody has used it."""
    record = own_path(site, rebuildable.IMAGE)
    os.makedirs(site["workspace"], exist_ok=True)
    if os.path.lexists(record):
        return
    # Once podgate has worked here, the image's files can no longer be told from the lab's.
    is_used = any(
        os.path.lexists(own_path(site, name)) for name in ("runs", "rehearsals", "evaluations", "venvs")
    )
    own = os.path.realpath(own_path(site))
    tree = [] if is_used else _walk(os.path.realpath(site["workspace"]), lambda path: "own" * (path == own))
    stamps = {entry.path: _stamp(entry) for entry in tree if entry.fate == "archive"}
    files.write_atomically(record, [gzip.compress(json.dumps({"format": 1, "stamps": stamps}).encode(), 1)])


def find(site: Site, discard: list[str], safe: list[str]) -> Leftovers:
    """In the workspace, and in the project if that lies elsewhere. `safe` are paths to leave out."""
    own, workspace = rebuildable.Own(site), os.path.realpath(site["workspace"])
    places = set(map(os.path.realpath, (workspace, own_path(site), site["project"] or workspace)))
    tops = {place for place in places if places.isdisjoint(ancestors(place))}
    left_out = {targets.real(os.path.normpath(path)) for path in safe}
    left_out.update(top for top in tops if not left_out.isdisjoint(ancestors(top)))
    tree: list[Entry] = []
    discarded: dict[str, list[str]] = {}
    for top in sorted(filter(os.path.lexists, tops)):
        part = _walk(top, lambda path: "safe" if path in left_out else "own" * own.has(path))
        for pattern, matches in _named(site, part, discard).items():
            discarded.setdefault(pattern, []).extend(matches)
        tree += part

    env, image = job_environment(site), _image(site)
    notes = [] if image is not None else ["There is no record of the image, so every file counts as new"]
    _pass_over((e for e in tree if e.kind == "other"), "special")
    _pass_over((e for e in tree if image and image.get(e.path) == _stamp(e)), "image")
    _pass_over(rebuildable.downloads(tree, env), "cache")
    notes += _checkouts(site, tree, env)
    readable = [entry for entry in tree if entry.fate != "keep"]
    discards.bytecode(readable)
    _pass_over((e for e in tree if e.kind == "dir" and e.path.endswith("/__pycache__")), "bytecode")
    notes += _venvs(readable)
    notes += _doubts(tree, tops)

    covers = _covers(tree, tops, own)
    holding = {os.path.dirname(entry.path) for entry in tree}
    leaves = (
        e for e in tree if e.path not in holding and not (e.kind == "dir" and own.may_get_scratch(e.path))
    )
    counted = [[e.path, _label(e), _stamp(e)] for e in leaves if _label(e) in (LISTED, "named")]
    return Leftovers(
        paths=covers.get(LISTED, []),
        discarded=discarded,
        passed_over={words: covers[rule] for rule, words in RULES.items() if rule in covers},
        notes=[as_text(note.replace(workspace + "/", "")) for note in notes],
        digest=hashlib.sha256(json.dumps(counted).encode()).hexdigest(),
    )


def _walk(top: str, left_out: Callable[[str], str]) -> list[Entry]:
    """Parents come before their contents. What cannot be looked into has the fate `keep`, which no rule changes."""
    mounts, found, waiting = set(disk.mounts()) - {top}, [], [top]
    while waiting:
        path = waiting.pop()
        try:
            entry = entry_of(path, os.lstat(path))
        except FileNotFoundError:
            continue
        except OSError as error:
            if path == top:
                raise
            entry = entry_of(path, os.stat_result((0,) * 10, dict.fromkeys(("st_mtime_ns", "st_blocks"), 0)))
            decide(entry, "keep", f"cannot be read ({error.strerror})")
            found.append(entry)
            continue
        found.append(entry)
        if why := left_out(path):
            decide(entry, "discard", why)
        elif path in mounts:
            decide(entry, "keep", "is a mount, and is not looked into")
        elif entry.kind in ACCESS and not os.access(path, ACCESS[entry.kind]):
            decide(entry, "keep", "cannot be read")
        elif entry.kind == "dir":
            try:
                waiting += (os.path.join(path, name) for name in sorted(os.listdir(path), reverse=True))
            except FileNotFoundError:
                found.pop()
            except OSError as error:
                decide(entry, "keep", f"cannot be read ({error.strerror})")
    return found


def _named(site: Site, tree: list[Entry], patterns: list[str]) -> dict[str, list[str]]:
    """The workspace's own name is none of the names, or `--discard data` would take all of /data."""
    top, spelt = tree[0].path, site["workspace"].rstrip("/")
    theirs = [entry for entry in tree[1:] if entry.fate != "discard"]
    unread = {entry.path: entry.why for entry in theirs if entry.fate == "keep"}
    for entry in theirs:
        entry.fate = "archive"
    nameless = tree[0].but(path=top + "/")
    found = {}
    for pattern in patterns:
        meant = (
            glob.escape(os.path.realpath(spelt)) + pattern[len(spelt) :]
            if within(pattern, spelt)
            else pattern
        )
        meant = "*" if meant.rstrip("/") == glob.escape(top) else meant
        if matches := discards.named([nameless, *theirs], [meant]).get(meant):
            found[pattern] = [path for path in matches if path != nameless.path]
    for entry in theirs:
        if entry.fate == "archive" and entry.path in unread:
            decide(entry, "keep", unread[entry.path])
    return found


def _image(site: Site) -> dict[str, list[object]] | None:
    with contextlib.suppress(OSError, EOFError, ValueError, KeyError, zlib.error):
        packed = b"".join(files.read(own_path(site, rebuildable.IMAGE)))
        return dict(json.loads(gzip.decompress(packed))["stamps"])
    return None


def _stamp(entry: Entry) -> list[object]:
    """A folder's time only repeats what its entries say."""
    times = [] if entry.kind == "dir" else [entry.mtime, entry.ctime]
    return [entry.kind, entry.mode, entry.size, entry.target or None, *times]


def _pass_over(entries: Iterable[Entry], rule: str) -> None:
    for entry in entries:
        if entry.fate == "archive":
            decide(entry, "discard", rule)


def _checkouts(site: Site, tree: list[Entry], env: Mapping[str, str]) -> list[str]:
    by_path, places = {e.path: e for e in tree}, {e.path: n for n, e in enumerate(tree)}

    def below(folder: str) -> list[Entry]:
        start = end = places.get(folder, len(tree))
        while end < len(tree) and within(tree[end].path, folder):
            end += 1
        return tree[start:end]

    notes, works = [], []
    for marker in [path for path in by_path if path.endswith("/.git")]:
        folder = os.path.dirname(marker)
        is_open = any(entry.fate == "archive" for entry in below(marker))
        if not is_open and (
            by_path[marker].why == "image" or all(e.fate != "archive" for e in below(folder))
        ):
            continue
        try:
            work = unpushed.of(site, folder, env, by_path)
        except (AgentError, OSError) as error:
            notes.append(
                f"git cannot say what is only in {folder}, so all of it is listed: {describe(error)}"
            )
            work = unpushed.Work(marker, [], 0, ["unknown"])
        else:
            if told := [*work.only_here, *unpushed.counted(work.changed, "changed file")]:
                notes.append(f"{folder} has {' and '.join(filter(None, [', '.join(told[:-1]), told[-1]]))}")
            _pass_over([by_path[marker]] * (by_path[marker].kind == "file" and not work.only_here), "git")
        works.append(work)

    # Worktrees share a store, and a submodule's lies in its parent's.
    needed = {work.store for work in works if work.only_here}
    for entry in (entry for store in needed for entry in below(store)):
        if entry.fate == "discard" and entry.why == "image":  # A part of a repository is of no use.
            entry.fate = "archive"
    for work in works:
        store = below(work.store)
        borrows = os.path.exists(os.path.join(work.store, "objects/info/alternates"))
        is_whole = store and all(e.fate == "archive" or e.why in ("special", "safe") for e in store)
        is_safe = any(by_path[path].why == "safe" for path in ancestors(work.store) if path in by_path)
        is_archived = (is_whole or is_safe) and not borrows
        _pass_over(work.committed if is_archived or not work.only_here else [], "git")
        if needed.isdisjoint([work.store, *ancestors(work.store)]):
            # The refs say nothing of these.
            apart = [f"{work.store}/{name}" for name in ("modules", "lfs/objects", "annex")]
            _pass_over((e for e in store if not any(within(e.path, one) for one in apart)), "git")
    return notes


def _venvs(tree: list[Entry]) -> list[str]:
    try:
        discards.venvs(tree)
    except OSError as error:
        return [f"A venv cannot be read, so its packages are listed: {describe(error)}"]
    return []


def _doubts(tree: list[Entry], tops: set[str]) -> list[str]:
    unread = [f"{entry.path} {entry.why}" for entry in tree if entry.fate == "keep"]
    links = (entry.path for entry in tree if entry.kind == "link" and entry.fate == "archive")
    outward = [
        f"{link} leads to {target}, which is outside the workspace and is not archived"
        for link, target in ((link, os.path.realpath(link)) for link in links)
        if os.path.exists(target) and not any(within(target, top) for top in tops)
    ]
    notes = []
    for kind in (unread, outward):
        notes += kind[:MOST_NOTES] + [f"and {len(kind) - MOST_NOTES:,} more like it"] * (
            len(kind) > MOST_NOTES
        )
    return notes


def _label(entry: Entry) -> str:
    return entry.why if entry.fate == "discard" else LISTED


def _covers(tree: list[Entry], tops: set[str], own: rebuildable.Own) -> dict[str, list[str]]:
    """For each label, the fewest paths. A folder has the label that all its contents share, or if empty its own."""
    inside: dict[str, set[str]] = {}
    labels = {}
    for entry in reversed(tree):
        path = entry.path
        held = inside.get(path, {_label(entry)})
        if len(held) == 2 and "bytecode" in held and held <= RULES.keys():
            held = held - {"bytecode"}
        is_split = entry.kind == "dir" and entry.fate != "keep" and own.may_get_scratch(path)
        labels[path] = (
            MIXED if len(held) > 1 or path in tops or (is_split and held == {LISTED}) else min(held)
        )
        inside.setdefault(os.path.dirname(path), set()).add(labels[path])
    covers: dict[str, list[str]] = {}
    for path in sorted(labels):
        if labels.get(os.path.dirname(path), MIXED) == MIXED:
            covers.setdefault(labels[path], []).append(path)
    return covers
