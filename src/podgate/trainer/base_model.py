"""Load a model's tokenizer and weights."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from podgate.trainer.model_files import Pin, fetch, pin, unknown
from podgate.trainer.problems import one_line

__all__ = ["Pin", "fetch", "load_tokenizer", "load_weights", "pin"]


def load_tokenizer(name: str, folder: Path) -> Any:
    from transformers import AutoConfig, AutoTokenizer

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    except Exception as error:
        raise unknown(f"transformers cannot read {name} ({one_line(error)}).") from error
    return tokenizer


def load_weights(
    folder: Path, dtype: str, device: str | None, config: Any = None, *, quantized: bool = False
) -> Any:
    """On the device "meta", only the shapes are made, and the folder needs no weights."""
    import transformers
    from accelerate import init_empty_weights
    from transformers.utils.quantization_config import BitsAndBytesConfig, Mxfp4Config

    own = config or transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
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
    more: dict[str, Any] = {}
    if (getattr(own, "quantization_config", None) or {}).get("quant_method") == "mxfp4":
        more["quantization_config"] = Mxfp4Config(dequantize=True)  # gpt-oss's kernels have no backward.
    if quantized:
        more["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    model: Any = kind.from_pretrained(
        folder, config=config, dtype=dtype, device_map=device, trust_remote_code=False, **more
    )
    for module in model.modules():
        # On some CPUs, bitsandbytes would repack a layer for good, for inference, when it first runs in eval mode.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model
