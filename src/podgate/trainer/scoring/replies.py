"""Read a model's reply as its chat template writes one: reasoning, text and calls."""

import ast
import contextlib
import dataclasses
import functools
import json
import re
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from trl.chat_template_utils import add_response_schema

from podgate.trainer.encoding import Message, Prompt, chat
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.template import ASKED, CLOSE, MARK, OPEN, Template, Unencodable
from podgate.trainer.prefix_sharing.passes import common_start
from podgate.trainer.scoring import answers
from podgate.trainer.scoring.answers import Answer, Written

ARGUMENTS = {"text": "a b", "number": 7, "switch": True}
TRIED: dict[str, Message] = {
    "text": {"content": MARK},
    "call": {"content": "", "tool_calls": [{"name": MARK, "arguments": ARGUMENTS}]},
    "reasoning": {"content": "said", "reasoning_content": MARK},
}
PROMPT_END_TOKENS = 64


@dataclass(frozen=True)
class Reply:
    text: str  # What follows the reasoning, without special tokens.
    answer: Answer


class Reader:
    """TRL's response schemas read most templates. Calls of any other are read if they are JSON."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._special = tokenizer, Template(tokenizer).special
        self._tried = dict(_written(Encoder(tokenizer)))
        written = {kind: tokenizer.decode(ids) for kind, (_, ids) in self._tried.items()}
        self._call_opens, self._call_closes = _call_markers(written.get("call", ""), written.get("text", ""))
        self._text_opens = written.get("text", "").partition(MARK)[0]
        before, _, after = written.get("reasoning", "").partition(MARK)
        self._opens = {OPEN, before.strip()} - {""}
        self._closes = {CLOSE, after.partition("said")[0].strip()} - {""}
        self._schema = next(filter(self._reads, _schemas(tokenizer)), None)
        # Where "7" and 7 are written alike, no reader can tell them apart, so no scorer may.
        call = self._schema and self.message(*self._tried["call"])
        self._is_untyped = bool(call and answers.from_message(call).arguments != ARGUMENTS)

    @property
    def schema(self) -> Any:
        """With which a server can read this template's replies, or None."""
        return self._schema

    def read(self, prompt: Prompt, ids: list[int], *, cut: bool = False) -> Reply:
        whole = self._tokenizer.decode(ids)
        raw = min((whole.rpartition(tag)[2] for tag in self._closes), key=len)
        if cut and raw == whole and self.reasons(prompt, ids):
            return Reply("", Answer("empty"))
        message = self.message(prompt, ids) or {"content": raw.removeprefix(self._text_opens)}
        text = self._special.sub("", message["content"].rpartition(CLOSE)[2]).strip()
        if not self._schema and text and self._call_opens in raw:
            answer = answers.from_text(raw)
        else:
            answer = answers.from_message({**message, "content": text}, calls_in_text=False)
        # A call that cannot be read, or was never closed, is neither a call nor prose.
        is_marked = self._call_opens[:1] not in ("", "{") and self._call_opens in raw
        if (answer.form == "text" and is_marked) or (
            answer.form == "native" and self._call_closes not in raw
        ):
            answer = Answer("empty")
        return Reply(text, self._comparable(answer))

    def message(self, prompt: Prompt, ids: list[int], schema: Any = None) -> Message | None:
        """As a server would return the reply. None where there is no schema, or the reply breaks it."""
        if schema := schema or self._schema:
            with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
                tools = prompt.row.get("tools") or None
                parsed = self._tokenizer.parse_response(ids, schema, prefix=prompt.input_ids, tools=tools)
                if all(isinstance(call["function"]["name"], str) for call in parsed.get("tool_calls", [])):
                    return {**parsed, "content": parsed.get("content") or ""}
        return None

    def expected(self, message: Message) -> Answer:
        return self._comparable(answers.from_message(message))

    def reasons(self, prompt: Prompt, ids: list[int]) -> bool:
        """Whether the reply has reasoning, which its prompt may have opened."""
        asked = self._tokenizer.decode(prompt.input_ids[-PROMPT_END_TOKENS:]).rstrip()
        return asked.endswith(tuple(self._opens)) or any(
            tag in self._tokenizer.decode(ids) for tag in self._opens
        )

    def _reads(self, schema: Any) -> bool:
        """Whether a schema reads back what the template wrote."""

        def is_right(kind: str, read: Message | None) -> bool:
            if not read or kind != "call":
                return bool(read and read["content"].strip() == TRIED[kind]["content"])
            call = answers.from_message(read, calls_in_text=False)
            return call.tool == MARK and _untyped(call.arguments) == ARGUMENTS

        return "call" in self._tried and all(
            is_right(kind, self.message(*written, schema)) for kind, written in self._tried.items()
        )

    def _comparable(self, answer: Answer) -> Answer:
        if not self._is_untyped or answer.form != "native":
            return answer
        others = tuple(map(self._comparable, answer.others))
        return dataclasses.replace(answer, arguments=_untyped(answer.arguments), others=others)


def _written(encoder: Encoder) -> Iterator[tuple[str, tuple[Prompt, list[int]]]]:
    for kind, answer in TRIED.items():
        row = {"messages": [ASKED, {"role": "assistant", **answer}]}
        with contextlib.suppress(Unencodable):
            yield kind, (encoder.prompt(row), encoder.question(row).answer)


def _call_markers(call: str, text: str) -> tuple[str, str]:
    """The first and the last marker that a call has and a text has not, apart from its end token."""
    before, _, after = call[common_start(call, text) :].partition(MARK)
    tags = [tag for tag in re.findall(r"<[^<>]+>(?!$)", after) if tag not in text]
    return re.findall(r"^\s*(\S*?[>\]]|\S*)", before)[0], tags[-1] if tags else ""


def _schemas(tokenizer: Any) -> Iterator[Any]:
    """The model's own, TRL's for this template, and then TRL's others: a template is often a copy with edits."""
    own = _schema_for(str(tokenizer.chat_template).rpartition(chat.SETTINGS_END)[2])
    yield from filter(None, [getattr(tokenizer, "response_template", None), own])
    yield from _all_schemas()


@functools.cache
def _all_schemas() -> list[Any]:
    return list(
        {id(schema): schema for schema in map(_schema_for, chat.shipped().values()) if schema}.values()
    )


def _schema_for(template: str) -> Any:
    holder: Any = types.SimpleNamespace(chat_template=template)
    with contextlib.suppress(ValueError):
        return add_response_schema(holder).response_template
    return None


def _untyped(arguments: Written | None) -> Written | None:
    def value_of(given: Any) -> Any:
        for parse in (json.loads, ast.literal_eval) if isinstance(given, str) else ():
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                json.dumps(value := parse(given.strip()), allow_nan=False)
                return value
        return given.strip() if isinstance(given, str) else given

    return arguments and {
        name: value for name in arguments if (value := value_of(arguments[name])) is not None
    }
