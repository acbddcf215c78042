"""The files in a training's folder that other programs poll, where the trainer cannot see to them."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import time
from typing import Mapping, cast

from podgate.agent import files
from podgate.agent.messages import Progress

MANIFEST = "run_manifest.json"
LAUNCH = "launch.json"
EXAM = "exam.json"
MEASURED = "measured.json"
PROGRESS = "progress.json"
SUMMARY = "training_summary.json"
LOSSES = "losses.jsonl"
CHECKPOINTS = "checkpoints"
HELD = "checkpoints/held"
NO_CUDA = "blocked_no_cuda"


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime())


def progress(folder: str) -> Progress:
    with contextlib.suppress(OSError, ValueError):
        return cast(Progress, files.read_json(os.path.join(folder, PROGRESS)) or {})
    return {}


def begin(folder: str, track: str) -> None:
    """Leave nothing that an earlier attempt said."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.join(folder, SUMMARY))
    blank = dict.fromkeys(("pid", "max_steps", "epoch", "loss", "eval_loss", "lr"))
    started = {**Progress(status="starting", updated=now(), track=track, step=0), **blank}
    files.write_json(os.path.join(folder, PROGRESS), started)


def note(folder: str, fields: Mapping[str, object]) -> Progress:
    """`fields` are some of the keys of Progress."""
    told = cast(Progress, {**progress(folder), **fields, "updated": now()})
    with contextlib.suppress(OSError):  # The job's exit record says how it ended, also on a full disk.
        files.write_json(os.path.join(folder, PROGRESS), told)
    return told


def mirror(folder: str, told: Mapping[str, object], summary: Mapping[str, object] | None) -> None:
    """Copies both unread. A summary that is not this run's is renamed, so that nobody takes it for this run's."""
    path = os.path.join(folder, SUMMARY)
    with contextlib.suppress(FileNotFoundError):
        with contextlib.suppress(ValueError):
            if summary is not None and files.read_json(path) == summary:
                return files.write_json(os.path.join(folder, PROGRESS), told)
        os.rename(path, os.path.join(folder, f"training_summary.{os.stat(path).st_mtime_ns}.json"))
    if summary is not None:
        files.write_json(path, summary)
    return files.write_json(os.path.join(folder, PROGRESS), told)


def set_aside(path: str, suffix: str) -> None:
    """What a failed attempt wrote must not be sealed with the next one's output."""
    if os.path.isfile(path) or (os.path.isdir(path) and os.listdir(path)):
        os.rename(path, f"{path}.{suffix}")


def remove_checkpoints(folder: str) -> None:
    shutil.rmtree(os.path.join(folder, CHECKPOINTS), ignore_errors=True)


def hold(folder: str, checkpoint: str) -> None:
    """Keep the trainer from pruning a checkpoint while it is being uploaded."""
    files.write_atomically(os.path.join(folder, HELD), [checkpoint.encode()])


def copy_with_card(source: str, target: str, name: str, card: str) -> None:
    """Of hard links where the disk has them. `target` is podgate's own, and may be left from an earlier try."""

    def link(old: str, new: str) -> None:
        try:
            os.link(os.path.realpath(old), new)
        except OSError:
            shutil.copy2(old, new)

    if not os.path.exists(os.path.join(target, name)):
        remove_copy(target)
        shutil.copytree(source, target, copy_function=link)
        files.write_atomically(os.path.join(target, name), [card.encode()])


def remove_copy(target: str) -> None:
    shutil.rmtree(target, ignore_errors=True)


def every(setting: float | None, steps: int) -> int | None:
    """save_steps or eval_steps in steps. Below 1, it is a share of all the run's."""
    return math.ceil(setting * steps if setting < 1 else setting) if setting else None
