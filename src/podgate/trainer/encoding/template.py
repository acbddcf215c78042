"""Render messages with a tokenizer's chat template, in the dialect that it takes."""

import contextlib
import datetime
import functools
import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from podgate.trainer.encoding import Call, Message
from podgate.trainer.problems import one_line

MARK = "podgate7f3a9c1emark"
# Some templates print today's date, which would give a resume or an evaluation other tokens.
DATE = datetime.date(2026, 1, 1)
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
REASONING = ("reasoning_content", "thinking", "reasoning")
OPEN, CLOSE = "<think>", "</think>"
INLINE = re.compile(rf"\s*{OPEN}(.*?){CLOSE}\s*(.*)", re.S)
ASKED = {"role": "user", "content": "?"}


class Change(NamedTuple):
    """Something about a row that is not trained as it was written."""

    message: str
    fix: str


MADE_IDS = Change("The chat template needs call ids of its own form, so they are made.", "")


class Unencodable(Exception):
    """The chat template cannot express a row. The text is the reason."""

    def __init__(self, reason: str, code: str = "data.unencodable", fix: str = "") -> None:
        super().__init__(reason)
        self.code, self.fix = code, fix


class Template:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        special = {*tokenizer.all_special_tokens}
        special.update(token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
        choices = "|".join(map(re.escape, sorted(special, key=len, reverse=True)))
        self.special = re.compile(choices)
        self._in_parts = False
        if MARK not in self._tried([{"role": "user", "content": MARK}]):  # As templates for images want it.
            self._in_parts = True
            text = self._tried([{"role": "user", "content": MARK}])
            self._in_parts = MARK in text and repr(MARK) not in text  # Others would print the list.
        # Some templates close every turn with two tokens. Others put one more after the last turn only.
        said = [ASKED, {"role": "assistant", "content": MARK}]
        last, earlier = (self._tried(chat).partition(MARK)[2].strip() for chat in (said, [*said, ASKED]))
        closes_all = earlier.startswith(last) and not self.special.sub("", last).strip()
        most = max(1, closes_all * len(self.special.findall(last)))
        self.end_token = re.compile(rf"(?:\s*(?:{choices})){{1,{most}}}")

    def render(self, messages: list[Message], tools: Any, *, prompt: bool = False) -> str:
        if self._in_parts:
            messages = [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages]
        try:
            source = dated(self._tokenizer.get_chat_template(tools=tools))
            text: str = self._tokenizer.apply_chat_template(
                messages, tools=tools, chat_template=source, add_generation_prompt=prompt, tokenize=False
            )
        except Exception as error:  # A template is a program: it can raise anything.
            raise Unencodable(f"the chat template raises {one_line(error)}") from error
        return text

    def fitted(self, given: list[Message], tools: Any) -> tuple[list[Message], str, Change | None]:
        """The messages in the first form that the template takes, their text, and what that changed in them."""
        messages = [self._with_reasoning(normalised(message)) for message in given]
        for form, change in _forms(messages):
            try:
                return form, self.render(form, tools), change
            except Unencodable as reason:
                refusal = reason
        raise refusal

    @functools.cached_property
    def takes_reasoning(self) -> bool:
        """Whether it writes a message's reasoning field. Others have reasoning within the content, or none."""
        return MARK in self._tried([ASKED, _reasoned({"role": "assistant", "content": "."}, MARK)])

    def _tried(self, messages: list[Message]) -> str:
        with contextlib.suppress(Unencodable):
            return self.render(messages, None)
        return ""

    @functools.cached_property
    def _knows_think_tags(self) -> bool:
        return CLOSE in self._tokenizer.get_vocab() or "think>" in str(self._tokenizer.chat_template)

    def _with_reasoning(self, message: Message) -> Message:
        """Rows have reasoning in a field or between tags, and a template reads only one of the two."""
        if message["role"] != "assistant":
            return message
        reasoning, inline = reasoning_of(message), INLINE.fullmatch(message["content"])
        if inline and not reasoning and self.takes_reasoning:
            return _reasoned({**message, "content": inline[2]}, inline[1].strip())
        if reasoning and not self.takes_reasoning and self._knows_think_tags:
            rest = {key: value for key, value in message.items() if key not in REASONING}
            return {**rest, "content": f"{OPEN}\n{reasoning.strip()}\n{CLOSE}\n\n{message['content']}"}
        return _reasoned(message, reasoning) if reasoning else message


def reasoning_of(message: Message) -> str:
    return next((str(message[key]) for key in REASONING if message.get(key)), "")


def normalised(message: Message) -> Message:
    """Templates test whether `tool_calls` is present, not whether it is empty."""
    plain = {key: value for key, value in message.items() if key != "tool_calls" and value is not None}
    calls = [_normalised_call(call) for call in message.get("tool_calls") or []]
    return {"content": "", **plain, **({"tool_calls": calls} if calls else {})}


def _normalised_call(call: Call) -> Call:
    """Most templates expect nested calls, with arguments as an object: a JSON string would be quoted twice."""
    function = call.get("function", call)
    arguments = function.get("arguments", {})
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError):
            arguments = json.loads(arguments)
    identity = {"id": call["id"]} if call.get("id") else {}
    return {**identity, "type": "function", "function": {"name": function["name"], "arguments": arguments}}


def _reasoned(message: Message, reasoning: str) -> Message:
    return {**message, **dict.fromkeys(REASONING, reasoning)} if reasoning else message


@functools.cache
def dated(source: str) -> str:
    return TODAY.sub(lambda call: repr(DATE.strftime(call[2])), source)


def _forms(messages: list[Message]) -> Iterator[tuple[list[Message], Change | None]]:
    yield messages, None
    if any("tool_calls" in message for message in messages):
        yield _with_text_arguments(messages), None
        yield _with_ids(messages), MADE_IDS
        yield _with_ids(_with_text_arguments(messages)), MADE_IDS


def _with_text_arguments(messages: list[Message]) -> list[Message]:
    def as_text(call: Call) -> Call:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        return {**call, "function": {**call["function"], "arguments": arguments}}

    return [
        {**m, "tool_calls": list(map(as_text, m["tool_calls"]))} if "tool_calls" in m else m for m in messages
    ]


def _with_ids(messages: list[Message]) -> list[Message]:
    """Nine letters and digits, as Mistral's templates ask. A result with no id answers the next open call."""
    fitted: list[Message] = []
    waiting: list[tuple[str | None, Call]] = []
    for at, message in enumerate(messages):
        if "tool_calls" in message:
            waiting = [
                (call.get("id"), {**call, "id": hashlib.sha256(f"{at} {n} {call}".encode()).hexdigest()[:9]})
                for n, call in enumerate(message["tool_calls"])
            ]
            message = {**message, "tool_calls": [call for _, call in waiting]}
        elif message["role"] == "tool" and waiting:
            answered = next(
                (n for n, (old, _) in enumerate(waiting) if old == message.get("tool_call_id")), 0
            )
            call = waiting.pop(answered)[1]
            message = {"name": call["function"]["name"], **message, "tool_call_id": call["id"]}
        fitted.append(message)
    return fitted
