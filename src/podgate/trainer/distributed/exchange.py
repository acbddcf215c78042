"""What the processes of a run tell each other. Every process must make each call."""

import os
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate.utils import broadcast_object_list

from podgate.agent.messages import Manifest
from podgate.trainer.distributed import ranks

CHUNK_BYTES = 64 << 20
Value = TypeVar("Value")


def as_first_says(own: Value) -> Value:
    """For a choice that all must make alike, though their clocks, disks and shards differ."""
    agreed: Value = broadcast_object_list([own])[0]
    return agreed


def gather_files(folder: Path, manifest: Manifest) -> None:
    """Bring what the other pods wrote into their own copy of a folder to the first pod."""
    for node in range(1, manifest["nodes"]):
        sender = node * manifest["processes"]
        if ranks.rank() == sender:
            for file in sorted(file for file in folder.rglob("*") if file.is_file()):
                _send(str(file.relative_to(folder)))
                with file.open("rb") as source:
                    while chunk := source.read(CHUNK_BYTES):
                        _send(chunk)
                _send(None)
            _send(None)
        elif ranks.rank() == 0:
            while (name := _receive(sender)) is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with open(os.devnull if (folder / name).exists() else folder / name, "wb") as target:
                    while (chunk := _receive(sender)) is not None:
                        target.write(chunk)


def _send(value: str | bytes | None) -> None:
    torch.distributed.send_object_list([value], dst=0)


def _receive(sender: int) -> Any:
    values = [None]
    torch.distributed.recv_object_list(values, src=sender)
    return values[0]
