"""Bring back what a receipt lists. Nothing that is on the pod is replaced."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Iterable, Iterator, TypedDict

from podgate.agent import files
from podgate.agent.archive import entries, hashing, nofollow, receipts
from podgate.agent.archive.backends import open_store
from podgate.agent.archive.catalog import span_of
from podgate.agent.archive.entries import Entry, size_of, stored, total_size
from podgate.agent.archive.store import Missing, Spec, Store, Stream
from podgate.agent.grouping import grouped
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site
from podgate.agent.work import Meter

TAKEN = "something else is there"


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
        pod = os.path.splitext(os.path.basename(name))[0]
        if name == receipts.receipt_name(store.prefix, run, pod):
            found[pod] = os.path.join(folder, f"fetched-{pod}.json")
            files.write_atomically(found[pod], store.read(name), mode=0o600)
    return found


def restore(site: Site, specs: dict[str, Spec], folder: str, into: str | None) -> Restored:
    """The receipt is in `folder`. Paths in its workspace go to this pod's, or with `into`, below that."""
    receipt = receipts.on_pod(folder)
    wanted = _relocated(receipt, os.path.realpath(site["workspace"]), into and os.path.realpath(into))
    folders = [entry for entry in wanted if entry["kind"] == "dir"]
    # Only folders that are made here get their old mode and time. The list outlives an attempt that dies.
    journal = os.path.join(folder, "made.json")
    made = {entry["path"] for entry in folders if not os.path.lexists(entry["path"])}
    made.update(files.read_json(journal) or ())
    files.write_json(journal, sorted(made))

    failed: dict[str, str] = {}
    for entry in folders:
        with _noting(entry, failed), nofollow.folder_at(entry["path"], create=True) as descriptor:
            if entry["path"] in made:
                os.chmod(".", entry["mode"] | 0o700, dir_fd=descriptor)
    content = (entry for entry in wanted if entry["kind"] == "file")
    linked = grouped(content, lambda entry: (entry["inode"], entry["sha256"])).values()
    _fetch([first for first, *_ in linked], specs, failed)
    others = [(first["path"], entry) for first, *rest in linked for entry in rest]
    for source, entry in others:
        above, name = os.path.split(entry["path"])
        with contextlib.suppress(OSError), nofollow.folder_at(above) as parent:
            if source not in failed:
                os.link(source, name, dst_dir_fd=parent, follow_symlinks=False)
    # Those that could not be linked, and a check of those that were.
    _fetch([entry for _, entry in others], specs, failed)
    for entry in wanted:
        if entry["kind"] == "link":
            with _noting(entry, failed):
                _link(entry)
    for entry in reversed(folders):
        if entry["path"] in made and entry["path"] not in failed:
            with _noting(entry, failed), nofollow.folder_at(os.path.dirname(entry["path"])) as parent:
                descriptor = os.open(os.path.basename(entry["path"]), nofollow.READING, dir_fd=parent)
                _finish(entry, descriptor)
                os.close(descriptor)
    back = [entry for entry in wanted if entry["kind"] != "dir" and entry["path"] not in failed]
    paths = {entry["path"] for entry in wanted}
    roots = [entry["path"] for entry in wanted if os.path.dirname(entry["path"]) not in paths]
    return Restored(roots=roots, files=len(back), bytes=total_size(back), failed=failed)


def _relocated(receipt: receipts.Receipt, workspace: str, into: str | None) -> list[Entry]:
    moved: list[Entry] = []
    parents, roots = {}, {root["path"] for root in receipt["roots"]}
    for entry in stored(receipt["entries"]):
        path = entry["path"]
        root = next((above for above in (path, *entries.ancestors(path)) if above in roots), None)
        if root is None or not all(map(_is_plain, (root, path))):
            raise AgentError(f"the receipt lists {path}, which is not below one of its roots")
        if root not in parents:
            parent = os.path.dirname(root)
            if files.within(parent, receipt["workspace"]):
                parent = (into or workspace) + parent[len(receipt["workspace"].rstrip("/")) :]
            elif into:
                parent = into + parent
            parents[root] = os.path.realpath(parent)
        below = os.path.relpath(path, os.path.dirname(root))
        moved.append({**entry, "path": os.path.join(parents[root], below)})
    return moved


def _is_plain(path: str) -> bool:
    return path.startswith("/") and not {"", ".", ".."} & set(path[1:].split("/"))


def _fetch(content: list[Entry], specs: dict[str, Spec], failed: dict[str, str]) -> None:
    present = [entry for entry in content if os.path.lexists(entry["path"])]
    for entry, same in zip(present, hashing.in_parallel(_has_its_bytes, present, size_of)):
        if not same:
            failed[entry["path"]] = TAKEN
    absent = (entry for entry in content if not os.path.lexists(entry["path"]))
    by_file = grouped(absent, lambda entry: (entry["store"], entry.get("pack", entry["name"])))
    sizes = {key: total_size(group) for key, group in by_file.items()}
    meter = Meter("restoring", sum(sizes.values()))
    stores = {name: open_store(specs[name]) for name in {name for name, _ in by_file} if name in specs}
    for store in stores.values():
        store.pin()

    def fetch(key: tuple[str, str]) -> None:
        if key[0] in stores:
            _unpack(stores[key[0]], key[1], by_file[key], meter, failed)
        else:
            for entry in by_file[key]:
                failed[entry["path"]] = f"the archive {key[0]} is not in podgate.yaml"

    hashing.in_parallel(fetch, list(by_file), sizes.__getitem__, least=4)


def _unpack(store: Store, name: str, group: list[Entry], meter: Meter, failed: dict[str, str]) -> None:
    """One pass over an archived file. Entries with the same content are copied from the first."""
    stream, last = Stream(store.read(name), meter), None
    for entry in sorted(group, key=span_of):
        with _noting(entry, failed), contextlib.ExitStack() as stack:
            chunks: Iterable[bytes | memoryview]
            if last and span_of(last) == span_of(entry):
                chunks = files.chunks_of(stack.enter_context(open(last["path"], "rb")))
            else:
                chunks = stream.span(*span_of(entry))
            checked = files.checked(chunks, entry["sha256"], WrongBytes())
            if not nofollow.add_file(entry["path"], checked, 0o600, functools.partial(_finish, entry)):
                raise FileExistsError
            last = entry
    stream.close()


def _has_its_bytes(entry: Entry) -> bool:
    found = entries.entry_of(entry["path"], os.lstat(entry["path"]))
    is_alike = (found["kind"], found["size"]) == ("file", entry["size"])
    return is_alike and hashing.hash_entry(found) == entry["sha256"]


def _link(entry: Entry) -> None:
    name = os.path.basename(entry["path"])
    with nofollow.folder_at(os.path.dirname(entry["path"]), create=True) as parent:
        if not (os.path.islink(entry["path"]) and os.readlink(name, dir_fd=parent) == entry["target"]):
            os.symlink(entry["target"], name, dir_fd=parent)
            os.utime(name, ns=(entry["mtime"], entry["mtime"]), dir_fd=parent, follow_symlinks=False)


def _finish(entry: Entry, descriptor: int) -> None:
    with contextlib.suppress(OSError):  # Only root can give a file away, and not on every volume.
        os.fchown(descriptor, *entry["owner"])
    os.fchmod(descriptor, entry["mode"])
    os.utime(descriptor, ns=(entry["mtime"], entry["mtime"]))


@contextlib.contextmanager
def _noting(entry: Entry, failed: dict[str, str]) -> Iterator[None]:
    """One entry's failure stops no other."""
    try:
        yield
    except Missing:
        failed[entry["path"]] = "the archive does not have it"
    except WrongBytes:
        failed[entry["path"]] = "the archive's bytes are not those in the receipt"
    except (FileExistsError, NotADirectoryError):
        failed[entry["path"]] = TAKEN
    except OSError as error:
        failed[entry["path"]] = str(error.strerror)
