"""The reward of a sampled answer. PPO and GRPO ask for it in the same way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from podgate.trainer import answers, chat
from podgate.trainer.encoding import Encoder, Prompt, unencodable
from podgate.trainer.methods import Loaded
from podgate.trainer.problems import Problem
from podgate.trainer.replies import Reader
from podgate.trainer.template import Unencodable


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


def load(loaded: Loaded) -> Reward:
    from podgate.trainer.reward_function import FunctionReward
    from podgate.trainer.reward_model import ModelReward

    reward, manifest = loaded.recipe["reward"], loaded.manifest
    items = loaded.rehearsed or loaded.items
    if reward.get("function"):
        return FunctionReward(reward["function"], manifest["reward_script"], loaded.tokenizer, items)
    if reward.get("model"):
        return ModelReward(manifest, loaded.tokenizer, loaded.arguments["per_device_eval_batch_size"])
    return ToolCallReward(loaded.tokenizer, items)


def check(request: dict[str, Any], tokenizer: Any, items: dict[str, list[Any]]) -> None:
    """The probe's check of a function, of the built-in reward or of logged rewards. `items` may be empty."""
    from podgate.trainer.reward_function import FunctionReward

    recipe = request["recipe"]
    read = {split: items[split] for split in ("train", "dev") if items.get(split)}
    if not recipe["reward"]:
        if recipe["method"] == "ppo" and "train" in read:
            require_different([item.reward for item in read["train"]])
    elif recipe["reward"].get("function"):
        if request["reward_script"]:
            FunctionReward(recipe["reward"]["function"], request["reward_script"], tokenizer, read)
    elif recipe["reward"].get("builtin") and "train" in read:
        ToolCallReward(tokenizer, read)


def require_different(logged: list[float]) -> None:
    if len(set(logged)) == 1:
        raise Problem(
            "reward.constant",
            f"Every train row has the reward {logged[0]:g}, so no answer is better than another.",
            "Add rows with other rewards, or train on the good answers with `method: sft`.",
        )


class ToolCallReward:
    """How far a sample agrees with the row's own answer."""

    def __init__(self, tokenizer: Any, items: dict[str, list[Prompt]]) -> None:
        self._tokenizer = tokenizer
        self._reader, self._stops = Reader(tokenizer), chat.stop_tokens(tokenizer, None)
        for split, prompts in items.items():
            if lines := [prompt.row["line"] for prompt in prompts if prompt.answer is None]:
                raise _unscorable(
                    f"{len(lines)} {split} rows have no answer (the first is at line {lines[0]})"
                )
        if not any(self._expected(prompt).decision for prompt in items["train"]):
            raise _unscorable("no train row's answer is a tool call, or JSON with a `decision`")
        self._require_readable([prompt for prompts in items.values() for prompt in prompts])

    def __call__(self, samples: Samples) -> list[float | None]:
        return list(map(self._grade, samples.prompts, samples.completion_ids))

    def _grade(self, prompt: Prompt, ids: list[int]) -> float:
        cut = not ids or ids[-1] not in self._stops
        return answers.grade(self._reader.read(prompt, ids, cut=cut).answer, self._expected(prompt))

    def _expected(self, prompt: Prompt) -> answers.Answer:
        return self._reader.expected(prompt.answer or {})

    def _require_readable(self, prompts: list[Prompt]) -> None:
        """Otherwise a right call would earn nothing, and the model would be trained out of its own format."""
        encoder = Encoder(self._tokenizer)
        for prompt in prompts:
            try:
                own = encoder.question({**prompt.row, "messages": [*prompt.messages, prompt.answer]}).answer
            except Unencodable as reason:
                raise unencodable("train", [prompt.row["line"]], reason) from reason
            if self._grade(prompt, own) < 1:
                raise Problem(
                    "reward.unreadable",
                    "The tool_call reward cannot read an answer as this model's chat template writes it "
                    f"(line {prompt.row['line']}): {self._tokenizer.decode(own)[:200]!r}.",
                    "Score this model's calls with `reward: {function: FILE.py:NAME}`.",
                )


def _unscorable(reason: str) -> Problem:
    return Problem(
        "reward.no_answer",
        f"The tool_call reward compares a sample with the row's own answer, and {reason}.",
        "End each row with the expected answer, or choose a reward function or model.",
    )
