"""All that the trainer overrides or reads of what TRL and transformers keep private. None has a public hook.

tests/trainer/test_upstream.py names whichever of them changes, and any that is used outside this file.
"""

import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

# What a mixin calls on itself comes from the Trainer that it goes before, among a class's bases.
Mixin: Any = object


class EncodedPairs(Mixin):  # type: ignore[misc]
    """For the DPO, KTO and reward trainers, which unlike SFT's cannot be told that their rows are tokens already."""

    def _prepare_dataset(self, dataset: Any, *arguments: Any, **options: Any) -> Any:
        return dataset


class EncodedPrompts(Mixin):  # type: ignore[misc]
    """For GRPOTrainer, whose own encoding would leave out a row's tools. Its `rollout_func` would also
    replace its sampling, and with that the recipe's settings for it."""

    prompt_ids: list[list[int]]  # Of the rows that it is about to sample from.

    def _tokenize_prompts(self, prompts: list[Any]) -> Any:
        return self.prompt_ids, None, {}  # The rest is for images.


@contextlib.contextmanager
def samples_in_order() -> Iterator[None]:
    """GRPOTrainer shuffles a step's samples among its micro-batches, which parts those of one prompt."""
    with mock.patch.multiple(
        "trl.trainer.grpo_trainer",
        shuffle_sequence_dict=lambda batch: batch,
        permute_sequence_dict=lambda batch, _: batch,
    ):
        yield


def output_layer(scores: Callable[..., Any]) -> contextlib.AbstractContextManager[Any]:
    """Meanwhile, TRL's fused head calls that in place of its own kernel."""
    return mock.patch("trl.trainer.utils._ChunkedLogProbFunction", types.SimpleNamespace(apply=scores))


def allow_recompiling() -> None:
    """Each size of forest is compiled with and without gradients, which is more than torch's 8 kinds."""
    from torch._dynamo import config

    config.recompile_limit = max(config.recompile_limit, 128)


def unlogged_metrics(trainer: Any) -> dict[str, list[float]]:
    """Where SFTTrainer and DPOTrainer collect each pass's metrics, of which they log the mean."""
    metrics: dict[str, list[float]] = trainer._metrics["train" if trainer.model.training else "eval"]
    return metrics


def tokens_trained(trainer: Any) -> int:
    return int(trainer._total_train_tokens)


def on_device(trainer: Any, inputs: Any) -> Any:
    return trainer._prepare_inputs(inputs)


def attention_of(model: Any) -> str:
    return str(model.config.get_text_config()._attn_implementation)


def has_own_attention(model: Any) -> bool:
    return not model._can_set_attn_implementation()
