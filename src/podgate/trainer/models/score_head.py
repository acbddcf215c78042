"""A language model as a reward model: its layers, with one score in place of the next token."""

from pathlib import Path
from typing import Any

import transformers
from accelerate import init_empty_weights

from podgate.trainer.models.model_files import unknown

SUFFIX = "ForSequenceClassification"


def is_on(model: Any) -> bool:
    return type(model).__name__.endswith(SUFFIX)


def is_saved_in(config: Any) -> bool:
    return any(kind.endswith(SUFFIX) for kind in config.architectures or ())


def load(folder: Path, config: Any, dtype: str, device: str | None, **more: Any) -> Any:
    """Where the folder has no score head, it gets a random one."""
    if type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        raise unknown(f"transformers has no score head for a model of the type {config.model_type}.")
    kind: Any = transformers.AutoModelForSequenceClassification
    config.num_labels = 1
    if device == "meta":
        with init_empty_weights(include_buffers=False):
            return kind.from_config(config, dtype=dtype, trust_remote_code=False)
    model, loading = kind.from_pretrained(
        folder,
        config=config,
        dtype=dtype,
        device_map=device,
        trust_remote_code=False,
        output_loading_info=True,
        **more,
    )
    if missing := sorted(name for name in loading["missing_keys"] if not name.startswith("score.")):
        raise unknown(f"As a reward model, {folder} has no weights for {missing[0]}.")
    return model
