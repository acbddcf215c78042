"""KTO on answers that are labelled good or bad, as TRL's KTOTrainer. The reference is the stage's starting policy."""

from typing import Any

import torch
from transformers import TrainerCallback
from trl.trainer.kto_config import KTOConfig
from trl.trainer.kto_trainer import KTOTrainer
from trl.trainer.utils import pad

from podgate.agent.messages import Recipe, Settings
from podgate.trainer.encoding import IGNORED, Example, Scored
from podgate.trainer.methods import Loaded
from podgate.trainer.methods.batched import Batched, require_batchable
from podgate.trainer.models.base_model import language_model

Config = KTOConfig
LOSS_TYPES = ("kto", "apo_zero_unpaired")


class Trainer(Batched, KTOTrainer):
    def __init__(self, loaded: Loaded, reference: Any, callbacks: list[TrainerCallback]) -> None:
        config = configure(loaded.recipe, loaded.arguments)
        asked = config.train_sampling_strategy, config.per_device_train_batch_size
        # TRL insists on these for its own mismatching of rows, which `batch_of` replaces.
        config.train_sampling_strategy, config.per_device_train_batch_size = "sequential", 2
        super().__init__(loaded, args=config, ref_model=reference, callbacks=callbacks)
        config.train_sampling_strategy, config.per_device_train_batch_size = asked

    def batch_of(self, items: list[Scored], before: Scored) -> dict[str, torch.Tensor]:
        """TRL's collator would score all that follows the prompt, and so also the tool results within an answer."""
        own = [item.example for item in items]
        batch = {**self._padded(own, ""), "label": torch.tensor([bool(item.reward) for item in items])}
        if (
            self.calculate_KL
        ):  # As in TRL, each prompt gets the answer of the row before it in the micro-batch.
            others = [own[-1], *own[:-1]] if own[1:] else [before.example]
            batch |= self._padded(list(map(self._mismatched, own, others)), "KL_")
        return batch

    def _mismatched(self, asking: Example, answering: Example) -> Example:
        end, start, most = (
            _answer_at(asking),
            _answer_at(answering),
            self.loaded.recipe["train"]["max_length"],
        )
        return Example(
            (asking.input_ids[:end] + answering.input_ids[start:])[:most],
            (asking.labels[:end] + answering.labels[start:])[:most],
        )

    def _padded(self, examples: list[Example], prefix: str) -> dict[str, torch.Tensor]:
        tokens = [torch.tensor(one.input_ids) for one in examples]
        columns = {
            "input_ids": tokens,
            "attention_mask": [torch.ones_like(row) for row in tokens],
            "completion_mask": [(torch.tensor(one.labels) != IGNORED).long() for one in examples],
        }
        multiple = self.args.pad_to_multiple_of
        return {prefix + name: pad(rows, 0, "right", multiple) for name, rows in columns.items()}


def configure(recipe: Recipe, arguments: Settings) -> KTOConfig:
    # TRL's default is sequential, on rows that it has shuffled once.
    usual: Settings = {"train_sampling_strategy": "random", "max_length": None}
    config = KTOConfig(**{**usual, **arguments, **recipe["train"]["settings"]})
    require_batchable(recipe, config)
    if config.loss_type not in LOSS_TYPES:
        raise ValueError(f"loss_type must be one of {', '.join(LOSS_TYPES)}, not {config.loss_type!r}")
    if config.loss_type == "kto" and recipe["train"]["batch_size"] < 2:
        raise ValueError("its KL term needs a batch_size of at least 2")
    if min(config.beta, config.desirable_weight, config.undesirable_weight) <= 0:
        raise ValueError("beta, desirable_weight and undesirable_weight must be above 0")
    if config.sync_ref_model or config.precompute_ref_log_probs:
        raise ValueError("it takes neither sync_ref_model nor precompute_ref_log_probs")
    return config


def build_trainer(loaded: Loaded, callbacks: list[TrainerCallback]) -> Any:
    adapter = loaded.recipe["adapter"]
    # TRL copies an adapter before Trainer resumes it. But trained biases belong to the base model.
    separate = not adapter or adapter["bias"] != "none"
    reference = language_model(loaded.starting_model()).requires_grad_(False).eval() if separate else None
    return Trainer(loaded, reference, callbacks)


def _answer_at(example: Example) -> int:
    return next(at for at, label in enumerate(example.labels) if label != IGNORED)
