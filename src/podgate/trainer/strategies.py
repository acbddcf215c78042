"""A run's strategy as arguments for transformers' Trainer."""

from __future__ import annotations

from typing import Any

from podgate.trainer import ranks


def arguments(manifest: dict[str, Any]) -> dict[str, Any]:
    """Each sharded strategy gathers whole weights on the first process when it saves."""
    strategy = ranks.strategy_of(manifest)
    if strategy == "fsdp":
        return {"fsdp": True, "fsdp_config": {"version": 2, "state_dict_type": "FULL_STATE_DICT"}}
    if strategy in ranks.SHARDED:
        return {"deepspeed": _zero(int(strategy[-1]))}
    return {"ddp_find_unused_parameters": False} if ranks.is_launched() else {}


def _zero(stage: int) -> dict[str, Any]:
    """Trainer fills in what is "auto", and gives DeepSpeed its own optimizer, so nothing is compiled."""
    gather = {"stage3_gather_16bit_weights_on_model_save": True} if stage == 3 else {}
    return {
        "zero_optimization": {"stage": stage, **gather},
        "zero_allow_untested_optimizer": True,
        "bf16": {"enabled": "auto"},
        "fp16": {"enabled": "auto"},
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "train_batch_size": "auto",
        "train_micro_batch_size_per_gpu": "auto",
    }
