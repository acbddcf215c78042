"""Group relative policy optimisation, as TRL's GRPOTrainer on our prompts, rewards and reference."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from unittest import mock

from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl.models.utils import unwrap_model_for_generation
from trl.trainer import grpo_trainer
from trl.trainer.grpo_config import GRPOConfig

from podgate.trainer import rewards, sampling, strategies
from podgate.trainer.encoding import Prompt
from podgate.trainer.methods import Loaded
from podgate.trainer.step_rows import StepRows
from podgate.trainer.tree import language_model

Config = GRPOConfig

ONE_ROLLOUT = "a step is one update on fresh samples of train.batch_size prompts"
REFUSED = {
    "generation_batch_size": ONE_ROLLOUT,
    "steps_per_generation": ONE_ROLLOUT,
    "num_generations_eval": "each dev row gets one greedy answer",
    "reward_weights": "a recipe has one reward",
    "sync_ref_model": "the reference is the stage's starting policy",
}


def configure(recipe: dict[str, Any], arguments: dict[str, Any]) -> GRPOConfig:
    """A step has `batch_size` prompts, and so `num_generations` times as many samples."""
    settings = recipe["train"]["settings"]
    for name, reason in REFUSED.items():
        if settings.get(name):
            raise ValueError(f"{name} cannot be set: {reason}")
    if settings.get("num_iterations", 1) != 1:
        raise ValueError(f"num_iterations must be 1: {ONE_ROLLOUT}")
    generations = settings.get("num_generations", GRPOConfig.num_generations)
    if not isinstance(generations, int) or generations < 2:
        raise ValueError("num_generations must be 2 or more, since a prompt's samples are compared")
    if settings.get("temperature", 1) <= 0 or settings.get("beta", 0) < 0:
        raise ValueError("temperature must be above 0, and beta 0 or more")
    if settings.get("beta") and recipe["adapter"] and recipe["adapter"]["bias"] != "none":
        raise ValueError(
            "with beta, adapter.bias must be none, or the reference would share the trained biases"
        )
    own = {
        "max_completion_length": recipe["train"]["max_new_tokens"],
        "gradient_accumulation_steps": arguments["gradient_accumulation_steps"] * generations,
    }
    return GRPOConfig(**{"disable_dropout": True, **arguments, **settings, **own})


def build_trainer(loaded: Loaded, callbacks: list[TrainerCallback]) -> Any:
    # Loaded before the config is made: from then on, ZeRO-3 would shard a reward model as it loads.
    reward = rewards.load(loaded)
    is_whole = loaded.recipe["train"]["settings"].get("beta") and not loaded.recipe["adapter"]
    reference = loaded.starting_model() if is_whole else None
    trained = [(weight, weight.data) for weight in loaded.model.parameters() if weight.requires_grad]
    # TRL copies an adapter as it is now, but would load a whole reference by the model's path. That is a
    # checkpoint after a resume, and lacks an earlier stage's merged adapter.
    with (
        mock.patch.object(grpo_trainer, "create_model_from_path", return_value=reference),
        strategies.sharing_out_references(grpo_trainer),
    ):
        trainer = Trainer(loaded, reward, callbacks)
    if loaded.recipe["quantization"] != "none":  # TRL rounds a 4-bit model's adapter to bfloat16.
        for weight, data in trained:
            weight.data = data
    return trainer


class Groups(StepRows):
    """Each prompt once for each of its samples, as the rows that TRL takes."""

    def __iter__(self) -> Iterator[list[Any]]:
        for share in super().__iter__():
            yield [
                {"prompt": one.messages, "item": one}
                for one in share
                for _ in range(self.args.num_generations)
            ]


class Trainer(grpo_trainer.GRPOTrainer):
    args: Any
    model: Any

    def __init__(self, loaded: Loaded, reward: rewards.Reward, callbacks: list[TrainerCallback]) -> None:
        self._loaded, self._reward, self._sampler = loaded, reward, sampling.Sampler(loaded)
        self._asked: list[Prompt] = []
        super().__init__(
            model=loaded.model,
            reward_funcs=self.reward,
            args=configure(loaded.recipe, loaded.arguments),
            # TRL only looks at its format. The rows come from `get_train_dataloader`.
            train_dataset=Dataset.from_list([{"prompt": [{"role": "user", "content": "?"}]}]),
            processing_class=loaded.tokenizer,
            callbacks=[*callbacks, sampling.RequireRewards()],
        )
        self.remove_callback(PrinterCallback)
        for model in (loaded.model, self.ref_model):
            if model is not None:
                backbone = language_model(model).base_model
                backbone.register_forward_pre_hook(_with_positions, with_kwargs=True)
        if self.args.disable_dropout:
            sampling.disable_dropout(loaded.model)

    def reward(self, item: list[Prompt], completion_ids: list[list[int]], **given: Any) -> list[float | None]:
        samples = rewards.Samples(item, completion_ids, self.state, given["log_metric"], given["log_extra"])
        return self._reward(samples)

    def get_train_dataloader(self) -> Any:
        batch_size = self._loaded.recipe["train"]["batch_size"]
        return Groups(self._loaded.items["train"], batch_size, self.args, self.args.shuffle_dataset)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataloader.after(num_batches)

    def evaluate(self, *given: Any, **named: Any) -> dict[str, float]:
        return sampling.report_dev_loss(self, self._dev_loss)

    def _dev_loss(self) -> float:
        with unwrap_model_for_generation(
            self.model_wrapped,
            self.accelerator,
            gather_deepspeed3_params=self.args.ds3_gather_for_generation,
            gradient_checkpointing_kwargs=self.args.gradient_checkpointing_kwargs,
        ) as model:
            return self._sampler.dev_loss(self, model, self._loaded.items["dev"], self._reward)

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> Any:
        self._asked = [row["item"] for row in inputs]
        with sampling.generating(self):
            return super()._generate_and_score_completions(inputs)

    def _tokenize_prompts(self, prompts: list[Any]) -> Any:
        """TRL's own encoding would leave out a row's tools. The rest is for images."""
        return [prompt.input_ids for prompt in self._asked], None, {}


def _with_positions(_: Any, given: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """TRL scores rows that are padded on the left. Learned positions must not count the padding."""
    mask, tokens = named.get("attention_mask"), named.get("input_ids")
    if "position_ids" not in named and tokens is not None and getattr(mask, "shape", None) == tokens.shape:
        return given, {**named, "position_ids": (named["attention_mask"].cumsum(-1) - 1).clamp(min=0)}
    return given, named
