"""What podgate has left in its two folders on a pod, and removing it. What no pattern here names is somebody's."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import json
import os
import re
import shutil
from typing import Iterator, Literal, TypedDict

from podgate.agent import disk, llama, locks, rebuildable, run_folder, seals, tooling
from podgate.agent.archive import entries, nofollow
from podgate.agent.archive.store import MARKER
from podgate.agent.findings import as_text
from podgate.agent.grouping import grouped
from podgate.agent.serve import describe
from podgate.agent.site import Site, own_path

Kind = Literal["checkpoint", "copy", "venv", "bundle", "tool", "cache", "data", "scratch"]
RUN = r"([a-z]+-[0-9a-f]{10})"
HALF_REMOVED = r"(\.podgate-[0-9a-f]{32}\.gone)"
# By folder. The group is a thing's name, and paths with the same name go together.
IN_WORKSPACE: list[tuple[str, str, Kind]] = [
    ("venvs", r"([0-9a-f]{12})(?:\..+)?", "venv"),
    ("bundles", r"([0-9a-f]{64})\.zip", "bundle"),
    ("data", r"([0-9a-f]{64})\.jsonl", "data"),
    ("runs", f"(?!train-){RUN}", "scratch"),
    ("rehearsals", RUN, "scratch"),
    ("evaluations", RUN, "scratch"),
    ("talks", RUN, "scratch"),
    ("", HALF_REMOVED, "cache"),
]
IN_CACHE: list[tuple[str, str, Kind]] = [
    ("", r"((?:agent|uploader)-[0-9a-f]{16}\.zip)(?:\.code)?", "tool"),
    ("", r"(uploader-\d+\.\d[\w.-]*)", "tool"),
    ("llama", r"((?:converter|llama\.cpp|ollama)-[0-9a-f]{12})(?:\..+)?", "tool"),
    ("", r"(uv-cache|pip-cache|xet)", "cache"),
    ("runs", RUN, "scratch"),
    ("", HALF_REMOVED, "cache"),
]


class Thing(TypedDict):
    kind: Kind
    name: str  # For a checkpoint or scratch, its run. For a copy, its folder in models, restored or exports.
    root: str  # Which of the two folders it is in.
    stamps: dict[str, str]  # By path. A stamp changes with anything below its path.
    bytes: int
    changed: float
    seal: seals.Seal | None
    foreign: str  # What it holds that is not podgate's to remove.


class Whole(TypedDict):
    files: dict[str, str]
    identity: str  # The same for one folder under every name, and from every pod.


def survey(site: Site, sharing: list[str], token: str) -> list[Thing]:
    """`sharing` are the pods whose workspace this one answers for. `token` lies in the controller's own folder."""
    own, cache = os.path.realpath(own_path(site)), os.path.realpath(tooling.cache())
    found = [(cache, *one) for one in _named(cache, IN_CACHE)]
    if sharing:
        # There, data and bundles are the originals.
        is_home = any(os.path.lexists(f"{own}/{name}") for name in (token, "ledger.db", "server"))
        patterns = [one for one in IN_WORKSPACE if not (is_home and one[2] in ("data", "bundle"))]
        found += [(own, *one) for one in (*_named(own, patterns), *_of_runs(site, own, sharing))]
    mounts = set(disk.mounts())
    return [_thing(*one, mounts) for one in found if all(as_text(path) == path for path in one[3])]


def whole(folder: str) -> Whole | None:
    """Every byte is read. A folder with a link in it may owe its bytes to what is about to go."""
    if not (seal := seals.whole(folder)):
        return None
    if any(os.path.islink(os.path.join(folder, name)) for name in seal["files"]):
        return None
    status = os.stat(os.path.join(folder, seals.NAME))
    return Whole(files=seal["files"], identity=f"{status.st_mtime_ns} {status.st_ctime_ns}")


def resolved(paths: list[str]) -> dict[str, str]:
    return {path: os.path.realpath(path) for path in paths}


def linked_from(folders: list[str]) -> list[str]:
    """Where the links in these folders lead."""
    mounts = set(disk.mounts())
    trees = (entries.walk(os.path.realpath(folder), mounts) for folder in folders if os.path.isdir(folder))
    return [os.path.realpath(entry.path) for tree in trees for entry in tree if entry.kind == "link"]


def remove(site: Site, root: str, stamps: dict[str, str], is_judged: bool) -> str:
    """Returns why it stays, if so. Each path is moved aside first, so that no half of one keeps its name.

    Of what the last survey did not see, and so `is_judged` not, only what an earlier try moved aside goes.
    """
    aside = {path: f".podgate-{_digest([path, stamp])}.gone" for path, stamp in stamps.items()}
    present, mounts = [path for path in sorted(stamps) if os.path.lexists(path)], set(disk.mounts())
    try:
        if (lock := _lock_of(site, root, min(stamps))) and locks.take(lock) is None:
            return "podgate is building there"
        if any(not is_judged or _stamp(entries.walk(path, mounts)) != stamps[path] for path in present):
            return "it has changed since the plan"
        with nofollow.folder_at(root) as target:
            for path in present:
                _erase(f"{root}/{aside[path]}", mounts)
                with nofollow.folder_at(os.path.dirname(path)) as source:
                    os.rename(os.path.basename(path), aside[path], src_dir_fd=source, dst_dir_fd=target)
        for name in aside.values():
            _erase(f"{root}/{name}", mounts)
    except OSError as error:
        return describe(error)
    with contextlib.suppress(OSError):
        for folder in entries.ancestors(min(stamps)):
            if folder.startswith(f"{root}/restored/"):
                os.rmdir(folder)
    return ""


def _lock_of(site: Site, root: str, path: str) -> str | None:
    """The one that its builder holds."""
    top, _, name = path[len(root) + 1 :].partition("/")
    if top == "venvs":
        return f"venv:{own_path(site, top, name[:12])}"
    if top == "llama":
        return f"llama:{llama.home()}"
    return f"uploader:{tooling.cache()}" if top.startswith(("uploader-", "uv-cache")) else None


def _erase(path: str, mounts: set[str]) -> None:
    if _is_folder(path):
        for entry in entries.walk(path, mounts):
            if entry.kind == "dir" and not entry.mode & 0o200:
                os.chmod(entry.path, 0o700)
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _named(root: str, patterns: list[tuple[str, str, Kind]]) -> Iterator[tuple[Kind, str, list[str]]]:
    for folder, pattern, kind in patterns:
        paths = _inside(os.path.join(root, folder).rstrip("/"))
        matches = [(m[1], path) for path in paths if (m := re.fullmatch(pattern, os.path.basename(path)))]
        for name, group in grouped(matches, lambda match: match[0]).items():
            yield kind, name, [path for _, path in group]


def _of_runs(site: Site, own: str, sharing: list[str]) -> Iterator[tuple[Kind, str, list[str]]]:
    for run in _inside(f"{own}/runs"):
        if not (name := os.path.basename(run)).startswith("train-"):
            continue
        for depth in ("", "/*", "/*/*"):
            for manifest in sorted(glob.glob(f"{glob.escape(run)}{depth}/{run_folder.MANIFEST}")):
                for _, path in seals.checkpoints_in(f"{os.path.dirname(manifest)}/{run_folder.CHECKPOINTS}"):
                    if _is_folder(path):
                        yield "checkpoint", name, [path]
        for pod in sharing:
            is_own = rebuildable.Own({**site, "name": pod}).has
            paths = [p for p in _inside(f"{run}/{pod}") if rebuildable.SCRATCH.fullmatch(os.path.basename(p))]
            if paths := list(filter(is_own, paths)):
                yield "scratch", name, paths
    for top in ("models", "restored", "exports"):
        for folder in _inside(f"{own}/{top}"):
            for path in _sealed_in(folder):
                yield "copy", os.path.basename(folder), [path]


def _sealed_in(folder: str) -> list[str]:
    if _is_folder(folder) and seals.read(folder):
        return [folder]
    return [path for inner in _inside(folder) for path in _sealed_in(inner)]


def _inside(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in sorted(os.listdir(folder))] if _is_folder(folder) else []


def _is_folder(path: str) -> bool:
    """And is reached through no link."""
    return os.path.isdir(path) and os.path.realpath(path) == path


def _thing(root: str, kind: Kind, name: str, paths: list[str], mounts: set[str]) -> Thing:
    trees = {path: entries.walk(path, mounts) for path in paths}
    every = [entry for tree in trees.values() for entry in tree]
    seal = seals.read(paths[0]) if kind in ("checkpoint", "copy") else None
    foreign = [entry.why for entry in every if entry.why in ("a mount", "unreadable")]
    foreign += ["an archive" for entry in every if os.path.basename(entry.path) == MARKER]
    if seal:
        names = {entry.path[len(paths[0]) + 1 :] for entry in every if entry.kind != "dir"}
        foreign += [f"{as_text(n)}, not in its seal" for n in sorted(names - {*seal["files"], seals.NAME})]
    # A restored file has its old time, so its folder's says when it came.
    came = [os.lstat(path).st_ctime for path in paths if os.path.lexists(path)]
    return Thing(
        kind=kind,
        name=name,
        root=root,
        stamps={path: _stamp(tree) for path, tree in trees.items()},
        bytes=sum({entry.inode: entry.size for entry in every}.values()),
        changed=max([*came, *(entry.mtime / 1e9 for entry in every)], default=0),
        seal=seal,
        foreign=foreign[0] if foreign else "",
    )


def _stamp(tree: list[entries.Entry]) -> str:
    return _digest([[e.path, e.kind, e.size, e.kind == "file" and e.mtime, e.target, e.why] for e in tree])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
