"""A checkpoint or a result counts only once it is sealed.

The seal lists the hash of every file. It is written last, after those files are on disk, so a crash
leaves either a folder without a seal or a whole one.
"""

from __future__ import annotations

import fnmatch
import hashlib
import os
import re
from typing import Literal, TypedDict, cast

from podgate.agent.files import read_json, sha256_of, sync, sync_folder, write_json
from podgate.agent.protocol import AgentError
from podgate.agent.tensors import count_sound

NAME = "podgate_seal.json"
# A promoted copy has its model card under the first of these that is free. The seal does not cover it.
CARDS = ("README.md", "MODEL_CARD.md")
FORMAT = 1
Kind = Literal["adapter", "model", "files"]


class Seal(TypedDict):
    format: int
    fingerprint: str
    step: int | None
    files: dict[str, str]
    bytes: int
    kind: Kind
    tensors: int


def seal(folder: str, fingerprint: str, step: int | None = None) -> Seal:
    """Raises AgentError, and writes nothing, if the folder is empty or its weights are unsound."""
    if not os.path.isdir(folder):
        raise AgentError(f"There is no folder {folder}.")
    paths = _paths(folder)
    if not paths:
        raise AgentError(f"{folder} holds no files.")
    top = [name for name in paths if "/" not in name]
    kind = _kind(top)
    tensors = 0 if kind == "files" else _count_tensors(folder, top, kind)
    regular = [path for path in paths.values() if os.path.isfile(path)]
    for path in regular:
        with open(path, "rb") as file:
            sync(file.fileno())
    for parent in {os.path.dirname(path) for path in paths.values()}:
        sync_folder(parent)
    made = Seal(
        format=FORMAT,
        fingerprint=fingerprint,
        step=step,
        files={name: _hash(path) for name, path in paths.items()},
        bytes=sum(map(os.path.getsize, regular)),
        kind=kind,
        tensors=tensors,
    )
    write_json(os.path.join(folder, NAME), made)
    sync_folder(os.path.dirname(os.path.abspath(folder)))
    return made


def whole(folder: str) -> Seal | None:
    """The folder's seal, if every file matches it and none is missing or extra."""
    found = read(folder)
    return found if found and not _damage(folder, found) else None


def newest_whole(checkpoints_folder: str, fingerprint: str) -> tuple[str | None, list[str]]:
    """The newest whole checkpoint of this run, and why each newer one was passed over."""
    passed_over: list[str] = []
    for _, path in reversed(checkpoints_in(checkpoints_folder)):
        found = read(path)
        if found is None:
            reason: str | None = "it has no readable seal"
        elif found["fingerprint"] != fingerprint:
            reason = "it was made under another manifest"
        else:
            reason = _damage(path, found)
        if reason is None:
            return path, passed_over
        passed_over.append(f"{os.path.basename(path)} was passed over: {reason}.")
    return None, passed_over


def checkpoints_in(folder: str) -> list[tuple[int, str]]:
    """The step and path of each checkpoint-N, sealed or not, oldest first."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    matches = (re.fullmatch(r"checkpoint-([0-9]+)", name) for name in names)
    return sorted((int(match[1]), os.path.join(folder, match[0])) for match in matches if match)


def read(folder: str) -> Seal | None:
    """The seal as it was written. Only `whole` compares it with the files."""
    try:
        found = read_json(os.path.join(folder, NAME))
    except (OSError, ValueError):
        return None
    if not isinstance(found, dict) or found.get("format") != FORMAT or Seal.__annotations__.keys() - found:
        return None
    return cast(Seal, found) if isinstance(found["files"], dict) and found["files"] else None


def _damage(folder: str, found: Seal) -> str | None:
    try:
        paths = _paths(folder)
        paths = {name: path for name, path in paths.items() if name in found["files"] or name not in CARDS}
        for name in sorted(paths.keys() ^ found["files"].keys()):
            return f"{name} is not in its seal" if name in paths else f"{name} is missing"
        for name, path in paths.items():
            if _hash(path) != found["files"][name]:
                return f"{name} differs from its seal"
    except OSError as error:
        return f"it cannot be read ({error})"
    return None


def _paths(folder: str) -> dict[str, str]:
    """Files and links, by relative path. Pipes and sockets hold nothing, and are left out."""

    def fail(error: OSError) -> None:
        raise error

    found = {}
    for parent, folders, names in os.walk(folder, onerror=fail):
        for name in folders + names:
            path = os.path.join(parent, name)
            if os.path.isfile(path) or os.path.islink(path):
                found[os.path.relpath(path, folder)] = path
    found.pop(NAME, None)
    return dict(sorted(found.items()))


def _hash(path: str) -> str:
    """A link to a file stands for that file's bytes, and any other link for its own text."""
    if os.path.isfile(path):
        return sha256_of(path)
    return hashlib.sha256(b"link:" + os.fsencode(os.readlink(path))).hexdigest()


def _kind(names: list[str]) -> Kind:
    if "adapter_config.json" in names:
        return "adapter"
    weights = fnmatch.filter(names, "*.safetensors") or fnmatch.filter(names, "pytorch_model*.bin")
    return "model" if weights and "config.json" in names else "files"


def _count_tensors(folder: str, names: list[str], kind: Kind) -> int:
    for name in names:
        shard = re.fullmatch(r"(.+)-[0-9]{5}-of-([0-9]{5})(\.safetensors|\.bin)", name)
        if shard and len(fnmatch.filter(names, f"{shard[1]}-*-of-{shard[2]}{shard[3]}")) < int(shard[2]):
            raise AgentError(f"{folder} lacks some of the {int(shard[2])} shards of its weights.")
    pattern = "adapter_model*.safetensors" if kind == "adapter" else "*.safetensors"
    files = [os.path.join(folder, name) for name in fnmatch.filter(names, pattern)]
    if not files and kind == "model":
        return 0
    if not files and "adapter_model.bin" in names:
        advice = "Save it as safetensors."
        raise AgentError(f"The adapter in {folder} is a .bin file, which cannot be checked. {advice}")
    tensors = sum(count_sound(path) for path in files if os.path.isfile(path))
    if not tensors:
        raise AgentError(f"The {kind} in {folder} holds no tensors.")
    return tensors
