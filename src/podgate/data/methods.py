"""All that the controller knows of each training method. A new one is a line of METHODS and a module in trainer/."""

from dataclasses import dataclass
from typing import Literal

from podgate.data.records import Kind


@dataclass(frozen=True)
class Rows:
    kinds: tuple[Kind, ...]
    in_words: str


CHATS = Rows(("chat",), "chats with an answer")
PREFERENCES = Rows(("preference",), "preferences, with `chosen` and `rejected`")
REWARDED = Rows(("reward",), "rows with a logged `reward`, unless the recipe has a `reward` of its own")
LABELLED = Rows(("reward",), "answers with a `label` of true or false")
TEXTS = Rows(("text",), "plain text")
# A recipe with a `reward`, and an evaluation, sample their own answers, and take the prompt of any row.
PROMPTS = Rows(("prompt", "chat", "reward", "preference"), "prompts or chats")


@dataclass(frozen=True)
class TrainingMethod:
    rows: Rows
    # The kinds of row that `data export --as` takes for it. Rollouts become the first.
    exports: tuple[Kind, ...] = ()
    # Whether a recipe gives it a `reward` to score its own answers with.
    reward: Literal["never", "may", "must"] = "never"
    # Whether it makes a reward model, which no stage starts from and which cannot chat.
    scores: bool = False
    # What other trainers call it: Axolotl under `rl`, and LLaMA-Factory under `stage`.
    axolotl: tuple[str, ...] = ()
    llama_factory: tuple[str, ...] = ()

    @property
    def is_policy(self) -> bool:
        """A policy's loss is about zero from its first step, so only its reward tells how it learns."""
        return self.reward != "never"


METHODS = {
    "sft": TrainingMethod(CHATS, exports=("chat", "text"), llama_factory=("sft",)),
    "dpo": TrainingMethod(PREFERENCES, exports=("preference",), axolotl=("dpo",), llama_factory=("dpo",)),
    "ppo": TrainingMethod(REWARDED, exports=("reward", "prompt"), reward="may"),
    "grpo": TrainingMethod(PROMPTS, reward="must"),
    "kto": TrainingMethod(LABELLED, axolotl=("kto",), llama_factory=("kto",)),
    "reward": TrainingMethod(PREFERENCES, scores=True, llama_factory=("rm",)),
    "pretrain": TrainingMethod(TEXTS, llama_factory=("pt",)),
}
EXPORTED = tuple(name for name, method in METHODS.items() if method.exports)
