"""The model that a run trains: a base or an earlier stage's result, with or without an adapter."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model
from transformers import AutoConfig, set_seed

from podgate.trainer import base_model, devices, ranks
from podgate.trainer.base_model import Pin
from podgate.trainer.problems import Problem

ALL_LINEAR = "all-linear"


def load(
    manifest: dict[str, Any], base: Pin, folder: Path, earlier: Path | None, resumed: Path | None
) -> Any:
    """`folder` holds the base's weights, and `earlier` an adapter to start from."""
    adapter, quantized = manifest["recipe"]["adapter"], manifest["recipe"]["quantization"] == "4bit"
    # A model that is to be sharded may not fit one GPU, so it waits in main memory.
    device = "cpu" if ranks.strategy_of(manifest) in ("fsdp", "zero3") else devices.own(manifest["device"])
    config = _earlier_config(earlier, adapter, base) if earlier else None
    set_seed(manifest["recipe"]["seed"])
    if resumed and not adapter:
        # Trainer's own loading passes over weights that are saved under other names, as experts' are.
        # The checkpoint's config has gained a padding token, whose embedding would stop training.
        original = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        return base_model.load_weights(resumed, "float32", device, original)
    if not adapter:
        model = base_model.load_weights(folder, "float32", device)
        if earlier:
            model = PeftModel.from_pretrained(model, earlier, torch_device=device).merge_and_unload()
        return model.requires_grad_(True)

    model = base_model.load_weights(folder, manifest["dtype"], device, quantized=quantized)
    model = get_peft_model(model, config or _lora(adapter))
    if ranks.strategy_of(manifest) == "fsdp":  # It wants one type in a layer, and computes in the run's own.
        model.float()
    _train_in_float32(model)
    return _restore(model, earlier) if earlier else model


def _restore(model: Any, folder: Path) -> Any:
    loaded = model.load_adapter(str(folder), model.active_adapter, is_trainable=True, torch_device="cpu")
    if strays := [*loaded.missing_keys, *loaded.unexpected_keys]:
        raise _mismatch(folder, f"does not fit the base model, at {strays[0]}")
    return model


def _lora(adapter: dict[str, Any]) -> LoraConfig:
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=adapter["rank"],
        lora_alpha=adapter["alpha"],
        lora_dropout=adapter["dropout"],
        bias=adapter["bias"],
        use_rslora=adapter["rslora"],
        target_modules=adapter["target_modules"] or ALL_LINEAR,
    )


def _earlier_config(folder: Path, adapter: dict[str, Any] | None, base: Pin) -> Any:
    config = PeftConfig.from_pretrained(str(folder))
    named = config.base_model_name_or_path
    # A folder can have another path on another pod, so only Hub names are compared.
    if named and not os.path.isabs(named) and not os.path.isabs(base["name"]):
        if named != base["name"]:
            raise _mismatch(folder, f"was trained on {named}, not {base['name']}")
        if config.revision not in (None, base["revision"]):
            raise _mismatch(folder, f"was trained on revision {config.revision}, not {base['revision']}")
    if not adapter:
        return config
    if not isinstance(config, LoraConfig):
        raise _mismatch(folder, "is not a LoRA adapter")
    found: dict[str, Any] = {"rank": config.r, "alpha": config.lora_alpha, "bias": config.bias}
    found["rslora"] = config.use_rslora
    wanted = dict(adapter)
    if adapter["target_modules"] and adapter["target_modules"] != ALL_LINEAR:
        found["target_modules"] = _modules(config.target_modules)
        wanted["target_modules"] = _modules(adapter["target_modules"])
    for key, value in found.items():
        if value != wanted[key]:
            raise _mismatch(folder, f"has {key} {value}, and the recipe asks for {wanted[key]}")
    config.lora_dropout = adapter["dropout"]
    config.inference_mode = False
    return config


def _modules(targets: Any) -> Any:
    return targets if isinstance(targets, str) else sorted(set(targets))


def _train_in_float32(model: Any) -> None:
    """Half precision would round small updates away. peft sees to this for its matrices, but not for biases."""
    for module in model.modules():
        own = list(module.parameters(recurse=False))
        if any(parameter.requires_grad for parameter in own):
            for parameter in own:
                # A norm's weight and bias must have one type.
                if parameter.requires_grad or parameter.ndim == 1:
                    parameter.data = parameter.data.to(torch.float32)


def _mismatch(folder: Path, difference: str) -> Problem:
    return Problem(
        "adapter.mismatch",
        f"The adapter in {folder} {difference}.",
        "Give this stage the same base model and adapter settings, or `adapter: none` to merge it.",
    )
