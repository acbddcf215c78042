"""The reward that a recipe names."""

from typing import Any

from podgate.agent.messages import ProbeRequest
from podgate.trainer.encoding import SPLITS
from podgate.trainer.methods import Loaded
from podgate.trainer.problems import Problem
from podgate.trainer.scoring import Reward
from podgate.trainer.scoring.reward_builtin import ToolCallReward
from podgate.trainer.scoring.reward_function import FunctionReward
from podgate.trainer.scoring.reward_model import ModelReward


def load(loaded: Loaded) -> Reward:
    reward, items = loaded.recipe["reward"], loaded.rehearsed or loaded.items
    assert reward
    if function := reward.get("function"):
        assert loaded.reward_script
        return FunctionReward(function, loaded.reward_script, loaded.tokenizer, items)
    if reward.get("model"):
        micro = loaded.arguments["per_device_eval_batch_size"]
        return ModelReward(loaded.manifest, loaded.tokenizer, micro, loaded.judge, bool(loaded.rehearsed))
    return ToolCallReward(loaded.tokenizer, items)


def check(request: ProbeRequest, tokenizer: Any, items: dict[str, list[Any]]) -> None:
    """The probe's check of a function, of the built-in reward or of logged rewards. `items` may be empty."""
    reward, read = request["recipe"]["reward"], {split: items[split] for split in SPLITS if items.get(split)}
    if not reward:
        require_different([item.reward for item in read.get("train", [])])
    elif function := reward.get("function"):
        if script := request["reward_script"]:
            FunctionReward(function, script, tokenizer, read)
    elif reward.get("builtin") and "train" in read:
        ToolCallReward(tokenizer, read)


def require_different(logged: list[float]) -> None:
    if len(set(logged)) == 1:
        raise Problem(
            "reward.constant",
            f"Every train row has the reward {logged[0]:g}, so no answer is better than another.",
            "Add rows with other rewards, or train on the good answers with `method: sft`.",
        )
