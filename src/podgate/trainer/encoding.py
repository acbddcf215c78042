"""Rows to tokens and labels. The probe, training and evaluation all encode here."""

from __future__ import annotations

import contextlib
import itertools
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
        start = self._tokenizer.bos_token_id
        written = self._tokenizer.bos_token and row["messages"][0]["content"].startswith(
            self._tokenizer.bos_token
        )
        if tokens["input_ids"][:2] == [start, start] or (written and tokens["input_ids"][0] == start):
            raise Unencodable(
                "the start token is doubled, by the template or by the row's own text", "data.double_start"
            )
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

    def sample(self, path: str) -> dict[str, Any] | None:
        """The first row that can be encoded, as stretches of text that are trained or not."""
        for row in read_rows(path):
            with contextlib.suppress(Unencodable):
                example = self.example(row)
                runs = itertools.groupby(
                    zip(example.input_ids, example.labels, strict=True), lambda pair: pair[1] != IGNORED
                )
                parts = [
                    [self._tokenizer.decode([token for token, _ in run]), trained] for trained, run in runs
                ]
                return {"line": row["line"], "parts": parts}
        return None

    def split(self, name: str, path: str, max_length: int) -> tuple[list[Example], list[Problem]]:
        """A file's examples, never truncated, and the problems that forbid training on it."""
        examples = []
        too_long: dict[str, list[int]] = defaultdict(list)
        refused = defaultdict(list)
        for row in read_rows(path):
            try:
                example = self.example(row)
            except Unencodable as reason:
                refused[str(reason), reason.code].append(row["line"])
                continue
            examples.append(example)
            if len(example.input_ids) > max_length:
                trains = any(label != IGNORED for label in example.labels[:max_length])
                too_long["cuts off the answer" if trains else "leaves nothing of the answer"].append(
                    row["line"]
                )
        problems = [unencodable(name, lines, reason, code) for (reason, code), lines in refused.items()]
        for effect, lines in too_long.items():
            message = f"max_length {max_length} {effect} in {_rows(name, lines)}."
            fix = f"Raise train.max_length to {longest(examples)}, or shorten those rows."
            problems.append(Problem("data.cut_off", message, fix))
        return examples, problems


def read_rows(path: str) -> Iterator[dict[str, Any]]:
    with open(path, "rb") as lines:
        yield from (json.loads(line) for line in lines if line.strip())


def longest(examples: list[Example]) -> int:
    return max((len(example.input_ids) for example in examples), default=0)


def unencodable(split: str, lines: list[int], reason: str, code: str = "data.unencodable") -> Problem:
    return Problem(
        code,
        f"{_rows(split, lines)} cannot be encoded: {reason}.",
        "Change those rows, or choose a base model whose chat template can express them.",
    )


def _rows(split: str, lines: list[int]) -> str:
    shown = ", ".join(map(str, lines[:LINES_SHOWN])) + (", ..." if len(lines) > LINES_SHOWN else "")
    plural = "" if len(lines) == 1 else "s"
    return f"{len(lines)} {split} row{plural} (line{plural} {shown})"
