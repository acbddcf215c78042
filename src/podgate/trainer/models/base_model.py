"""Load a model's tokenizer and weights, and give it its inputs."""

import inspect
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoConfig, AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils.quantization_config import BitsAndBytesConfig, Mxfp4Config

from podgate.agent.files import read_json
from podgate.agent.messages import Settings
from podgate.trainer.encoding import IGNORED, Example
from podgate.trainer.models import score_head
from podgate.trainer.models.model_files import unknown
from podgate.trainer.problems import one_line


def load_tokenizer(name: str, folder: Path) -> Any:
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer = tokenizer_in(folder, config)
    except Exception as error:
        raise unknown(f"transformers cannot read {name} ({one_line(error)}).") from error
    return tokenizer


def tokenizer_in(folder: Path, config: Any) -> Any:
    """transformers rebuilds GPT-2's kind without the file's own first steps, such as SmolLM2's splitting of digits."""
    tokenizer = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    built = getattr(getattr(tokenizer, "backend_tokenizer", None), "pre_tokenizer", None)
    if isinstance(built, ByteLevel):
        own = (read_json(str(folder / "tokenizer.json")) or {}).get("pre_tokenizer") or {}
        if len(own.get("pretokenizers", ())) > 1:
            return PreTrainedTokenizerFast.from_pretrained(folder)
    return tokenizer


def context_of(config: Any) -> float:
    """The most tokens that the model reads."""
    return getattr(config.get_text_config(), "max_position_embeddings", None) or math.inf


def context_at(folder: Path) -> float:
    return context_of(AutoConfig.from_pretrained(folder, trust_remote_code=False))


def load_weights(
    folder: Path,
    dtype: str,
    device: str | None,
    config: Any = None,
    *,
    quantized: bool = False,
    scores: bool = False,
) -> Any:
    """On the device "meta", only the shapes are made, and the folder needs no weights. `scores` is for a reward model."""
    own = config or AutoConfig.from_pretrained(folder, trust_remote_code=False)
    more: Settings = {}
    if (getattr(own, "quantization_config", None) or {}).get("quant_method") == "mxfp4":
        more["quantization_config"] = Mxfp4Config(dequantize=True)  # gpt-oss's kernels have no backward.
    if quantized:
        more["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    if scores:
        return _trainable(score_head.load(folder, own, dtype, device, **more))
    if score_head.is_saved_in(own):
        raise unknown(f"{folder} is a reward model or a classifier, which writes no text.")
    is_causal = type(own) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    kind: Any = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForImageTextToText
    if not is_causal and type(own) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        raise unknown(f"A model of the type {own.model_type} is no causal language model.")
    if device == "meta":
        with init_empty_weights(include_buffers=False):
            empty = kind.from_config(own, dtype=dtype, trust_remote_code=False)
        empty.tie_weights()
        if (folder / "generation_config.json").exists():
            empty.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        return empty
    model = kind.from_pretrained(
        folder, config=config, dtype=dtype, device_map=device, trust_remote_code=False, **more
    )
    return _trainable(model)


def _trainable(model: Any) -> Any:
    for module in model.modules():
        # On some CPUs, bitsandbytes would repack a layer for good, for inference, when it first runs in eval mode.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model


def language_model(model: Any) -> Any:
    """The transformers model inside peft's wrapper. Its layers still run the adapter."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def selects_logits(model: Any) -> bool:
    return "logits_to_keep" in inspect.signature(language_model(model).forward).parameters


def padded(rows: list[list[int]], filler: int, device: torch.device) -> torch.Tensor:
    width = max(map(len, rows))
    return torch.tensor([row + [filler] * (width - len(row)) for row in rows], device=device)


def batch_of(examples: Sequence[Example], device: torch.device) -> dict[str, torch.Tensor]:
    return {
        "input_ids": padded([one.input_ids for one in examples], 0, device),
        "attention_mask": padded([[1] * len(one.input_ids) for one in examples], 0, device),
        "labels": padded([one.labels for one in examples], IGNORED, device),
    }
