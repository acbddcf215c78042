"""Bring back what a receipt lists. Nothing that is on the pod is replaced."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Iterable, Iterator, TypedDict

from podgate.agent import files
from podgate.agent.archive import entries, hashing, holes, nofollow, receipts
from podgate.agent.archive.backends import open_store
from podgate.agent.archive.catalog import Catalog
from podgate.agent.archive.entries import Entry, is_stored, size_of, total_size
from podgate.agent.archive.proving import file_of, point_at, span_of
from podgate.agent.archive.records import windows
from podgate.agent.archive.store import Missing, Reader, Spec, Store
from podgate.agent.grouping import grouped
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site
from podgate.agent.work import Meter

TAKEN = "something else is there"
ABSENT, WRONG = "the archive does not have it", "the archive's bytes are not those in the receipt"


class Restored(TypedDict):
    roots: list[str]
    files: int
    bytes: int
    failed: dict[str, str]


class WrongBytes(Exception):
    """What the archive gave is not what the receipt says."""


def fetch_receipts(spec: Spec, run: str, folder: str) -> dict[str, str]:
    """Copy a run's receipts from an archive into `folder`. Returns each pod's file."""
    store = open_store(spec)
    store.pin()
    found = {}
    for name in store.listing():
        made_by, pod = receipts.named(store.prefix, name) or ("", "")
        if made_by == run:
            found[pod] = os.path.join(folder, f"fetched-{pod}.json")
            files.write_atomically(found[pod], store.read(name), mode=0o600)
    return found


def restore(site: Site, specs: dict[str, Spec], folder: str, into: str | None) -> Restored:
    """The receipt is in `folder`. Paths in its workspace go to this pod's, or with `into`, below that."""
    receipt, workspace = receipts.on_pod(folder), os.path.realpath(site["workspace"])
    wanted = functools.partial(_relocated, receipt, workspace, into and os.path.realpath(into))
    folders, size = [], 0
    for entry in wanted():
        folders += [entry] * (entry.kind == "dir")
        size += entry.size
    # Only folders that are made here get their old mode and time. The list outlives an attempt that dies.
    journal = os.path.join(folder, "made.json")
    made = {entry.path for entry in folders if not os.path.lexists(entry.path)}
    made.update(files.read_json(journal) or ())
    files.write_json(journal, sorted(made))

    fetcher, paths = Fetcher(specs, Meter("restoring", size)), {entry.path for entry in folders}
    failed = fetcher.failed
    back = Restored(roots=[], files=0, bytes=0, failed=failed)
    for entry in folders:
        with _noting(entry, failed), nofollow.folder_at(entry.path, create=True) as descriptor:
            if entry.path in made:
                os.chmod(".", entry.mode | 0o700, dir_fd=descriptor)
    links: list[Entry] = []
    firsts: dict[tuple[str, str], str] = {}
    for window in windows(wanted()):
        back["roots"] += [entry.path for entry in window if os.path.dirname(entry.path) not in paths]
        links += [entry for entry in window if entry.kind == "link"]
        content = [entry for entry in window if entry.kind == "file"]
        first = {
            e: firsts.setdefault((e.inode, e.sha256), e.path) if e.links > 1 else e.path for e in content
        }
        fetcher.fetch([entry for entry in content if first[entry] == entry.path])
        for entry in (others := [entry for entry in content if first[entry] != entry.path]):
            above, name = os.path.split(entry.path)
            with contextlib.suppress(OSError), nofollow.folder_at(above) as parent:
                if first[entry] not in failed:
                    os.link(first[entry], name, dst_dir_fd=parent, follow_symlinks=False)
        fetcher.fetch(others)  # Those that could not be linked, and a check of those that were.
        back["files"] += sum(entry.path not in failed for entry in content)
        back["bytes"] += total_size(entry for entry in content if entry.path not in failed)
    for entry in links:
        with _noting(entry, failed):
            _link(entry)
            back["files"] += 1
    for entry in reversed(folders):
        if entry.path in made and entry.path not in failed:
            with _noting(entry, failed), nofollow.folder_at(os.path.dirname(entry.path)) as parent:
                descriptor = os.open(os.path.basename(entry.path), nofollow.READING, dir_fd=parent)
                _finish(entry, descriptor)
                os.close(descriptor)
    return back


def _relocated(receipt: receipts.Receipt, workspace: str, into: str | None) -> Iterator[Entry]:
    parents, roots, old = {}, {root["path"] for root in receipt.head["roots"]}, receipt.head["workspace"]
    for entry in filter(is_stored, receipt):
        path = entry.path
        root = next((above for above in (path, *entries.ancestors(path)) if above in roots), None)
        if root is None or not all(map(_is_plain, (root, path))):
            raise AgentError(f"the receipt lists {path}, which is not below one of its roots")
        if root not in parents:
            parent = os.path.dirname(root)
            if files.within(parent, old):
                parent = (into or workspace) + parent[len(old.rstrip("/")) :]
            elif into:
                parent = into + parent
            parents[root] = os.path.realpath(parent)
        entry.path = os.path.join(parents[root], path[len(os.path.dirname(root)) :].lstrip("/"))
        yield entry


def _is_plain(path: str) -> bool:
    return path.startswith("/") and not {"", ".", ".."} & set(path[1:].split("/"))


class Fetcher:
    """Brings files from their archives to their paths."""

    def __init__(self, specs: dict[str, Spec], meter: Meter, stores: dict[str, Store] | None = None) -> None:
        self.failed: dict[str, str] = {}
        self._specs, self._meter, self._stores = specs, meter, stores or {}
        self._catalogs: dict[str, Catalog] = {}

    def fetch(self, content: list[Entry]) -> None:
        present = [entry for entry in content if os.path.lexists(entry.path)]
        for entry, same in zip(present, hashing.in_parallel(has_its_bytes, present, size_of)):
            self._meter.add(entry.size)
            if not same:
                self.failed[entry.path] = TAKEN
        absent = [entry for entry in content if not os.path.lexists(entry.path)]
        for name in {entry.store for entry in absent} & self._specs.keys() - self._stores.keys():
            self._stores[name] = open_store(self._specs[name])
            self._stores[name].pin()
        for entry in (entry for entry in absent if entry.store not in self._stores):
            self.failed[entry.path] = f"the archive {entry.store} is not in podgate.yaml"
        self._unpack_all([entry for entry in absent if entry.store in self._stores])
        # A repair, or a later run, may have sent the file again.
        untried = {e: self._catalog(e.store).copies(e.name) for e in absent if self._is_lacking(e)}
        while untried := {e: copies for e, copies in untried.items() if copies and self._is_lacking(e)}:
            self._unpack_all([point_at(entry, copies.pop()) for entry, copies in untried.items()])

    def _is_lacking(self, entry: Entry) -> bool:
        return self.failed.get(entry.path) in (ABSENT, WRONG)

    def _catalog(self, name: str) -> Catalog:
        if name not in self._catalogs:
            self._stores[name].wanted_revision = None
            self._catalogs[name] = Catalog(self._stores[name])
        return self._catalogs[name]

    def _unpack_all(self, content: list[Entry]) -> None:
        by_file = grouped(content, lambda entry: (entry.store, file_of(entry)))
        hashing.in_parallel(self._unpack, list(by_file.values()), total_size, least=4)

    def _unpack(self, group: list[Entry]) -> None:
        """One pass over an archived file. Entries with the same content are copied from the first."""
        last = None
        with Reader(self._stores[group[0].store], file_of(group[0]), self._meter) as reader:
            for entry in sorted(group, key=lambda entry: entry.offset):
                with _noting(entry, self.failed), contextlib.ExitStack() as stack:
                    chunks: Iterable[bytes | memoryview]
                    if last and last.offset == entry.offset:
                        chunks = files.chunks_of(stack.enter_context(open(last.path, "rb")))
                    else:
                        chunks = reader.span(span_of(entry))
                    checked, finish = (
                        files.checked(chunks, entry.sha256, WrongBytes()),
                        functools.partial(_finish, entry),
                    )
                    if not nofollow.add_file(entry.path, checked, 0o600, finish, holes.may_have(entry)):
                        raise FileExistsError
                    self.failed.pop(entry.path, None)
                    last = entry


def has_its_bytes(entry: Entry) -> bool:
    found = entries.entry_of(entry.path, os.lstat(entry.path))
    is_alike = (found.kind, found.size) == ("file", entry.size)
    return is_alike and hashing.hash_entry(found) == entry.sha256


def _link(entry: Entry) -> None:
    name = os.path.basename(entry.path)
    with nofollow.folder_at(os.path.dirname(entry.path), create=True) as parent:
        if not (os.path.islink(entry.path) and os.readlink(name, dir_fd=parent) == entry.target):
            os.symlink(entry.target, name, dir_fd=parent)
            os.utime(name, ns=(entry.mtime, entry.mtime), dir_fd=parent, follow_symlinks=False)


def _finish(entry: Entry, descriptor: int) -> None:
    with contextlib.suppress(OSError):  # Only root can give a file away, and not on every volume.
        os.fchown(descriptor, *entry.owner)
    os.fchmod(descriptor, entry.mode)
    os.utime(descriptor, ns=(entry.mtime, entry.mtime))


@contextlib.contextmanager
def _noting(entry: Entry, failed: dict[str, str]) -> Iterator[None]:
    """One entry's failure stops no other."""
    try:
        yield
    except Missing:
        failed[entry.path] = ABSENT
    except WrongBytes:
        failed[entry.path] = WRONG
    except (FileExistsError, NotADirectoryError):
        failed[entry.path] = TAKEN
    except OSError as error:
        failed[entry.path] = str(error.strerror)
