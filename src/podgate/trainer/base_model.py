"""Find, pin and load a base model: a Hub repository or a folder on the pod."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, TypedDict

from podgate.agent.files import hash_folder
from podgate.trainer.problems import Problem, one_line

HUB_TIMEOUT_SECONDS = 8
# In order of preference: many repositories hold the same weights in both forms.
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
SMALL_FILES = (".json", ".jinja", ".txt", ".model", ".tiktoken")
CHECK_NAME = "Set base_model to the Hub name of a transformers model, or to its folder on the pod."


class Pin(TypedDict):
    """A Hub model by its commit, or a folder by its digest."""

    name: str
    revision: str | None
    digest: str | None


def pin(name: str, revision: str | None) -> tuple[Pin, Path]:
    """The model's identity, and a folder with its configuration and tokenizer. Fetches no weights."""
    if os.path.isabs(name):
        return Pin(name=name, revision=None, digest=_digest(name)), Path(name)
    snapshot = _snapshot(name, revision, with_weights=False)
    return Pin(name=name, revision=snapshot.name, digest=None), snapshot


def fetch(model: Pin) -> Path:
    """A folder that holds exactly the pinned model."""
    name = model["name"]
    if not os.path.isabs(name):
        return _snapshot(name, model["revision"], with_weights=True)
    if _digest(name) != model["digest"]:
        raise Problem(
            "model.changed",
            f"The files in {name} changed after the run was planned.",
            "Restore them, or start a new run.",
        )
    return Path(name)


def load_tokenizer(name: str, folder: Path) -> Any:
    from transformers import AutoConfig, AutoTokenizer

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    except Exception as error:
        raise _unknown(f"transformers cannot read {name} ({one_line(error)}).") from error
    if not tokenizer.chat_template:
        raise Problem(
            "model.no_template",
            f"{name} has no chat template.",
            "Use the model's instruct version, or a folder with a chat_template.jinja.",
        )
    return tokenizer


def load_weights(
    folder: Path, dtype: str, device: str, config: Any = None, *, quantized: bool = False
) -> Any:
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    more = {}
    if quantized:
        more["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    model: Any = AutoModelForCausalLM.from_pretrained(
        folder, config=config, dtype=dtype, device_map=device, trust_remote_code=False, **more
    )
    for module in model.modules():
        # On some CPUs, bitsandbytes would repack a layer for good, for inference, when it first runs in eval mode.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model


def _digest(folder: str) -> str:
    if not os.path.isdir(folder):
        raise _unknown(f"There is no folder {folder} on the pod.")
    _require_model(folder, os.listdir(folder))
    return hashlib.sha256(json.dumps(hash_folder(folder), sort_keys=True).encode()).hexdigest()


def _snapshot(name: str, revision: str | None, *, with_weights: bool) -> Path:
    """The model's folder in the Hub cache, which is named after its commit."""
    from huggingface_hub import HfApi, snapshot_download

    try:
        # Asked first because this call has a deadline, and snapshot_download's look-up has none.
        info = HfApi().model_info(name, revision=revision, timeout=HUB_TIMEOUT_SECONDS)
        files = [file.rfilename for file in info.siblings or [] if "/" not in file.rfilename]
        _require_model(name, files)
        wanted = [file for file in files if file.endswith(SMALL_FILES)]
        wanted += _weights(files) if with_weights else []
        return Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Problem:
        raise
    except Exception as error:
        if cached := _cached(name, revision):
            return cached
        raise _hub_problem(name, revision, error) from error


def _cached(name: str, revision: str | None) -> Path | None:
    """The cached snapshot, if it has all its weights."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except HFValidationError:
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    shards = _weights(os.listdir(folder))
    # Shards are named like model-00001-of-00004.safetensors.
    if not shards or ("-of-" in shards[0] and len(shards) < int(Path(shards[0]).stem.rpartition("-")[2])):
        return None
    return folder


def _hub_problem(name: str, revision: str | None, error: Exception) -> Problem:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return _unknown(f"{name} is gated.", "Accept its terms on the Hub, and set HF_TOKEN on the pod.")
    if isinstance(error, errors.RevisionNotFoundError):
        return _unknown(f"{name} has no revision {revision}.", "Name one of its commits, tags or branches.")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return _unknown(f"The Hub has no model {name}.", f"{CHECK_NAME} A private one needs HF_TOKEN there.")
    return _unknown(
        f"{name} is not in the pod's cache and could not be fetched from the Hub ({one_line(error)}).",
        "Check the name and the pod's network, or set base_model to a folder on the pod.",
    )


def _require_model(name: str, files: Collection[str]) -> None:
    if "config.json" not in files:
        raise _unknown(f"{name} has no config.json.")
    if not _weights(files):
        raise _unknown(f"{name} has no weights ({' or '.join(WEIGHTS)}).")


def _weights(files: Collection[str]) -> list[str]:
    for pattern in WEIGHTS:
        if found := sorted(file for file in files if fnmatch(file, pattern)):
            return found
    return []


def _unknown(message: str, fix: str = CHECK_NAME) -> Problem:
    return Problem("model.unknown", message, fix)
