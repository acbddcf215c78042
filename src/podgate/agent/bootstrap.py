"""The first thing a pod runs: load the agent, from the pod's cache or from the controller, and serve.

This file's text travels with every call, so it imports nothing of podgate until the agent is loaded.
The agent is imported from memory, which keeps a pod with a full disk usable.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.machinery
import io
import os
import struct
import sys
import zipfile
from types import ModuleType


def read_frame() -> bytes:
    _, size = struct.unpack(">cI", sys.stdin.buffer.read(5))
    return sys.stdin.buffer.read(size)


class Importer:
    def __init__(self, bundle: bytes) -> None:
        self.archive = zipfile.ZipFile(io.BytesIO(bundle))
        names = self.archive.namelist()
        self.files = {name[:-3].replace("/__init__", "").replace("/", "."): name for name in names}

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in self.files:
            return None
        package = self.files[name].endswith("__init__.py")
        return importlib.machinery.ModuleSpec(name, self, is_package=package)  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file = self.files[module.__name__]
        exec(compile(self.archive.read(file), file, "exec", dont_inherit=True), module.__dict__)


def start(marker: str, sha256: str) -> None:
    out = sys.stdout.buffer
    out.write(marker.encode())
    out.flush()
    request = read_frame()
    cache = os.path.expanduser(f"~/.cache/podgate/agent-{sha256[:16]}.zip")
    bundle = b""
    with contextlib.suppress(OSError), open(cache, "rb") as source:
        bundle = source.read()
    cached = hashlib.sha256(bundle).hexdigest() == sha256
    out.write(struct.pack(">cI", b"H" if cached else b"N", 0))
    out.flush()
    if not cached:
        bundle = read_frame()
    sys.meta_path.insert(0, Importer(bundle))

    from podgate.agent import files, serve

    if not cached:
        with contextlib.suppress(OSError):
            files.write_atomically(cache, [bundle])
    serve.serve(request)
