"""Save what was trained, and seal it."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from peft import PeftModel

from podgate.agent import seals
from podgate.agent.files import read_json, write_json
from podgate.agent.protocol import AgentError
from podgate.agent.tensors import NotFinite
from podgate.trainer.base_model import Pin
from podgate.trainer.problems import Problem, diverged


def save(model: Any, tokenizer: Any, base: Pin, run_dir: Path) -> Path:
    folder = run_dir / ("adapter" if isinstance(model, PeftModel) else "model")
    if folder.exists():  # An earlier attempt ended while it was saving.
        remove(folder)
    if isinstance(model, PeftModel):
        # peft's model card takes the base's name from here.
        inner: Any = model.get_base_model()
        inner.name_or_path = inner.config.name_or_path = base["name"]
        model.active_peft_config.base_model_name_or_path = base["name"]
        # The vocabulary never changes. Left to itself, peft asks the Hub whether it did.
        model.save_pretrained(str(folder), save_embedding_layers=False)
        name_base(folder, base)
    else:
        model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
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
