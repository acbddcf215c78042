"""The kinds of archive.

A new kind is a module with a subclass of `Store`, and a line here. One that needs more than the standard
library lies in `podgate.uploader`, so each is imported only when a job uses it.
"""

from __future__ import annotations

import importlib

from podgate.agent.archive.store import Spec, Store

KINDS = {
    "folder": "podgate.agent.archive.folder.FolderStore",
    "relay": "podgate.agent.archive.relay.RelayStore",
    "hub": "podgate.uploader.hub.HubStore",
    "s3": "podgate.uploader.s3.S3Store",
}


def open_store(spec: Spec) -> Store:
    module, _, name = KINDS[spec["kind"]].rpartition(".")
    kind: type[Store] = getattr(importlib.import_module(module), name)
    return kind(spec)
