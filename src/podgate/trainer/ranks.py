"""This process's place among those of a run. Nothing heavy is imported to ask."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

CHUNK_BYTES = 64 << 20
SHARDED = ("fsdp", "zero2", "zero3")


def rank() -> int:
    return int(os.environ.get("RANK", "0"))


def local_rank() -> int:
    """Among the processes on this pod."""
    return int(os.environ.get("LOCAL_RANK", "0"))


def is_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def world_size(manifest: dict[str, Any]) -> int:
    return int(manifest["processes"] * manifest["nodes"])


def strategy_of(manifest: dict[str, Any]) -> str:
    return str(manifest["recipe"]["resources"]["strategy"])


def gather_files(folder: Path, manifest: dict[str, Any]) -> None:
    """Bring what the other pods wrote into their own copy of a folder to the first pod. Every process calls it."""
    for node in range(1, manifest["nodes"]):
        sender = node * manifest["processes"]
        if rank() == sender:
            for file in sorted(file for file in folder.rglob("*") if file.is_file()):
                _send(str(file.relative_to(folder)))
                with file.open("rb") as source:
                    while chunk := source.read(CHUNK_BYTES):
                        _send(chunk)
                _send(None)
            _send(None)
        elif rank() == 0:
            while (name := _receive(sender)) is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with open(os.devnull if (folder / name).exists() else folder / name, "wb") as target:
                    while (chunk := _receive(sender)) is not None:
                        target.write(chunk)


def _send(value: Any) -> None:
    import torch.distributed

    torch.distributed.send_object_list([value], dst=0)


def _receive(sender: int) -> Any:
    import torch.distributed

    values = [None]
    torch.distributed.recv_object_list(values, src=sender)
    return values[0]
