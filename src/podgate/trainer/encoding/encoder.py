"""Rows to tokens and labels. The probe, training and evaluation all encode here."""

import contextlib
from collections.abc import Callable
from typing import Any

from podgate.trainer.encoding import IGNORED, Document, Example, Item, Pair, Prompt, Question, Row, Scored
from podgate.trainer.encoding.template import ASKED, Change, Template, Unencodable, normalised
from podgate.trainer.encoding.turns import Conversation
from podgate.trainer.problems import Problem

LINES_SHOWN = 5


class Encoder:
    def __init__(self, tokenizer: Any, closing: int | None = None) -> None:
        """`closing` is a token to train after a row's last end token."""
        self.tokenizer, self._closing = tokenizer, [] if closing is None else [closing]
        self._template = Template(tokenizer)
        self.changes: set[Change] = set()  # In the rows so far.

    def example(self, row: Row, given: int = 0, *, whole: bool = False) -> Example:
        """The row through its last answer, with labels on the assistant's turns after the first `given` messages.

        With `whole`, it also has what the template writes after that answer's end token.
        """
        conversation = Conversation(self._template, row)
        rendered = conversation.text  # Finding the answers may add the next turn's first token.
        answers = [turn for turn in row["messages"][given:] if turn["role"] == "assistant"]
        spans = [
            span
            for span, turn in zip(conversation.answer_spans(given), answers, strict=True)
            if turn.get("weight") != 0
        ]
        self.changes |= conversation.changes
        # The template has already written any start token.
        text = rendered if whole else conversation.text[: spans[-1][1]]
        tokens = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        if "offset_mapping" not in tokens:
            raise Unencodable("the tokenizer cannot say where its tokens lie in the text")
        start = self.tokenizer.bos_token_id
        written = self.tokenizer.bos_token and row["messages"][0]["content"].startswith(
            self.tokenizer.bos_token
        )
        if tokens["input_ids"][:2] == [start, start] or (written and tokens["input_ids"][0] == start):
            raise Unencodable(
                "the start token is doubled, by the template or by the row's own text", "data.double_start"
            )
        labels = [
            token if any(first < end and last > start for start, end in spans) else IGNORED
            for token, (first, last) in zip(tokens["input_ids"], tokens["offset_mapping"], strict=True)
        ]
        return Example(tokens["input_ids"] + self._closing, labels + self._closing)

    def pair(self, row: Row, *, whole: bool = False) -> Pair:
        prompt = row["prompt_messages"]
        chosen, rejected = (
            self.example({**row, "messages": prompt + row[side]}, len(prompt), whole=whole)
            for side in ("chosen", "rejected")
        )
        if chosen == rejected:
            raise Unencodable("the chat template makes the same tokens of both sides", "data.same_sides")
        return Pair(chosen, rejected)

    def scored(self, row: Row) -> Scored:
        return Scored(self.example(row), row["reward"])

    def ranked(self, row: Row) -> Pair:
        """A reward model scores the last token, and whoever uses it gives it the template's whole text."""
        return self.pair(row, whole=True)

    def labelled(self, row: Row) -> Scored:
        """The label is about all that the assistant does after the user's last turn."""
        if row["reward"] not in (0, 1):
            fix = "Give each row a `label` of true or false. `method: ppo` takes graded rewards."
            raise Unencodable("the reward is neither 0 nor 1, so it is no label", fix=fix)
        turns = row["messages"]
        given = max((at for at, turn in enumerate(turns, 1) if turn["role"] == "user"), default=0)
        if all(turn["role"] != "assistant" or turn.get("weight") == 0 for turn in turns[given:]):
            fix = "Give each row the answer that its label is about."
            raise Unencodable("no answer to train follows the user's last turn", fix=fix)
        return Scored(self.example(row, given), row["reward"])

    def document(self, row: Row) -> Document:
        """With any start token that the tokenizer adds. Text that spells a special token stays text."""
        if (end := self.tokenizer.eos_token_id) is None:
            fix = "Name a model whose tokenizer has an eos_token."
            raise Unencodable("the tokenizer has no end token", "data.no_end_token", fix)
        tokens = self.tokenizer(row["text"], split_special_tokens=True, verbose=False)["input_ids"]
        if len(tokens := tokens + [end] * (tokens[-1:] != [end])) < 2:
            raise Unencodable("the tokenizer makes nothing of the text", fix="Remove those rows.")
        return Document(tokens)

    def prompt(self, row: Row) -> Prompt:
        messages = list(map(normalised, row.get("prompt") or row["messages"]))
        answer = messages.pop() if messages[-1]["role"] == "assistant" else None
        asked = {**row, "messages": [*messages, {"role": "assistant", "content": "."}]}
        text = Conversation(self._template, asked).last_prompt()
        return Prompt(self.tokenizer(text, add_special_tokens=False)["input_ids"], messages, answer, row)

    def as_shaped(self, row: Row) -> Item:
        """Where there is no recipe, each row's own shape decides."""
        if "prompt_messages" in row:
            return self.pair(row)
        return self.prompt(row) if "prompt" in row else self.example(row)

    def question(self, row: Row) -> Question:
        conversation = Conversation(self._template, row)
        start, end = conversation.answer_spans()[-1]
        texts = [conversation.last_prompt(), conversation.text[start:end]]
        return Question(*self.tokenizer(texts, add_special_tokens=False)["input_ids"])

    def end_tokens(self) -> list[int]:
        """With which the template ends an answer in text, and a call."""
        found = []
        for answer in (
            {"content": "."},
            {"content": "", "tool_calls": [{"name": "f", "arguments": {"a": 1}}]},
        ):
            with contextlib.suppress(Unencodable):
                found.append(self.question({"messages": [ASKED, {"role": "assistant", **answer}]}).answer[-1])
        return found


# The method of `Encoder` that makes a run's items.
Form = Callable[[Encoder, Row], Item]


def unencodable(split: str, lines: list[int], reason: Unencodable) -> Problem:
    fix = reason.fix or "Change those rows, or name a chat_template that can express them."
    return Problem(reason.code, f"{named_rows(split, lines)} cannot be encoded: {reason}.", fix)


def named_rows(split: str, lines: list[int]) -> str:
    """The controller knows this form, and adds the names of the user's files."""
    shown = ", ".join(map(str, lines[:LINES_SHOWN])) + (", ..." if len(lines) > LINES_SHOWN else "")
    plural = "" if len(lines) == 1 else "s"
    return f"{len(lines)} {split} row{plural} (line{plural} {shown})"
