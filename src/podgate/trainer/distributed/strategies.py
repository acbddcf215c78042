"""A run's strategy: its arguments for transformers' Trainer, and how a model is loaded under it."""

import contextlib
import math
import os
from collections.abc import Iterator
from typing import Any

from accelerate import DistributedType, PartialState
from accelerate.utils import fsdp2_prepare_model, gather_object
from transformers import TrainerCallback, TrainingArguments
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from podgate.agent.messages import Manifest, ParametersHeld, Settings
from podgate.trainer import devices
from podgate.trainer.distributed import ranks
from podgate.trainer.problems import Problem

FSDP = {"version": 2, "state_dict_type": "FULL_STATE_DICT", "cpu_ram_efficient_loading": True}


def arguments(manifest: Manifest) -> Settings:
    """Each sharded strategy gathers whole weights on the first process when it saves."""
    strategy = ranks.strategy_of(manifest)
    if strategy not in ranks.SHARDED:
        return {"ddp_find_unused_parameters": False} if ranks.is_launched() else {}
    found = {"fsdp": True, "fsdp_config": {**FSDP}} if strategy == "fsdp" else {"deepspeed": _zero(strategy)}
    if manifest["device"] == "cpu":
        # Left to itself on a CPU, accelerate would run every strategy as DDP.
        os.environ["DS_ACCELERATOR"] = "cpu"
        kind = DistributedType.MULTI_GPU if strategy == "fsdp" else DistributedType.DEEPSPEED
        PartialState(cpu=True).distributed_type = kind
        if strategy != "fsdp":
            import deepspeed

            deepspeed.init_distributed("gloo")
        found["accelerator_config"] = {"use_configured_state": True}
    return found


@contextlib.contextmanager
def loading(manifest: Manifest, settings: Settings) -> Iterator[str | None]:
    """The device to load a model onto, such that no process but FSDP's first ever holds all of it."""
    strategy = ranks.strategy_of(manifest)
    if strategy == "fsdp":  # The first process sends each other its part.
        yield "meta" if ranks.rank() else "cpu"
    elif strategy == "zero3":
        # While these live, transformers shards each layer as it makes it. A reward model must not be.
        alive = TrainingArguments(**{**settings, **arguments(manifest), "report_to": []})
        yield None
        del alive
        unset_hf_deepspeed_config()
    else:
        yield devices.own(manifest["device"])


def shard_reference(model: Any, accelerator: Any) -> Any:
    """Under FSDP, and in place. TRL would shard it as if every process had its weights."""
    return fsdp2_prepare_model(accelerator, model).eval()


class Shards(TrainerCallback):
    """Counts the parameters that each process holds, and ends a run that was to be sharded and is not."""

    def __init__(self, manifest: Manifest, model: Any) -> None:
        self._manifest, self._loaded = manifest, _held(model)
        self.record: list[ParametersHeld] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        strategy, model = ranks.strategy_of(self._manifest), kwargs["model"]
        self.record = gather_object([{"loaded": self._loaded, "trained": _held(model)}])
        whole = sum(map(count, model.parameters()))
        if (
            strategy in ("fsdp", "zero3")
            and args.world_size > 1
            and any(one["trained"] >= whole for one in self.record)
        ):
            message = f"{strategy} was asked for, and a process holds the whole model."
            raise Problem("train.not_sharded", message, "Use `trainer_venv: managed`, or the strategy ddp.")


def count(tensor: Any) -> int:
    """Of the whole tensor, also where ZeRO-3 has sharded it or bitsandbytes has packed it."""
    if packed := getattr(tensor, "quant_state", None):
        return math.prod(packed.shape)
    return int(getattr(tensor, "ds_numel", tensor.numel()))


def _held(model: Any) -> int:
    parts = (
        w.to_local() if hasattr(w, "to_local") else getattr(w, "ds_tensor", w) for w in model.parameters()
    )
    return sum(part.numel() for part in parts if not part.is_meta)


def _zero(strategy: str) -> Settings:
    """Trainer fills in what is "auto", and gives DeepSpeed its own optimizer, so nothing is compiled."""
    stage = int(strategy.removeprefix("zero"))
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
