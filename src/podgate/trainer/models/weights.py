"""The model that a run trains: a base or an earlier stage's result, with or without an adapter."""

import contextlib
import functools
from pathlib import Path
from typing import Any

import torch
from peft import get_peft_model, get_peft_model_state_dict, load_peft_weights, set_peft_model_state_dict
from peft.tuners.tuners_utils import BaseTunerLayer
from transformers import AutoConfig, set_seed

from podgate.agent.messages import Manifest, Pin, Settings
from podgate.trainer.distributed import strategies
from podgate.trainer.methods import makes_scores
from podgate.trainer.models import adapters, base_model


def load(
    manifest: Manifest,
    settings: Settings,
    base: Pin,
    folder: Path,
    earlier: Path | None,
    resumed: Path | None,
) -> Any:
    """`folder` holds the base's weights, and `earlier` an adapter to start from."""
    adapter, quantized = manifest["recipe"]["adapter"], manifest["recipe"]["quantization"] == "4bit"
    config = adapters.earlier_config(earlier, adapter, base) if earlier else None
    scores = makes_scores(manifest["recipe"])
    read, restore = functools.partial(base_model.load_weights, scores=scores), _layers if scores else _restore
    with strategies.loading(manifest, settings) as device:
        set_seed(manifest["recipe"]["seed"])
        # A process that has only the shapes is sent the first one's weights later, an earlier adapter's among them.
        earlier = None if device == "meta" else earlier
        if adapter:
            model = read(folder, manifest["dtype"], device, quantized=quantized)
            model = adapters.attach(model, adapter, config)
            _train_in_float32(model)
            return restore(model, earlier) if earlier else model
        if resumed:
            # Trainer's own loading passes over weights that are saved under other names, as experts' are.
            # The checkpoint's config has gained a padding token, whose embedding would stop training.
            original = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            return adapters.unfreeze(read(resumed, "float32", device, original))
        model = read(folder, "float32", device)
        if config and earlier:
            config.inference_mode = False
            config.task_type = None if scores else config.task_type
            model = _merged(restore(get_peft_model(model, config), earlier))
        return adapters.unfreeze(model)


def _restore(model: Any, folder: Any) -> Any:
    with _gathered([weight for weight in model.parameters() if weight.requires_grad]):
        loaded = model.load_adapter(str(folder), model.active_adapter, is_trainable=True, torch_device="cpu")
    if strays := [*loaded.missing_keys, *loaded.unexpected_keys]:
        raise adapters.mismatch(folder, f"does not fit the base model, at {strays[0]}")
    return model


def _layers(model: Any, folder: Any) -> Any:
    """A chat model's adapter, onto a reward model. That has a score head in place of lm_head."""
    saved = {k: v for k, v in load_peft_weights(str(folder), "cpu").items() if ".lm_head." not in k}
    own = get_peft_model_state_dict(model, save_embedding_layers=False)
    if strays := sorted(name for name in saved.keys() ^ own.keys() if ".score." not in name):
        raise adapters.mismatch(folder, f"does not fit the base model, at {strays[0]}")
    set_peft_model_state_dict(model, own | saved)
    return model


def _merged(model: Any) -> Any:
    """A layer at a time, which is all that ZeRO-3 has room for."""
    layers: list[Any] = [module for module in model.modules() if isinstance(module, BaseTunerLayer)]
    for layer in layers:
        with _gathered(list(layer.parameters())):
            layer.merge()
    return model.unload()


def _gathered(weights: list[Any]) -> Any:
    if not (sharded := [weight for weight in weights if hasattr(weight, "ds_id")]):
        return contextlib.nullcontext()
    import deepspeed

    return deepspeed.zero.GatheredParameters(sharded, modifier_rank=0)


def _train_in_float32(model: Any) -> None:
    """Half precision would round small updates away. peft sees to this for its matrices, but not for biases."""
    for module in model.modules():
        own = list(module.parameters(recurse=False))
        if any(parameter.requires_grad for parameter in own):
            for parameter in own:
                # A norm's weight and bias must have one type.
                if parameter.requires_grad or parameter.ndim == 1:
                    parameter.data = parameter.data.to(torch.float32)
    for parameter in model.parameters():
        if parameter.requires_grad and parameter.is_meta:  # TRL copies an adapter, to have a reference.
            torch.utils.swap_tensors(parameter, torch.nn.Parameter(torch.zeros_like(parameter, device="cpu")))
