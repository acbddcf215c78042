"""Judge a model's answers: as rewards while it trains, and as marks when it is evaluated."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from podgate.trainer.encoding import Prompt


def _discard(*given: Any, **named: Any) -> None:
    """For what a reward function logs where nothing keeps it."""


@dataclass(frozen=True)
class Samples:
    """One sampled answer to each prompt, through its end token if it has one, and what TRL passes beside them."""

    prompts: list[Prompt]
    completion_ids: list[list[int]]
    trainer_state: Any = None
    log_metric: Callable[..., None] = _discard
    log_extra: Callable[..., None] = _discard


# A finite number for each sample, or None for one that cannot be scored.
Reward = Callable[[Samples], list[float | None]]
