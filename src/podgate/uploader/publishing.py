"""Put a model at the top of a Hub repo, where it can be loaded, and read it back. No receipt goes with it."""

import functools
import hashlib
import io
import os
from typing import TypedDict

from podgate.agent import files
from podgate.agent.archive.hashing import in_parallel
from podgate.agent.archive.store import Item, Missing, Spec, Store
from podgate.agent.protocol import AgentError
from podgate.agent.work import Meter


class Repo(TypedDict):
    exists: bool
    public: bool
    files: dict[str, str]  # The hash that the Hub lists for each.


def look(spec: Spec) -> Repo:
    store = _open(spec)
    about = store.about()
    store.pin()
    listed = {name: file.get("sha256") or file["blob"] for name, file in store.listing().items()}
    return Repo(exists=about["exists"], public=about["public"], files=listed)


def publish(spec: Spec, folder: str, sealed: dict[str, str], written: dict[str, str]) -> str:
    """`sealed` has the hashes of files in the folder, and `written` the text of others. Returns the commit."""
    store = _open(spec)
    store.prepare()
    if store.about()["public"] and spec["private"]:
        raise AgentError(f"{spec['repo']} has become public")
    paths = {name: os.path.join(folder, name) for name in sealed}
    items = [Item(name, os.path.getsize(path), 0o644, path) for name, path in paths.items()]
    hashes = dict(sealed)
    for name, text in written.items():
        items.append(Item(name, len(text.encode()), 0o644, functools.partial(io.BytesIO, text.encode())))
        hashes[name] = hashlib.sha256(text.encode()).hexdigest()
    if changed := [name for name, path in paths.items() if not files.holds(path, sealed[name])]:
        raise AgentError(f"{changed[0]} is no longer as it was sealed")
    total = sum(item.size for item in items)
    store.put(items, Meter("uploading", total))
    store.pin()
    meter = Meter("reading it back", total)

    def is_there(item: Item) -> bool:
        try:
            return store.digests(item.name, None, meter) == [hashes[item.name]]
        except Missing:
            return False

    proven = in_parallel(is_there, items, lambda item: item.size)
    if wrong := [item.name for item, is_proven in zip(items, proven, strict=True) if not is_proven]:
        raise AgentError(f"{spec['repo']} does not give back what was sent as {', '.join(wrong)}")
    return str(store.revision)


def _open(spec: Spec) -> Store:
    from podgate.uploader.hub import (
        HubStore,  # The controller imports this module only to name its functions.
    )

    return HubStore(spec)
