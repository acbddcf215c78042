"""Copies of a workspace's records in an archive. Each is a list of files, which are stored once, by their hashes."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import json
import os
import re
import time
from typing import TypedDict, cast

from podgate.agent import credentials, files
from podgate.agent.archive import hashing
from podgate.agent.archive.backends import open_store
from podgate.agent.archive.store import BACKUPS, Item, Missing, Spec, Store
from podgate.agent.protocol import AgentError
from podgate.agent.work import Meter

FORMAT = 1
NAME = re.compile(
    rf"(?:^|/){BACKUPS}/(?P<lab>\w+)/(?:(?P<stamp>\d{{8}}T\d{{6}}Z)\.json|files/(?P<sha256>[0-9a-f]{{64}})(?:\+\d+)?)\Z"
)
# Beside these, the first of each month is kept.
LATEST_KEPT = 30


class Stored(TypedDict):
    sha256: str
    name: str  # Below the lab's folder.


class Backup(TypedDict):
    format: int
    created: float
    workspace: str
    files: dict[str, Stored]  # By their paths from the workspace.


class Saved(TypedDict):
    backup: str  # As LAB/STAMP.
    files: int
    sent_bytes: int
    withheld: list[str]


def save(spec: Spec, lab: str, workspace: str, paths: dict[str, str], unsearched: list[str]) -> Saved:
    """`paths` has each file's place on this machine. One that holds a credential is withheld."""
    store = open_store(spec)
    if store.about()["public"]:
        raise AgentError("the archive is PUBLIC, and a backup holds your data and the names of your pods")
    store.prepare()
    store.pin()
    folder, listing = os.path.join(store.prefix, BACKUPS, lab), store.listing()
    meter = Meter("backing up", sum(map(os.path.getsize, paths.values())))
    backup, withheld = Backup(format=FORMAT, created=time.time(), workspace=workspace, files={}), []
    new: dict[str, Item] = {}
    for known_as, path in paths.items():
        sha256 = files.sha256_of(path)
        copies = (f"{folder}/files/{sha256}" + f"+{number}" * bool(number) for number in range(100))
        # One that is damaged cannot be replaced, so it gets a neighbour.
        name = next(name for name in copies if name not in listing or _holds(store, name, sha256, meter))
        if name not in listing and known_as not in unsearched and _has_a_credential(path):
            withheld.append(known_as)
            continue
        backup["files"][known_as] = Stored(sha256=sha256, name=name[len(folder) + 1 :])
        if name not in listing:
            new[name] = Item(name, os.path.getsize(path), 0o600, path, sha256)
    _put(store, list(new.values()), meter)
    text = json.dumps(backup, indent=1).encode()
    while f"{folder}/{(stamp := _stamp())}.json" in listing:
        time.sleep(0.2)
    source, sha256 = functools.partial(io.BytesIO, text), hashlib.sha256(text).hexdigest()
    _put(store, [Item(f"{folder}/{stamp}.json", len(text), 0o600, source, sha256)], meter)
    _thin_out(store, lab)
    sent = sum(item.size for item in new.values())
    return Saved(backup=f"{lab}/{stamp}", files=len(backup["files"]), sent_bytes=sent, withheld=withheld)


def latest(spec: Spec) -> dict[str, str]:
    """For each lab, its newest backup and the folder that that was of."""
    store = open_store(spec)
    newest = {one.partition("/")[0]: one for one in _listed(store)}
    found = dict.fromkeys(newest.values(), "unreadable")
    for name in found:
        with contextlib.suppress(AgentError):
            found[name] = _read(store, name)["workspace"]
    return found


def load(spec: Spec, name: str, into: str) -> Backup:
    store = open_store(spec)
    store.pin()
    backup, folder = _read(store, name), os.path.join(store.prefix, BACKUPS, name.partition("/")[0])
    meter = Meter("recovering")

    def fetch(known_as: str) -> None:
        stored, path = backup["files"][known_as], os.path.normpath(os.path.join(into, known_as))
        if not files.within(path, into):
            raise AgentError(f"the backup {name} lists {known_as}, which is outside its workspace")
        try:
            chunks = meter.counting(store.read(f"{folder}/{stored['name']}"))
            files.write_atomically(path, files.checked(chunks, stored["sha256"], Missing()))
        except Missing:
            raise AgentError(f"the backup {name} has lost {known_as}. {_others(store, name)}") from None

    hashing.in_parallel(fetch, list(backup["files"]), lambda _: files.CHUNK, store.readers)
    return backup


def _stamp() -> str:
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())


def _listed(store: Store) -> list[str]:
    """As LAB/STAMP, in order."""
    store.pin()
    start = os.path.join(store.prefix, BACKUPS, "")
    found = (NAME.search(name) for name in store.listing() if name.startswith(start))
    return sorted(f"{one['lab']}/{one['stamp']}" for one in found if one and one["stamp"])


def _read(store: Store, name: str) -> Backup:
    try:
        backup = json.loads(b"".join(store.read(os.path.join(store.prefix, BACKUPS, f"{name}.json"))))
        if backup["format"] != FORMAT:
            raise AgentError(f"the backup {name} is of a newer format. Upgrade podgate")
        if Backup.__annotations__.keys() <= backup.keys():
            return cast(Backup, backup)
    except (Missing, ValueError, KeyError, TypeError):
        pass
    raise AgentError(f"the backup {name} is missing or damaged. {_others(store, name)}")


def _others(store: Store, name: str) -> str:
    others = [one for one in _listed(store) if one != name][-5:]
    return f"--backup takes another, such as {', '.join(reversed(others))}" if others else "There is no other"


def _thin_out(store: Store, lab: str) -> None:
    """Lists go before their files, so every list that is there is whole."""
    own = [one for one in _listed(store) if one.startswith(f"{lab}/")]
    kept = {*own[-LATEST_KEPT:], *{one[: len(lab) + 7]: one for one in reversed(own)}.values()}
    if going := [one for one in own if one not in kept]:
        with contextlib.suppress(
            AgentError
        ):  # With a list that cannot be read, nothing is known to be spare.
            named = {one: {file["name"] for file in _read(store, one)["files"].values()} for one in own}
            spare = set().union(*(named[one] for one in going)).difference(*(named[one] for one in kept))
            folder = os.path.join(store.prefix, BACKUPS)
            files_of = [
                name for name in (f"{folder}/{lab}/{name}" for name in sorted(spare)) if NAME.search(name)
            ]
            store.remove([f"{folder}/{one}.json" for one in going])
            store.remove(files_of)


def _put(store: Store, items: list[Item], meter: Meter) -> None:
    store.put(items, meter)
    store.pin()
    for item in items:
        if not _holds(store, item.name, item.sha256):
            raise AgentError(f"{item.name} could not be read back from the archive")


def _holds(store: Store, name: str, sha256: str, meter: Meter | None = None) -> bool:
    try:
        return store.digests(name, None, meter) == [sha256]
    except Missing:
        return False


def _has_a_credential(path: str) -> bool:
    with open(path, "rb") as file:
        pieces = iter(lambda: file.read(files.CHUNK) + file.readline(), b"")
        return any(any(credentials.find(piece.decode("latin-1"))) for piece in pieces)
