"""Sample answers from a policy, and measure its greedy answers on dev data."""

import contextlib
import math
import statistics
from collections.abc import Iterator
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import GenerationConfig, TrainerCallback, TrainerState

from podgate.agent.messages import Settings
from podgate.trainer.encoding import Prompt, chat, in_parts
from podgate.trainer.methods import Loaded
from podgate.trainer.methods.base import Base
from podgate.trainer.models.base_model import language_model
from podgate.trainer.problems import Problem, diverged
from podgate.trainer.scoring import Samples, rewards
from podgate.trainer.scoring.generation import generate

# Prompts and answers that are generated together. Their cache takes far less memory than a backward pass.
BATCH_TOKENS = 16384
UNSCORED_STEPS_IN_A_ROW = 20


class Sampler:
    def __init__(self, loaded: Loaded) -> None:
        self.reward = rewards.load(loaded)
        self.stops = chat.stop_tokens(loaded.tokenizer, loaded.model.generation_config.eos_token_id)
        self._limit = loaded.recipe["train"]["max_new_tokens"]
        longest = max(len(prompt.input_ids) for prompts in loaded.items.values() for prompt in prompts)
        self._batch_size = max(1, BATCH_TOKENS // (longest + self._limit))

    def answers(
        self, trainer: Base, model: Any, prompts: list[Prompt], temperature: float
    ) -> list[list[int]]:
        """Each through its end token, if it has one. A temperature of 0 is greedy."""
        choice: Settings = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {}
        answers = []
        for part in in_parts([prompt.input_ids for prompt in prompts], self._batch_size):
            with generating(trainer), torch.no_grad(), trainer.accelerator.autocast():
                answers += generate(model, part, self._limit, self.stops, disable_compile=True, **choice)
        return answers

    def dev_loss(self, trainer: Base, model: Any) -> float:
        """Minus the mean reward of the greedy answers. Every process calls it."""
        prompts, rank, world = (
            trainer.loaded.items["dev"],
            trainer.args.process_index,
            trainer.args.world_size,
        )
        # Shares are equal, because a sharded model runs only when all processes run it.
        places = range(rank, math.ceil(len(prompts) / world) * world, world)
        scores: list[float | None] = []
        for part in in_parts([prompts[at % len(prompts)] for at in places], self._batch_size):
            trainer.beat_on_dev()
            scores += self.reward(Samples(part, self.answers(trainer, model, part, 0), trainer.state))
        own = [score for at, score in zip(places, scores, strict=True) if at < len(prompts)]
        if not (scored := [score for score in gather_object(own) if score is not None]):
            raise _unscored("every dev row")
        return 0.0 - statistics.fmean(scored)


class RequireRewards(TrainerCallback):
    """A function may leave samples unscored. A run in which it scores none would end well and learn nothing."""

    def __init__(self) -> None:
        self._unscored = 0

    def on_log(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if "loss" in kwargs["logs"]:
            self._unscored = self._unscored + 1 if kwargs["logs"].get("reward") is None else 0
        if self._unscored >= UNSCORED_STEPS_IN_A_ROW:
            raise _unscored(f"every sample of {self._unscored} steps in a row")

    def on_train_end(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if all(logs.get("reward") is None for logs in state.log_history):
            raise _unscored("every sample")


@contextlib.contextmanager
def generating(trainer: Base) -> Iterator[None]:
    """Each token is a heartbeat, and the model's own generation_config fills in nothing that is left unset."""

    def check(module: Any, inputs: Any, logits: torch.Tensor) -> None:
        # On CUDA, sampling from these would end in a device-side assert that names no cause.
        if not logits.isfinite().all():
            raise diverged(f"The model's output is not finite after step {trainer.state.global_step}.")

    model = language_model(trainer.model)
    own, model.generation_config = model.generation_config, GenerationConfig()
    try:
        with (
            model.get_input_embeddings().register_forward_hook(lambda *_: trainer.beat()),
            model.get_output_embeddings().register_forward_hook(check),
        ):
            yield
    finally:
        model.generation_config = own


def disable_dropout(model: Any) -> None:
    """Attention often keeps its rate as a plain number. The config, which is saved, stays as it is."""
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        for name, value in list(vars(module).items()):
            if isinstance(value, float) and ("dropout" in name or "jitter" in name):
                setattr(module, name, 0.0)


def _unscored(what: str) -> Problem:
    return Problem(
        "reward.unscored",
        f"The reward function returned None for {what}.",
        "Have it return a number, or leave out the rows that it cannot score.",
    )
