"""Folders to archive."""

import importlib.metadata
import os
import random

from podgate.practice.pods import make_venv

ODD_NAMES = ["with space.txt", 'it\'s "quoted"', "new\nline", "-rf", "caf\udce9", "é#?%41", "[red]$(x)`y`|*"]


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(
            content.encode(errors="surrogateescape") if isinstance(content, str) else content
        )
    return root


def awkward(root):
    """Every kind of entry and name. What its outward links point to lies beside it, in `outside`."""
    outside = write(root.parent / "outside", {"precious": "not ours"})
    write(root, {f"odd/{name}": f"in {name}" for name in ODD_NAMES})
    write(
        root,
        {
            ".git/HEAD": "ref",
            ".cache/huggingface/x": "x",
            ".gitignore": "*",
            "README.md": "---\n: bad\n---",
            "empty.txt": "",
        },
    )
    write(
        root,
        {
            "big.bin": random.Random(1).randbytes(3_000_000),
            "a/run.sh": "#!/bin/sh",
            "b/run.sh": "#!/bin/bash",
            "locked/in": "i",
        },
    )
    (root / "a/run.sh").chmod(0o751)
    (root / "nothing/here").mkdir(parents=True)
    os.link(root / "big.bin", root / "a/big-again.bin")
    os.link(outside / "precious", root / "shared")
    for name, target in {
        "to-file": outside / "precious",
        "to-folder": outside,
        "broken": "gone",
        "within": "a/run.sh",
    }.items():
        (root / name).symlink_to(target)
    os.utime(root / "b/run.sh", ns=(1, 1_234_567_890_123_456_789))
    (root / "locked").chmod(0o555)
    return root


def with_uploader(pod, client="huggingface_hub"):
    """Saves installing the client for each pod. One slow test installs it for real."""
    folder = pod.home / f".cache/podgate/uploader-{importlib.metadata.version(client)}"
    make_venv(folder, borrow=True)
    (folder / "ready").touch()
    return pod
