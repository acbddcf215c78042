"""The first thing a pod runs: load the agent, from the pod's cache or from the controller, and serve.

This file's text travels with every call, so it imports nothing of podgate until the agent is loaded.
The agent is imported from memory, which keeps a pod with a full disk usable.
"""

from __future__ import annotations

import binascii
import contextlib
import gc
import importlib.machinery
import marshal
import os
import struct
import sys
from types import ModuleType


def read_frame() -> bytes:
    _, size = struct.unpack(">cI", sys.stdin.buffer.read(5))
    return sys.stdin.buffer.read(size)


def checksum(content: bytes) -> bytes:
    """The cache is named by a SHA-256, so this has only to show damage. hashlib is slow to import."""
    return struct.pack(">II", len(content), binascii.crc32(content))


def unpack(bundle: bytes) -> dict[str, bytes]:
    """The bundle is a zip with nothing compressed, and importing zipfile would take a fifth of a call."""
    found, at = {}, 0
    while bundle.startswith(b"PK\x03\x04", at):
        size, name, extra = struct.unpack_from("<22xIHH", bundle, at)
        begins = at + 30 + name + extra
        found[bundle[at + 30 : at + 30 + name].decode()] = bundle[begins : begins + size]
        at = begins + size
    return found


class Importer:
    """Compiling takes longer than most calls, so each module's code is kept, behind its own checksum."""

    def __init__(self, bundle: bytes, cache: str) -> None:
        self.sources, self.cache = unpack(bundle), cache
        self.files = {name[:-3].replace("/__init__", "").replace("/", "."): name for name in self.sources}

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in self.files:
            return None
        package = self.files[name].endswith("__init__.py")
        return importlib.machinery.ModuleSpec(name, self, is_package=package)  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file, kept = self.files[module.__name__], b""
        source, path = self.sources[file], f"{self.cache}/{module.__name__}.{sys.hexversion:x}"
        with contextlib.suppress(OSError), open(path, "rb") as stored:
            kept = stored.read()
        if kept[:8] != checksum(source + kept[8:]):
            code = marshal.dumps(compile(source, file, "exec", dont_inherit=True))
            kept = checksum(source + code) + code
            with contextlib.suppress(OSError):  # A torn write fails the checksum.
                os.makedirs(self.cache, exist_ok=True)
                with open(path, "wb") as target:
                    target.write(kept)
        exec(marshal.loads(kept[8:]), module.__dict__)


def start(marker: str, sha256: str, whole: bytes) -> None:
    gc.set_threshold(50_000)  # Most calls are over before there is any garbage.
    out = sys.stdout.buffer
    out.write(marker.encode())
    out.flush()
    request = read_frame()
    cache = os.path.expanduser(f"~/.cache/podgate/agent-{sha256[:16]}.zip")
    bundle = b""
    with contextlib.suppress(OSError), open(cache, "rb") as source:
        bundle = source.read()
    cached = checksum(bundle) == whole
    out.write(struct.pack(">cI", b"H" if cached else b"N", 0))
    out.flush()
    if not cached:
        bundle = read_frame()
    sys.meta_path.insert(0, Importer(bundle, f"{cache}.code"))

    from podgate.agent import files, serve

    if not cached:
        with contextlib.suppress(OSError):
            files.write_atomically(cache, [bundle])
    serve.serve(request)
