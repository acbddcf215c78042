"""What an archive says that it holds, loose or in packs. A name may have several copies, as after a repair."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import threading
from typing import Any, Iterable, Iterator, NamedTuple

from podgate.agent.archive import backups, hashing, packs
from podgate.agent.archive.backends import open_store
from podgate.agent.archive.entries import Entry
from podgate.agent.archive.folder import machine
from podgate.agent.archive.store import About, Missing, Span, Spec, Store
from podgate.agent.work import Meter

# Beyond this much memory, SQLite keeps the table in a temporary file.
CACHE_KIB = 16_000


class Held(NamedTuple):
    name: str
    kind: str
    size: int
    sha256: str | None = None
    blob: str | None = None
    inode: str | None = None
    target: str | None = None
    pack: str | None = None
    span: Span = Span()

    @property
    def file(self) -> str:
        return self.pack or self.name


class Catalog:
    def __init__(self, store: Store) -> None:
        self.store, self.about = store, store.about()
        self.own: set[str] = set()  # The packs, their indexes, and the backups.
        self.damaged: set[str] = set()  # The archived files that were found to be not as they should.
        self.loose = 0
        self._indexed: set[str] = set()
        self._lock, self._table = threading.Lock(), sqlite3.connect("", check_same_thread=False)
        self._table.executescript(
            f"PRAGMA cache_size = -{CACHE_KIB}; PRAGMA journal_mode = OFF;"
            "CREATE TABLE held (name, kind, size, sha256, blob, inode, target, pack, offset, extents);"
            "CREATE INDEX by_name ON held (name, pack);"
        )
        self.refresh()

    def refresh(self) -> None:
        self.store.pin()
        listing = self.store.listing()
        alike = {name: match for name in listing if (match := packs.NAME.fullmatch(name))}
        self.own = {name for name, match in alike.items() if (match["prefix"] or "") == self.store.prefix}
        whole = {tar for tar in alike if tar.endswith(".tar") and packs.index_of(tar) in alike}
        for tar in self._indexed - whole:
            self._query("DELETE FROM held WHERE pack = ?", os.fsencode(tar))
        for tar in sorted(whole - self._indexed):
            index, members = packs.index_of(tar), None
            with contextlib.suppress(Missing):
                if index in self.own or listing[index]["size"] < packs.PACK_BYTES:
                    members = packs.members_of(alike[index], b"".join(self.store.read(index)))
            self._add({**member, "pack": tar} for member in members or ())
            if not members:
                whole.remove(tar)
                self.damaged.update(self.own & {index})
        self._indexed = whole
        # Old backups go, so no receipt may come to rely on their files.
        self.own.update(whole, map(packs.index_of, whole), filter(backups.NAME.search, listing))
        self._query("DELETE FROM held WHERE pack IS NULL")
        self._add({"name": name, "kind": "file", **listing[name]} for name in listing if name not in self.own)
        self.loose = len(listing)

    def __contains__(self, name: str) -> bool:
        return bool(self._query("SELECT 1 FROM held WHERE name = ? LIMIT 1", os.fsencode(name)))

    def copies(self, name: str) -> list[Held]:
        """The loose one comes first."""
        return self._select("name = ? ORDER BY pack", os.fsencode(name))

    def below(self, base: str) -> Iterator[Held]:
        """One copy of each name that is `base` or in it, in order."""
        yield from self.copies(base)[:1]
        last, end = (os.fsencode(f"{base}/"), os.fsencode(f"{base}0")) if base else (b"", b"\xff\xff\xff\xff")
        while page := self._select("name > ? AND name < ? GROUP BY name ORDER BY name LIMIT 1000", last, end):
            yield from page
            last = os.fsencode(page[-1].name)

    def sizes(self) -> set[int]:
        return {size for (size,) in self._query("SELECT DISTINCT size FROM held WHERE size")}

    def of_size(self, size: int) -> list[str]:
        return [held.name for held in self._select("size = ? GROUP BY name", size)]

    def index_digests(self, sizes: set[int]) -> bool:
        """Prepare `with_digest` for files of these sizes. Says whether some are known only by their git hash."""
        unlisted = self._select("pack IS NULL AND sha256 IS NULL AND blob IS NULL")
        unknown = [held for held in unlisted if held.size in sizes]
        meter = Meter("hashing the archive", sum(held.size for held in unknown))

        def learn(held: Held) -> None:
            self._claim(held)
            meter.add(held.size)

        hashing.in_parallel(learn, unknown, lambda held: held.size, self.store.readers)
        self._query("CREATE INDEX IF NOT EXISTS by_digest ON held (coalesce(blob, sha256))")
        return bool(self._select("blob IS NOT NULL LIMIT 1"))

    def with_digest(self, digest: str) -> list[str]:
        return sorted(held.name for held in self._select("coalesce(blob, sha256) = ? LIMIT 20", digest))

    def alike(self, name: str, entry: Entry) -> list[Held]:
        """The copies at `name` of the entry's kind and size. A file is never its own, under whatever second name."""
        is_here = self.about["machine"] == _MACHINE
        return [
            held
            for held in self.copies(name)
            if (held.kind, held.size) == (entry.kind, entry.size)
            and not (is_here and held.inode == entry.inode)
        ]

    def claims(self, name: str, entry: Entry) -> bool:
        """Whether the archive says that `name` is this entry. For a folder, that means reading it."""
        return any(self.says(held, entry) for held in self.alike(name, entry))

    def says(self, held: Held, entry: Entry) -> bool:
        if entry.kind != "file":
            return (held.target or "") == entry.target
        if not entry.sha256:
            return False
        if held.blob:
            return held.blob == hashing.hash_entry(entry, as_git_blob=True)
        return (held.sha256 or self._claim(held)) == entry.sha256

    def _claim(self, held: Held) -> str:
        sha256 = self.store.claim(held.name)
        self._query(
            "UPDATE held SET sha256 = ? WHERE name = ? AND pack IS NULL", sha256, os.fsencode(held.name)
        )
        return sha256

    def _add(self, described: Iterable[dict[str, Any]]) -> None:
        def row(one: dict[str, Any]) -> list[object]:
            names = {key: os.fsencode(one[key]) for key in ("name", "target", "pack") if one.get(key)}
            one = {**one, **names, "extents": one.get("extents") and json.dumps(one["extents"])}
            return list(map(one.get, (*Held._fields[:-1], "offset", "extents")))

        with self._lock, self._table:
            self._table.executemany(
                "INSERT INTO held VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", map(row, described)
            )

    def _select(self, condition: str, *values: object) -> list[Held]:
        return [_held(*row) for row in self._query(f"SELECT * FROM held WHERE {condition}", *values)]

    def _query(self, statement: str, *values: object) -> list[Any]:
        with self._lock, self._table:
            return self._table.execute(statement, values).fetchall()


def _held(name: bytes, kind: str, size: int, *more: Any) -> Held:
    sha256, blob, inode, target, pack, offset, extents = more
    span = Span(offset, size, extents and json.loads(extents)) if pack else Span()
    target, pack = target and os.fsdecode(target), pack and os.fsdecode(pack)
    return Held(os.fsdecode(name), kind, size, sha256, blob, inode, target, pack, span)


def open_catalog(spec: Spec) -> Catalog:
    return Catalog(open_store(spec))


def about(spec: Spec) -> About:
    return open_store(spec).about()


_MACHINE = machine()
