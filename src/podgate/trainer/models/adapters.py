"""Which of a model's weights a run trains. The probe asks a model with no weights, and so can tell before the gate."""

import functools
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftConfig, get_peft_model

from podgate.agent.messages import Adapter, Pin, Recipe
from podgate.trainer.models import score_head
from podgate.trainer.problems import Problem, one_line

# Names by which recipes ask for a feed-forward block, which in a mixture of experts is one tensor for them all.
FEED_FORWARD = {"gate_proj", "up_proj", "down_proj", "gate_up_proj", "w1", "w2", "w3"}


def other_parts(model: Any) -> list[str]:
    """The modules that text never passes through, such as a vision tower. They stay frozen."""
    if model.config.get_text_config() is model.config:
        return []
    names = {module: name for name, module in model.named_modules()}
    used = [names[module] for module in (model.get_decoder(), _head(model))]

    def beside(parent: Any) -> list[str]:
        found = []
        for child in parent.children():
            if any(name.startswith(f"{names[child]}.") for name in used):
                found += beside(child)
            elif names[child] not in used and list(child.parameters()):
                found.append(names[child])
        return found

    return beside(model)


def unfreeze(model: Any) -> Any:
    """For a full fine-tune."""
    model.requires_grad_(True)
    for name in other_parts(model):
        model.get_submodule(name).requires_grad_(False)
    return model


def attach(model: Any, adapter: Adapter, earlier: Any = None) -> Any:
    """`earlier` is the config of an adapter that is to be trained on."""
    named, others, kept = adapter["target_modules"], other_parts(model), adapter.get("modules_to_save", [])
    wants_experts = not named or FEED_FORWARD & {name.rpartition(".")[2] for name in named}
    experts = _experts(model) if wants_experts else []
    if experts and adapter.get("dora"):
        fix = "Leave `dora` out, or name only attention in adapter.target_modules, such as [q_proj, v_proj]."
        raise Problem("config.invalid", "peft has no DoRA for a model's experts.", fix)
    for name in kept:
        if not any(module == name or module.endswith(f".{name}") for module, _ in model.named_modules()):
            message = f"adapter.modules_to_save names {name}, and the model has no such module."
            raise Problem("config.invalid", message, "Most models call them embed_tokens and lm_head.")
    config = earlier or LoraConfig(
        task_type="CAUSAL_LM",
        r=adapter["rank"],
        lora_alpha=adapter["alpha"],  # type: ignore[arg-type]
        bias=adapter["bias"],
        use_rslora=adapter["rslora"],
        use_dora=adapter.get("dora", False),
        modules_to_save=list(kept) or None,
        ensure_weight_tying=_ties_what_is_kept(model, kept),
        target_modules=named or "all-linear",
        target_parameters=experts or None,
        exclude_modules=rf"({'|'.join(map(re.escape, others))})(\..*)?" if others else None,
    )
    config.lora_dropout = 0.0 if experts else adapter["dropout"]  # peft cannot drop out an expert's input.
    config.inference_mode = False
    if score_head.is_on(model):
        config.task_type = "SEQ_CLS"  # peft then trains and saves the head whole.
    try:
        model = get_peft_model(model, config)
    except ValueError as error:
        message = f"The adapter does not fit this model ({one_line(error)})."
        raise Problem(
            "config.invalid", message, "Correct adapter.target_modules, or leave it out."
        ) from error
    # TRL adds a frozen copy as the reference. It is made again at a resume, and ZeRO-3 could not save it.
    model.save_pretrained = functools.partial(model.save_pretrained, selected_adapters=["default"])
    return model


def describe(model: Any, recipe: Recipe) -> str:
    """What `model`, as yet without an adapter, would train."""
    adapter = recipe["adapter"]
    frozen = ", ".join(name.rpartition(".")[2] for name in other_parts(model))
    frozen = frozen and f"; frozen: {frozen}"
    if not adapter:
        return f"all weights{frozen}"
    kept = [*adapter.get("modules_to_save", []), *["score"] * score_head.is_on(model)]
    if recipe["resources"]["strategy"] == "fsdp" and _ties_what_is_kept(model, kept):
        message = "FSDP cannot shard tied embeddings that adapter.modules_to_save names."
        raise Problem("config.invalid", message, "Use the strategy zero3 or ddp.")
    model = attach(model, adapter)
    layers: Counter[str] = Counter()
    for name, module in model.named_modules():
        if hasattr(module, "lora_A"):
            own = name.replace(".base_layer", "").rpartition(".")[2]
            layers[f"{own}.{module.parameter_name}" if hasattr(module, "parameter_name") else own] += 1
    whole = f"; whole: {', '.join(kept)}" if kept else ""
    no_dropout = adapter["dropout"] and not model.peft_config["default"].lora_dropout
    told = ", ".join(f"{name} ({count})" for name, count in layers.items())
    return told + whole + frozen + "; with no dropout, which experts cannot take" * bool(no_dropout)


def earlier_config(folder: Path, adapter: Adapter | None, base: Pin) -> Any:
    config = PeftConfig.from_pretrained(str(folder))
    named = config.base_model_name_or_path
    # A folder can have another path on another pod, so only Hub names are compared.
    if named and not os.path.isabs(named) and not os.path.isabs(base["name"]):
        if named != base["name"]:
            raise mismatch(folder, f"was trained on {named}, not {base['name']}")
        if config.revision not in (None, base["revision"]):
            raise mismatch(folder, f"was trained on revision {config.revision}, not {base['revision']}")
    if not adapter:
        return config
    if not isinstance(config, LoraConfig):
        raise mismatch(folder, "is not a LoRA adapter")
    found: dict[str, object] = {"rank": config.r, "alpha": config.lora_alpha, "bias": config.bias}
    found.update(rslora=config.use_rslora, dora=config.use_dora)
    wanted = {"dora": False, **adapter}
    if adapter["target_modules"] and not config.target_parameters:
        found["target_modules"] = _modules(config.target_modules)
        wanted["target_modules"] = _modules(adapter["target_modules"])
    for key, value in found.items():
        if value != wanted[key]:
            raise mismatch(folder, f"has {key} {value}, and the recipe asks for {wanted[key]}")
    return config


def mismatch(folder: Path, difference: str) -> Problem:
    return Problem(
        "adapter.mismatch",
        f"The adapter in {folder} {difference}.",
        "Give this stage the same base model and adapter settings, or `adapter: none` to merge it.",
    )


def _head(model: Any) -> Any:
    return model.score if score_head.is_on(model) else model.get_output_embeddings()


def _experts(model: Any) -> list[str]:
    stacked = (
        name
        for name, weight in model.named_parameters()
        if len(getattr(weight, "ds_shape", weight.shape)) == 3
    )
    return sorted({".".join(name.split(".")[-2:]) for name in stacked if name.split(".")[-2] == "experts"})


def _ties_what_is_kept(model: Any, kept: list[str]) -> bool:
    """Trained apart, tied embeddings could be neither merged nor loaded as one."""
    ends = (model.get_input_embeddings(), _head(model))
    is_kept = any(name.endswith(tuple(kept)) for name, module in model.named_modules() if module in ends)
    return is_kept and ends[0].weight is ends[1].weight


def _modules(targets: Any) -> Any:
    return targets if isinstance(targets, str) else sorted(set(targets))
