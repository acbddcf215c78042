"""Save what was trained, and check the saved files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from peft import PeftModel
from safetensors import safe_open

from podgate.trainer.base_model import Pin
from podgate.trainer.problems import Problem


def save(model: Any, tokenizer: Any, base: Pin, run_dir: Path) -> Path:
    if isinstance(model, PeftModel):
        folder = run_dir / "adapter"
        # The base was loaded from this pod's cache, whose path means nothing elsewhere.
        config = model.active_peft_config
        inner: Any = model.get_base_model()
        config.base_model_name_or_path = inner.name_or_path = inner.config.name_or_path = base["name"]
        config.revision = base["revision"]
        # The vocabulary never changes. Left to itself, peft asks the Hub whether it did.
        model.save_pretrained(str(folder), save_embedding_layers=False)
    else:
        folder = run_dir / "model"
        model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    require_sound(folder)
    return folder


def require_sound(folder: Path) -> None:
    tensors = 0
    for path in folder.glob("*.safetensors"):
        with safe_open(path, framework="pt") as file:
            for name in file.keys():  # noqa: SIM118 (not a mapping)
                tensors += 1
                if not file.get_tensor(name).isfinite().all():
                    raise Problem(
                        "train.diverged",
                        f"The trained tensor {name} is not finite.",
                        "Lower train.learning_rate.",
                    )
    if not tensors:
        raise Problem("train.empty", f"{folder} holds no tensors.", "Check adapter.target_modules.")
