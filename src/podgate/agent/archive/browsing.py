"""What an archive holds, by its own receipts."""

from __future__ import annotations

import fnmatch
import re
from typing import Callable, Iterator, TypedDict

from podgate.agent.archive import proving, receipts
from podgate.agent.archive.backends import open_store
from podgate.agent.archive.catalog import Catalog
from podgate.agent.archive.entries import Entry, is_stored
from podgate.agent.archive.receipts import Receipt, TooNew
from podgate.agent.archive.records import Damaged
from podgate.agent.archive.store import Spec
from podgate.agent.work import Meter


class Origin(TypedDict):
    run: str
    pod: str
    created: float


class Run(Origin):
    roots: list[str]
    files: int
    bytes: int


class File(Origin):
    path: str
    size: int
    sha256: str
    name: str
    pack: str | None
    there: bool  # Whether the archive still lists it.


class Contents(TypedDict):
    runs: list[Run]  # With a pattern, those that match, and the counts of what does.
    files: list[File]  # The first that match.
    unreadable: list[str]


def browse(spec: Spec, pattern: str | None, limit: int) -> Contents:
    store, found = open_store(spec), Contents(runs=[], files=[], unreadable=[])
    store.pin()
    names = sorted(name for name in store.listing() if receipts.named(store.prefix, name))
    catalog, matches = Catalog(store) if pattern and names else None, matcher(pattern or "")
    for number, name in enumerate(names, 1):
        Meter(f"reading receipts, {number} of {len(names)}")
        try:
            receipt = Receipt.of(store.read(name))
            head = receipt.head
            origin = Origin(run=head["run"], pod=head["pod"], created=head["created"])
            run: Run = {**origin, "roots": [root["path"] for root in head["roots"]], "files": 0, "bytes": 0}
            for entry in filter(matches, _files_of(receipt)):
                run["files"], run["bytes"] = run["files"] + 1, run["bytes"] + entry.size
                if catalog and len(found["files"]) < limit:
                    found["files"].append(
                        _file(origin, entry, proving.is_listed(catalog, entry) or entry.kind == "link")
                    )
            found["runs"] += [run] * bool(run["files"] or not pattern)
        except (Damaged, TooNew) as error:
            found["unreadable"].append(f"{name} ({error})")
    return found


def matcher(pattern: str) -> Callable[[Entry], bool]:
    """A glob names the last parts of a path, or a folder in it. Other text may stand anywhere. Case is ignored."""
    if re.search(r"[*?\[]", pattern):
        globs = [f"{start}{pattern.rstrip('/')}{end}" for start in ("", "*/") for end in ("", "/*")]
        forms = [re.compile(fnmatch.translate(glob), re.I) for glob in globs]
        return lambda e: pattern in e.path or any(form.match(e.path) or form.match(e.name) for form in forms)
    text = pattern.rstrip("/").lower()
    return lambda entry: text in entry.path.lower() or text in entry.name.lower()


def _files_of(receipt: Receipt) -> Iterator[Entry]:
    """Without the secrets that went to another archive."""
    return (e for e in receipt if is_stored(e) and e.kind != "dir" and e.store == receipt.head["to"])


def _file(origin: Origin, entry: Entry, there: bool) -> File:
    return {
        **origin,
        "path": entry.path,
        "size": entry.size,
        "sha256": entry.sha256,
        "name": entry.name,
        "pack": entry.pack or None,
        "there": there,
    }
