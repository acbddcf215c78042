"""Proximal policy optimisation: on samples where the recipe has a reward, and else on logged rewards."""

from dataclasses import dataclass
from typing import Any

from transformers import TrainerCallback, TrainingArguments

from podgate.agent.messages import Recipe, Settings
from podgate.trainer.distributed import ranks
from podgate.trainer.methods import Loaded
from podgate.trainer.methods.ppo.logged import LoggedTrainer
from podgate.trainer.methods.ppo.sampled import SampledTrainer

ONLY_ON_SAMPLES = (
    "num_ppo_epochs",
    "temperature",
    "gamma",
    "lam",
    "vf_coef",
    "cliprange_value",
    "value_learning_rate",
    "missing_eos_penalty",
)
# Of the Trainer's own settings, those that PPO would pass over, or that would add noise to its ratios.
UNSUPPORTED = ("label_smoothing_factor", "neftune_noise_alpha")


@dataclass
class Config(TrainingArguments):
    """docs/rewards.md says what each setting does."""

    kl_coef: float = 0.05
    cliprange: float = 0.2
    num_ppo_epochs: int = 4
    temperature: float = 1.0
    gamma: float = 1.0
    lam: float = 0.95
    vf_coef: float = 0.1
    cliprange_value: float = 0.2
    value_learning_rate: float = 5e-3
    missing_eos_penalty: float = 0.0

    def __post_init__(self) -> None:
        for name in ("kl_coef", "cliprange", *ONLY_ON_SAMPLES):
            value, may_be_zero = getattr(self, name), name in ("kl_coef", "lam", "missing_eos_penalty")
            if not (value >= 0 if may_be_zero else value > 0):
                raise ValueError(f"{name} must be {'0 or more' if may_be_zero else 'above 0'}, not {value}")
        if self.gamma > 1 or self.lam > 1:
            raise ValueError("gamma and lam must be at most 1")
        super().__post_init__()  # type: ignore[no-untyped-call]


def configure(recipe: Recipe, arguments: Settings) -> Config:
    settings, strategy = recipe["train"]["settings"], recipe["resources"]["strategy"]
    if strategy in ranks.SHARDED:
        raise ValueError(f"PPO cannot run under {strategy}; set resources.strategy to ddp")
    for name, value in settings.items():
        if name in ONLY_ON_SAMPLES and not recipe["reward"]:
            raise ValueError(f"{name} is for sampling, and without `reward` PPO trains on logged answers")
        if name in UNSUPPORTED and value:
            raise ValueError(f"{name} does not apply to PPO")
    return Config(**{**arguments, **settings, "gradient_accumulation_steps": 1})


def build_trainer(loaded: Loaded, callbacks: list[TrainerCallback]) -> Any:
    kind = SampledTrainer if loaded.recipe["reward"] else LoggedTrainer
    return kind(loaded, configure(loaded.recipe, loaded.arguments), callbacks)
