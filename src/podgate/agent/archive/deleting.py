"""Unlink what a stored receipt covers, one checked entry at a time."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import time
from typing import Iterator, TypedDict

from podgate.agent import disk, files, locks
from podgate.agent.archive import entries, hashing, nofollow, proving, receipts
from podgate.agent.archive.catalog import Catalog, open_catalog
from podgate.agent.archive.entries import Entry, size_of, total_size
from podgate.agent.archive.receipts import Receipt, receipt_file, receipt_name
from podgate.agent.archive.records import windows
from podgate.agent.archive.store import Missing, Spec
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site
from podgate.agent.work import Meter

FRESH_SECONDS = 3600


class Deleted(TypedDict):
    files: int
    bytes: int
    stayed: dict[str, str]  # Why, for each path that was planned to go or has appeared.


def delete(site: Site, specs: dict[str, Spec], folder: str, receipt_sha256: str) -> Deleted:
    """`receipt_sha256` is that of the receipt in the ledger. Safe to run again."""
    locks.take(f"archive:{site['name']}:{site['workspace']}", wait=True)  # Held until this job ends.
    receipt = receipts.on_pod(folder)
    if not files.holds(receipt_file(folder), receipt_sha256):
        raise AgentError("the receipt on the pod is not the one in the ledger")
    for name, spec in specs.items():
        _still_there(open_catalog(spec), name, receipt, receipt_sha256)
    kept, folders, hashed = {}, [], 0
    for entry in receipt:
        if entry.fate == "keep":
            kept[entry.path] = entry.why
        elif entry.kind == "dir":
            folders.append(entry)
        elif entry.sha256:
            hashed += entry.size
    for point in set(disk.mounts()) - kept.keys():
        if any(files.within(point, root["path"]) for root in receipt.head["roots"]):
            raise AgentError(f"{point} has been mounted since the plan")

    meter, deleted = Meter("checking and deleting", hashed), Deleted(files=0, bytes=0, stayed={})
    stayed = deleted["stayed"]
    with _writable(folders):
        for leaves in windows(entry for entry in receipt if entry.fate != "keep" and entry.kind != "dir"):
            for entry, reason in zip(
                leaves, hashing.in_parallel(lambda e: _unlink(e, meter), leaves, size_of)
            ):
                if reason:
                    stayed[entry.path] = reason
                else:
                    deleted["files"] += 1
                    deleted["bytes"] += entry.size
        known = {*kept, *stayed, *(entry.path for entry in folders)}
        for entry in reversed(folders):
            stayed.update(_remove_folder(entry.path, known))
    stayed.update({path: "changed since the plan" for path, why in kept.items() if why == "changed"})
    return deleted


def _still_there(catalog: Catalog, name: str, receipt: Receipt, sha256: str) -> None:
    """A retry may come days after the proof, and the archive is then read again."""
    head = receipt.head
    lost = next((entry for entry in receipt.files_in(name) if not proving.is_listed(catalog, entry)), None)
    if not lost and abs(time.time() - head["created"]) > FRESH_SECONDS:
        meter = Meter("reading back", total_size(receipt.files_in(name)))
        lost = next(iter(proving.lost(catalog, receipt.files_in(name), True, meter)), None)
    if lost:
        raise AgentError(f"the archive {name} no longer has {lost.name}")
    if name == head["to"]:
        with contextlib.suppress(Missing):
            if catalog.store.digests(receipt_name(catalog.store.prefix, head["run"], head["pod"]), None) == [
                sha256
            ]:
                return
        raise AgentError(f"the archive {name} no longer has the receipt")


def _unlink(entry: Entry, meter: Meter) -> str | None:
    """Why the entry stays, if it does."""
    parent, name = os.path.split(entry.path)
    try:
        with nofollow.folder_at(parent) as folder:
            if not _as_planned(entry, folder, name, meter):
                return "changed since the plan"
            os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    except OSError as error:
        return "changed since the plan" if error.errno in (errno.ELOOP, errno.ENOTDIR) else error.strerror
    return None


def _as_planned(entry: Entry, folder: int, name: str, meter: Meter) -> bool:
    """The bytes are hashed again, since times can be set, or missed by a volume or a memory map."""
    status = os.lstat(name, dir_fd=folder)
    if entry.kind == "link":
        return stat.S_ISLNK(status.st_mode) and os.readlink(name, dir_fd=folder) == entry.target
    if not entries.unchanged(entry, status):
        return False
    if not entry.sha256:
        return entry.fate == "discard"
    with nofollow.open_file(name, folder) as file:
        if hashing.hash_open(file.fileno(), meter) != entry.sha256:
            return False
        status = os.lstat(name, dir_fd=folder)
        return entries.unchanged(entry, status) and os.path.samestat(status, os.fstat(file.fileno()))


def _remove_folder(path: str, known: set[str]) -> dict[str, str]:
    try:
        with nofollow.folder_at(os.path.dirname(path)) as parent:
            os.rmdir(os.path.basename(path), dir_fd=parent)
    except FileNotFoundError:
        pass
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            return {path: str(error.strerror)}
        new = {f"{path}/{name}" for name in os.listdir(path)} - known
        return dict.fromkeys(sorted(new), "appeared since the plan")
    return {}


@contextlib.contextmanager
def _writable(folders: list[Entry]) -> Iterator[None]:
    """Only root can empty a read-only folder as it is. One that stays gets its mode back."""

    def set_modes(extra: int) -> None:
        for entry in folders:
            if not entry.mode & stat.S_IWUSR:
                with contextlib.suppress(OSError), nofollow.folder_at(entry.path) as folder:
                    os.chmod(".", entry.mode | extra, dir_fd=folder)

    set_modes(stat.S_IWUSR)
    try:
        yield
    finally:
        set_modes(0)
