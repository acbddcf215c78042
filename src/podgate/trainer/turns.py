"""Render a conversation with the model's own chat template, and find the assistant's turns in the text.

Few templates mark those turns, and many render a turn differently once others follow it. So a turn
is found by rendering the whole conversation again with a mark in its place.
"""

from __future__ import annotations

import contextlib
import json
import re
from typing import TYPE_CHECKING, Any

from podgate.trainer.problems import one_line

if TYPE_CHECKING:  # The probe must start on Python 3.8, to say that it is too old.
    Message = dict[str, Any]

MARK = "podgate7f3a9c1emark"


class Unencodable(Exception):
    """The chat template cannot express a row. The text is the reason."""

    def __init__(self, reason: str, code: str = "data.unencodable") -> None:
        super().__init__(reason)
        self.code = code


class Template:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        special = {*tokenizer.all_special_tokens}
        special.update(token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
        choices = "|".join(map(re.escape, sorted(special, key=len, reverse=True)))
        self.end_token = re.compile(rf"\s*(?:{choices})")

    def render(self, messages: list[Message], tools: Any, *, prompt: bool = False) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                messages, tools=tools, add_generation_prompt=prompt, tokenize=False
            )
        except Exception as error:  # A template is a program: it can raise anything.
            raise Unencodable(f"the chat template raises {one_line(error)}") from error
        return text


class Conversation:
    def __init__(self, template: Template, row: dict[str, Any]) -> None:
        self._template = template
        self._messages = [normalised(message) for message in row["messages"]]
        self._tools = row.get("tools") or None
        self._answers = [at for at, message in enumerate(self._messages) if message["role"] == "assistant"]
        if not self._answers:
            raise Unencodable("there is no assistant turn")
        self.text = self._render(self._messages)
        self._require_nothing_dropped()

    def last_prompt(self) -> str:
        """What the model is given when it is asked for the last answer."""
        return self._render(self._messages[: self._answers[-1]], prompt=True)

    def answer_spans(self, given: int = 0) -> list[tuple[int, int]]:
        """Where each answer after the first `given` messages lies: after its role header, through its end token."""
        spans = []
        for at in (at for at in self._answers if at >= given):
            start, end = self._span(at)
            for call in self._messages[at].get("tool_calls", []):
                if call["function"]["name"] not in self.text[start:end]:
                    raise Unencodable("the chat template drops tool calls")
            spans.append((start, end))
        return spans

    def _span(self, at: int) -> tuple[int, int]:
        marked = self._with(at, {"role": "assistant", "content": MARK})
        try:
            before, _, after = self._render(marked).partition(MARK)
        except Unencodable:
            # Some templates refuse a tool's result that follows no call, so leave out what follows.
            before, _, after = self._render(marked[: at + 1]).partition(MARK)
            text = self._render(self._messages[: at + 1])
        else:
            text = self.text
        closer = self._template.end_token.match(after)
        if closer is None:
            raise Unencodable(
                "the chat template puts no end token after the assistant's turn", "data.no_end_token"
            )
        rest = after[closer.end() :]
        start, end = self._start(at, before), len(text) - len(rest)
        if start is None or start >= end or not text.endswith(rest) or not self.text.startswith(text[:end]):
            raise Unencodable("the assistant's turn cannot be found in the chat template's output")
        return start, end

    def _start(self, at: int, before: str) -> int | None:
        """An answer starts where generation would, which can be ahead of its content: at `<think>`, say."""
        if history := self._messages[:at]:
            prompt = self._render(history, prompt=True)
            if self.text.startswith(prompt) and not self._render(history).startswith(prompt):
                return len(prompt)
        header = before.rstrip(" ")
        return next((len(text) for text in (before, header) if self.text.startswith(text)), None)

    def _require_nothing_dropped(self) -> None:
        """A part is dropped if the text is the same without it. It may be there, but escaped."""
        for at, message in enumerate(self._messages):
            if "tool_calls" in message and self._same_with(at, {**message, "tool_calls": []}):
                raise Unencodable("the chat template drops tool calls")
            if message["content"].strip() not in self.text and self._same_with(
                at, {**message, "content": MARK}
            ):
                raise Unencodable(f"the chat template drops the text of a turn by the {message['role']}")
        if self._tools and self._template.render(self._messages, None) == self.text:
            raise Unencodable("the chat template drops the list of tools")

    def _same_with(self, at: int, message: Message) -> bool:
        try:
            return self._render(self._with(at, message)) == self.text
        except Unencodable:
            return False

    def _with(self, at: int, message: Message) -> list[Message]:
        return [*self._messages[:at], message, *self._messages[at + 1 :]]

    def _render(self, messages: list[Message], *, prompt: bool = False) -> str:
        return self._template.render(messages, self._tools, prompt=prompt)


def normalised(message: Message) -> Message:
    """Templates test whether `tool_calls` is present, not whether it is empty."""
    plain = {key: value for key, value in message.items() if key != "tool_calls" and value is not None}
    calls = [_normalised_call(call) for call in message.get("tool_calls") or []]
    return {**plain, "tool_calls": calls} if calls else plain


def _normalised_call(call: dict[str, Any]) -> dict[str, Any]:
    """Templates expect nested calls, with arguments as an object: a JSON string would be quoted twice."""
    function = call.get("function", call)
    arguments = function.get("arguments", {})
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError):
            arguments = json.loads(arguments)
    identity = {"id": call["id"]} if call.get("id") else {}
    return {**identity, "type": "function", "function": {"name": function["name"], "arguments": arguments}}
