"""Group relative policy optimisation, as TRL's GRPOTrainer on our prompts, rewards and reference."""

import contextlib
from typing import Any

from datasets import Dataset
from transformers import TrainerCallback
from trl.import_utils import is_vllm_available
from trl.models.utils import prepare_deepspeed, unwrap_model_for_generation
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer
from trl.trainer.utils import add_fused_lm_head

from podgate.agent.messages import Recipe, Settings
from podgate.trainer import upstream
from podgate.trainer.distributed import strategies
from podgate.trainer.encoding import Prompt
from podgate.trainer.encoding.template import ASKED
from podgate.trainer.methods import Loaded, sampling
from podgate.trainer.methods.base import Base
from podgate.trainer.models.base_model import language_model
from podgate.trainer.prefix_sharing.choice import Choice
from podgate.trainer.prefix_sharing.forward import Forests, accept_trees
from podgate.trainer.scoring import Samples

Config = GRPOConfig

ONE_ROLLOUT = "a step is one update on fresh samples of train.batch_size prompts"
REFUSED = {
    "generation_batch_size": ONE_ROLLOUT,
    "steps_per_generation": ONE_ROLLOUT,
    "num_generations_eval": "each dev row gets one greedy answer",
    "reward_weights": "a recipe has one reward",
    "sync_ref_model": "the reference is the stage's starting policy",
}


def configure(recipe: Recipe, arguments: Settings) -> GRPOConfig:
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
    if settings.get("use_vllm") and not is_vllm_available():
        raise ValueError("use_vllm needs vLLM in the trainer's venv; install it there, or leave the key out")
    own = {
        "max_completion_length": recipe["train"]["max_new_tokens"],
        "gradient_accumulation_steps": arguments["gradient_accumulation_steps"] * generations,
    }
    return GRPOConfig(**{"disable_dropout": True, **arguments, **settings, **own})


def build_trainer(loaded: Loaded, callbacks: list[TrainerCallback]) -> Any:
    trained = [(weight, weight.data) for weight in loaded.model.parameters() if weight.requires_grad]
    trainer = Trainer(loaded, callbacks)
    if loaded.recipe["quantization"] != "none":  # TRL rounds a 4-bit model's adapter to bfloat16.
        for weight, data in trained:
            weight.data = data
    return trainer


class Trainer(Base, upstream.EncodedPrompts, GRPOTrainer):
    def __init__(self, loaded: Loaded, callbacks: list[TrainerCallback]) -> None:
        # Loaded before the config is made: from then on, ZeRO-3 would shard a reward model as it loads.
        self._sampler = sampling.Sampler(loaded)
        beta = loaded.recipe["train"]["settings"].get("beta", 0.0)
        reference = loaded.starting_model() if beta and not loaded.recipe["adapter"] else None
        config = configure(loaded.recipe, loaded.arguments)
        if config.use_vllm:  # It knows only the tokenizer's own end.
            given: Any = config.generation_kwargs or {}
            config.generation_kwargs = {"stop_token_ids": self._sampler.stops, **given}
        if reference is not None:
            # TRL copies an adapter as it is now, but would load a whole reference by the model's path. That is a
            # checkpoint after a resume, and lacks an earlier stage's merged adapter. Without beta, it loads none.
            config.beta = 0.0
        super().__init__(
            loaded,
            reward_funcs=self.reward,
            args=config,
            # TRL only looks at its format. The rows come from `inputs_of`.
            train_dataset=Dataset.from_list([{"prompt": [ASKED]}]),
            callbacks=[*callbacks, sampling.RequireRewards()],
        )
        if reference is not None:
            self.args.beta = self.beta = beta
            self.ref_model = self._as_reference(reference)
        _count_positions(loaded.model)
        if self.args.disable_dropout:
            sampling.disable_dropout(loaded.model)
        self.forests = Forests(on_a_cpu=self.args.use_cpu)
        for model in [loaded.model] if reference is None else [loaded.model, reference]:
            accept_trees(model, self.forests)
        Choice(self, self.forests, None)

    def reward(self, item: list[Prompt], completion_ids: list[list[int]], **given: Any) -> list[float | None]:
        samples = Samples(item, completion_ids, self.state, given["log_metric"], given["log_extra"])
        return self._sampler.reward(samples)

    def inputs_of(self, rows: list[int]) -> list[Any]:
        """Each prompt once for each of its samples, as the rows that TRL takes."""
        return [
            [{"prompt": one.messages, "item": one} for one in share for _ in range(self.args.num_generations)]
            for share in super().inputs_of(rows)
        ]

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        self.prompt_ids = [row["item"].input_ids for row in inputs]
        # With bnpo, a sample's loss depends on its micro-batch.
        together = self.forests.kernel and self.args.loss_type != "bnpo"
        with sampling.generating(self), upstream.samples_in_order() if together else contextlib.nullcontext():
            return super().training_step(model, inputs, num_items_in_batch)  # type: ignore[no-untyped-call]

    def dev_loss(self) -> float:
        with unwrap_model_for_generation(
            self.model_wrapped,
            self.accelerator,
            gather_deepspeed3_params=self.args.ds3_gather_for_generation,
            gradient_checkpointing_kwargs=self.args.gradient_checkpointing_kwargs,
        ) as model:
            return self._sampler.dev_loss(self, model)

    def _as_reference(self, model: Any) -> Any:
        """As TRL prepares one that it has loaded."""
        _count_positions(model.eval())
        add_fused_lm_head(
            model, temperature=self.temperature, cast_lm_head_to_fp32=self.args.cast_lm_head_to_fp32
        )
        if self.is_fsdp_enabled:
            return strategies.shard_reference(model, self.accelerator)
        if self.is_deepspeed_enabled:
            return prepare_deepspeed(model, self.accelerator)
        return self.accelerator.prepare_model(model, evaluation_mode=True)


def _count_positions(model: Any) -> None:
    """TRL scores rows that are padded on the left. Learned positions must not count the padding."""

    def with_positions(_: Any, given: Any, named: Any) -> Any:
        mask, tokens = named.get("attention_mask"), named.get("input_ids")
        if "position_ids" in named or tokens is None or getattr(mask, "shape", None) != tokens.shape:
            return None
        return given, {**named, "position_ids": (mask.cumsum(-1) - 1).clamp(min=0)}

    language_model(model).base_model.register_forward_pre_hook(with_positions, with_kwargs=True)
