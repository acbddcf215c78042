"""Save what was trained, and seal it."""

import contextlib
import shutil
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from podgate.agent import seals
from podgate.agent.files import read_json, write_json
from podgate.agent.messages import Pin
from podgate.agent.protocol import AgentError
from podgate.agent.tensors import NotFinite
from podgate.trainer.distributed import ranks
from podgate.trainer.problems import Problem, diverged

# Of all that a Trainer saves, these are the model.
WEIGHT_FILES = (
    "adapter_model.safetensors",
    "adapter_config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "config.json",
    "generation_config.json",
)


def is_weight_file(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in WEIGHT_FILES)


@contextlib.contextmanager
def gathered(trainer: Any, run_dir: Path, wanted: bool) -> Iterator[Path | None]:
    """A folder with the present weights, whole, on the first process. Every process must ask."""
    folder = run_dir / "gathering"
    try:
        if wanted:
            trainer.save_model(str(folder))
            trainer.accelerator.wait_for_everyone()
        yield folder if wanted else None
    finally:
        if ranks.local_rank() == 0:
            shutil.rmtree(folder, ignore_errors=True)


def save(source: Path, base: Pin, run_dir: Path, *, move: bool) -> Path:
    folder = fresh(run_dir / ("adapter" if (source / "adapter_config.json").exists() else "model"))
    for file in source.iterdir():
        if is_weight_file(file.name):
            (shutil.move if move else shutil.copyfile)(file, folder / file.name)
    name_base(folder, base)
    return folder


def fresh(folder: Path) -> Path:
    if folder.exists():  # An earlier attempt ended while it was saving.
        remove(folder)
    folder.mkdir()
    return folder


def name_base(folder: Path, base: Pin) -> None:
    """An adapter's base was loaded from this pod's cache, whose path means nothing elsewhere."""
    path = str(folder / "adapter_config.json")
    if config := read_json(path):
        write_json(path, {**config, "base_model_name_or_path": base["name"], "revision": base["revision"]})


def seal(folder: Path, fingerprint: str, step: int) -> seals.Seal:
    try:
        return seals.seal(str(folder), fingerprint, step)
    except NotFinite as error:
        remove(folder)
        raise diverged(str(error)) from error
    except AgentError as error:
        raise Problem("train.unsound", str(error), "Check the pod's disk, then resume the run.") from error


def remove(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
        return
    # The seal goes first, so that a half-removed folder never looks sealed.
    (folder / seals.NAME).unlink(missing_ok=True)
    shutil.rmtree(folder)
