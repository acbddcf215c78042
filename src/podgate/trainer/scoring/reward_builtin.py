"""The reward `builtin: tool_call`."""

from typing import Any

from podgate.trainer.encoding import Prompt, chat
from podgate.trainer.encoding.encoder import Encoder, unencodable
from podgate.trainer.encoding.template import Unencodable
from podgate.trainer.problems import Problem
from podgate.trainer.scoring import Samples, answers
from podgate.trainer.scoring.replies import Reader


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
