"""How long a run will take on its card, and how much of the card it has used."""

import statistics
import time
from collections.abc import Sequence
from typing import Any

import torch
from trl.trainer.utils import get_peak_flops

from podgate.agent.messages import Speed
from podgate.trainer.distributed import ranks
from podgate.trainer.distributed.strategies import count
from podgate.trainer.encoding import Item
from podgate.trainer.methods import Loaded, settings

# For a guess at a run's length only.
USUAL_SHARE, UNKNOWN_PEAK = 0.35, 1e14


class Speedometer:
    """The first step warms up and compiles, so it counts only while it is the only one."""

    def __init__(self, loaded: Loaded) -> None:
        self._flops, self._peak = flops_a_token(loaded.model), peak_flops(loaded)
        self._steps, self._began, self._seconds, self._tokens, self._computed = 0, 0.0, 0.0, 0.0, 0.0

    def start(self) -> None:
        self._began = self._began or time.monotonic()

    def stop(self, row_tokens: float, computed_tokens: float) -> Speed:
        """The share counts only the tokens that were computed, so sharing does not lift it."""
        if self._steps == 1:
            self._seconds = self._tokens = self._computed = 0
        self._steps, self._seconds, self._began = (
            self._steps + 1,
            self._seconds + time.monotonic() - self._began,
            0,
        )
        self._tokens, self._computed = self._tokens + row_tokens, self._computed + computed_tokens
        share = self._computed * self._flops / self._seconds / self._peak if self._peak else None
        return Speed(tokens_a_second=self._tokens / self._seconds, share_of_peak=share)


def peak_flops(loaded: Loaded) -> float | None:
    """Of all the run's cards, by their maker's figure."""
    on_a_card = loaded.manifest["device"] == "cuda"
    one = get_peak_flops(torch.cuda.get_device_name(), loaded.manifest["dtype"]) if on_a_card else None
    return one and one * ranks.world_size(loaded.manifest)


def card_bytes(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).total_memory) if device.type == "cuda" else 0


def flops_a_token(model: Any) -> float:
    """Two for each weight forwards, two backwards, and two more if it is trained. Of experts, those that are used.

    Attention, the output layer and DPO's reference are left out, so a share of the peak is a lower bound.
    """
    config = model.config.get_text_config()
    experts = getattr(config, "num_experts", None) or getattr(config, "num_local_experts", None)
    used = getattr(config, "num_experts_per_tok", None)
    routed = used / experts if isinstance(used, int) and isinstance(experts, int) else 1
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    tables = {id(weight) for layer in ends if layer is not None for weight in layer.parameters()}
    return sum(
        count(weight) * (6 if weight.requires_grad else 4) * (routed if ".experts." in name else 1)
        for name, weight in model.named_parameters()
        if id(weight) not in tables
    )


def expected_seconds(loaded: Loaded, items: Sequence[Item]) -> float:
    """On a CPU it is 0, since podgate compiles nothing there by itself."""
    if loaded.manifest["device"] != "cuda":
        return 0
    train = loaded.recipe["train"]
    rows = train["max_steps"] * train["batch_size"] if train["max_steps"] else train["epochs"] * len(items)
    tokens = statistics.fmean(sum(len(side.input_ids) for side in item.sequences) for item in items)
    work = rows * (tokens + settings.sampled_tokens(loaded.recipe)) * flops_a_token(loaded.model)
    return work / (USUAL_SHARE * (peak_flops(loaded) or UNKNOWN_PEAK))
