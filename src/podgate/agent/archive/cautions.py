"""What a person should know before approving: secrets, broken models, links that lead out, and caches."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import re
from typing import Iterable, Iterator

from podgate.agent import credentials, files, tensors
from podgate.agent.archive.entries import Entry, ancestors, stored, undecided
from podgate.agent.archive.nofollow import open_file

SECRET_NAME = re.compile(
    r".*/(?:\.env(?:rc|\.(?!example$|sample$|template$)[^/]+)?|[^/]+\.env|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|\.netrc|\.pypirc"
    r"|\.git-credentials|\.?huggingface/(?:token|stored_tokens)|\.aws/credentials|\.kube/config|[^/]+\.(?:p12|pfx|ppk))",
    re.DOTALL,
)
SEARCHED_BYTES = 256 << 10
WEIGHTS = (".safetensors", ".bin", ".gguf", ".pt", ".pth", ".onnx", ".msgpack", ".h5")
SHARD = re.compile(r"(.*-)\d{5}(-of-(\d{5})\.\w+)", re.DOTALL)
CACHES = (
    ".cache",
    "hf_cache",
    "node_modules",
    ".mypy_cache",
    ".ruff_cache",
    ".pytest_cache",
    ".triton",
    ".ipynb_checkpoints",
)


def is_secret(entry: Entry, read: bool) -> bool:
    if SECRET_NAME.fullmatch(entry.path):
        return True
    if not 16 <= entry.size <= SEARCHED_BYTES or not (read or entry.path.endswith((".pem", ".key"))):
        return False
    with open_file(entry.path) as file:
        content = file.read(entry.size)
    return next(credentials.find(content.decode("latin-1")), None) is not None


def model_folders(entries: Iterable[Entry]) -> set[str]:
    weights, configs, pipelines = set(), set(), set()
    for entry in entries:
        folder, _, name = entry.path.rpartition("/")
        if name.endswith(WEIGHTS):
            weights.add(folder)
        elif name in ("config.json", "adapter_config.json"):
            configs.add(folder)
        elif name == "model_index.json":
            pipelines.add(folder)
    return (weights & configs) | pipelines


def broken_models(entries: list[Entry]) -> Iterator[str]:
    missing: set[str] = set()
    for entry in stored(entries):
        path = entry.path
        if entry.kind != "file" or not path.endswith((*WEIGHTS, ".index.json")):
            continue
        if path.endswith(".safetensors"):
            with open_file(path) as file:
                if not tensors.is_whole(file, path):
                    yield f"{path} is truncated, or is no safetensors file"
        if shard := SHARD.fullmatch(path):
            missing.update(f"{shard[1]}{n:05}{shard[2]}" for n in range(1, int(shard[3]) + 1))
        if path.endswith(".index.json"):
            with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
                shards = set(json.loads(files.read_text(path) or "")["weight_map"].values())
                missing.update(os.path.join(os.path.dirname(path), name) for name in shards)
    for path in sorted(missing.difference(entry.path for entry in entries)):
        if not os.path.lexists(path):
            yield f"{path} is missing, so its model cannot be loaded"


def outward_links(entries: list[Entry]) -> Iterator[str]:
    links = [entry for entry in stored(entries) if entry.kind == "link"]
    ends = [os.path.normpath(os.path.join(os.path.dirname(link.path), link.target)) for link in links]
    outside = set(ends).difference(entry.path for entry in entries)
    return (f"{link.path} -> {link.target}" for link, end in zip(links, ends) if end in outside)


def caches(entries: list[Entry]) -> dict[str, int]:
    """The bytes to be archived under each name that usually marks a cache."""
    folders = {e.path for e in entries if e.kind == "dir" and os.path.basename(e.path) in CACHES}
    sizes: dict[str, int] = collections.Counter()
    for entry in undecided(entries) if folders else ():
        around = [folder for folder in ancestors(entry.path) if folder in folders]
        if around and entry.size:
            sizes[os.path.basename(around[-1])] += entry.size
    return sizes
