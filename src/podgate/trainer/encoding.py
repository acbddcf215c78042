"""Rows to tokens and labels. The probe, training and evaluation all encode here."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from podgate.trainer.problems import Problem
from podgate.trainer.turns import Conversation, Template, Unencodable

IGNORED = -100
LINES_SHOWN = 5


@dataclass(frozen=True)
class Example:
    input_ids: list[int]
    labels: list[int]


@dataclass(frozen=True)
class Question:
    """The prompt for a row's last answer, and that answer through its end token."""

    prompt: list[int]
    answer: list[int]


class Encoder:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._template = Template(tokenizer)

    def example(self, row: dict[str, Any]) -> Example:
        """The row through its last answer, with labels on the assistant's turns only."""
        conversation = Conversation(self._template, row)
        spans = conversation.answer_spans()
        # The template has already written any start token.
        tokens = self._tokenizer(
            conversation.text[: spans[-1][1]], add_special_tokens=False, return_offsets_mapping=True
        )
        if "offset_mapping" not in tokens:
            raise Unencodable("the tokenizer cannot say where its tokens lie in the text")
        labels = [
            token if any(first < end and last > start for start, end in spans) else IGNORED
            for token, (first, last) in zip(tokens["input_ids"], tokens["offset_mapping"], strict=True)
        ]
        return Example(tokens["input_ids"], labels)

    def question(self, row: dict[str, Any]) -> Question:
        conversation = Conversation(self._template, row)
        start, end = conversation.answer_spans()[-1]
        texts = [conversation.last_prompt(), conversation.text[start:end]]
        return Question(*self._tokenizer(texts, add_special_tokens=False)["input_ids"])

    def split(self, name: str, path: str, max_length: int) -> tuple[list[Example], list[Problem]]:
        """A file's examples, never truncated, and the problems that forbid training on it."""
        examples = []
        too_long = []
        refused = defaultdict(list)
        for row in read_rows(path):
            try:
                example = self.example(row)
            except Unencodable as reason:
                refused[str(reason)].append(row["line"])
                continue
            examples.append(example)
            if len(example.input_ids) > max_length:
                too_long.append(row["line"])
        problems = [unencodable(name, lines, reason) for reason, lines in refused.items()]
        if too_long:
            problems.append(
                Problem(
                    "data.cut_off",
                    f"max_length {max_length} cuts off the answer in {_rows(name, too_long)}.",
                    f"Raise train.max_length to {longest(examples)}, or shorten those rows.",
                )
            )
        return examples, problems


def read_rows(path: str) -> Iterator[dict[str, Any]]:
    with open(path, "rb") as lines:
        yield from (json.loads(line) for line in lines if line.strip())


def longest(examples: list[Example]) -> int:
    return max((len(example.input_ids) for example in examples), default=0)


def unencodable(split: str, lines: list[int], reason: str) -> Problem:
    return Problem(
        "data.unencodable",
        f"{_rows(split, lines)} cannot be encoded: {reason}.",
        "Change those rows, or choose a base model whose chat template can express them.",
    )


def _rows(split: str, lines: list[int]) -> str:
    shown = ", ".join(map(str, lines[:LINES_SHOWN])) + (", ..." if len(lines) > LINES_SHOWN else "")
    plural = "" if len(lines) == 1 else "s"
    return f"{len(lines)} {split} row{plural} (line{plural} {shown})"
