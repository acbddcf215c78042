"""Find the assistant's turns in a rendered conversation, and see that the template has dropped nothing.

Few templates mark those turns, and many render a turn differently once others follow it. So a turn
is found by rendering the whole conversation again with a mark in its place.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from podgate.trainer.encoding import Message, Row
from podgate.trainer.encoding.template import (
    ASKED,
    CLOSE,
    MARK,
    OPEN,
    REASONING,
    Change,
    Template,
    Unencodable,
    reasoning_of,
)

FOLD = (
    "Set `fold_system: true` in the recipe, which puts the system text at the start of the first user turn."
)
OTHER_OPENING = Change(
    "The chat template opens an answer otherwise in training than when the model is asked for one.",
    "For answers with no reasoning, set `chat_template_kwargs: {enable_thinking: false}`.",
)
FIXES = {
    "reasoning": f"Write it into the answer's content, as {OPEN}...{CLOSE}, or take it out of the rows.",
    "earlier reasoning": "Keep reasoning only in a row's last answer, or name a chat_template that keeps it.",
    "parallel calls": "Give each call a turn of its own, or name a chat_template that takes several.",
}


class Conversation:
    def __init__(self, template: Template, row: Row) -> None:
        self._template, self._tools = template, row.get("tools") or None
        self._answers = [at for at, message in enumerate(row["messages"]) if message["role"] == "assistant"]
        if not self._answers:
            raise Unencodable("there is no assistant turn")
        try:
            self._messages, self.text, change = template.fitted(row["messages"], self._tools)
            self.changes = {change} if change else set()
            self._require_nothing_dropped()
        except Unencodable as reason:
            reason.fix = reason.fix or FOLD * _passes_without_system(template, row)
            raise

    def last_prompt(self) -> str:
        """What the model is given when it is asked for the last answer."""
        return self._render(self._messages[: self._answers[-1]], prompt=True)

    def answer_spans(self, given: int = 0) -> list[tuple[int, int]]:
        """Where each answer after the first `given` messages lies: after its role header, through its end token."""
        spans = []
        for at in (at for at in self._answers if at >= given):
            start, end = self._span(at)
            for what, text in _parts(self._messages[at]):
                if not _holds(self.text[start:end], text):
                    raise self._dropped(what, at)
            spans.append((start, end))
        return spans

    def _span(self, at: int) -> tuple[int, int]:
        marked, text = self._with(at, {"role": "assistant", "content": MARK}), self.text
        try:
            before, _, after = self._render(marked).partition(MARK)
        except Unencodable:
            # Some templates refuse a tool's result that follows no call, so leave out what follows.
            before, _, after = self._render(marked[: at + 1]).partition(MARK)
            text = self._render(self._messages[: at + 1])
        start, closer = self._start(at, before), self._template.end_token.match(after)
        if (
            "tool_calls" in self._messages[at]
            and start is not None
            and (end := self._end_of_calls(at, start))
        ):
            return start, end
        if closer:
            rest = after[closer.end() :]
            end = len(text) - len(rest)
            if start is not None and start < end and text.endswith(rest) and self.text.startswith(text[:end]):
                return start, end
        elif start is not None and at == len(self._messages) - 1 and (end := self._end_by_next_header(at)):
            return start, end
        if closer is None:
            raise Unencodable(
                "the chat template puts no end token after the assistant's turn", "data.no_end_token"
            )
        if reasoning_of(self._messages[at]):
            fix = "Turn thinking on, as with `chat_template_kwargs: {enable_thinking: true}`, or take it out."
            raise Unencodable("the chat template's prompt leaves no place for reasoning", fix=fix)
        raise Unencodable("the assistant's turn cannot be found in the chat template's output")

    def _start(self, at: int, before: str) -> int | None:
        """An answer starts where generation would, which can be ahead of its content: at `<think>`, say."""
        if history := self._messages[:at]:
            prompt = self._render(history, prompt=True)
            if self.text.startswith(prompt) and not self._render(history).startswith(prompt):
                return len(prompt)
            if at == self._answers[-1] and not self.text.startswith(prompt):
                self.changes.add(OTHER_OPENING)
        header = before.rstrip(" ")
        return next((len(text) for text in (before, header) if self.text.startswith(text)), None)

    def _end_of_calls(self, at: int, start: int) -> int | None:
        """Calls can have an end token of their own, such as the one that opens their results."""
        text = self._render(self._messages[: at + 1]).rstrip()
        closed = any(token.end() == len(text) for token in self._template.special.finditer(text, start))
        return len(text) if closed and self.text.startswith(text) else None

    def _end_by_next_header(self, at: int) -> int | None:
        """Where nothing closes a turn, the token that opens the next one does, and joins the text."""
        following = {"role": "tool", "content": "."} if "tool_calls" in self._messages[at] else ASKED
        with contextlib.suppress(Unencodable):
            if self.last_prompt() == self._render(self._messages[:at]):
                return None  # The model would have to write its own header, and so stop at once.
            text = self._render([*self._messages, following])
            if text.startswith(self.text) and (
                header := self._template.end_token.match(text, len(self.text))
            ):
                self.text = text[: header.end()]
                return header.end()
        return None

    def _require_nothing_dropped(self) -> None:
        """A short part may be in the text by chance, so each is also given a mark of its own."""
        marks: dict[str, tuple[str, int]] = {}

        def marker(at: int) -> Callable[[str], str]:
            def mark(what: str) -> str:
                marks[made := f"{MARK}{len(marks)}x"] = (what, at)
                return made

            return mark

        marked = self._render([_marked(message, marker(at)) for at, message in enumerate(self._messages)])
        for mark, (what, at) in marks.items():
            if mark not in marked:
                raise self._dropped(what, at)
        for at, message in enumerate(self._messages):
            for what, text in _parts(message):
                if not _holds(self.text, text):
                    raise self._dropped(what, at)
        if self._tools and self._template.render(self._messages, None) == self.text:
            raise Unencodable("the chat template drops the list of tools")

    def _dropped(self, what: str, at: int) -> Unencodable:
        if what == "reasoning" and at != self._answers[-1] and self._template.takes_reasoning:
            what = "earlier reasoning"
        is_tagged = what == "reasoning" and CLOSE in self._messages[at]["content"]
        return Unencodable(f"the chat template drops {what}", fix="" if is_tagged else FIXES.get(what, ""))

    def _with(self, at: int, message: Message) -> list[Message]:
        return [*self._messages[:at], message, *self._messages[at + 1 :]]

    def _render(self, messages: list[Message], *, prompt: bool = False) -> str:
        return self._template.render(messages, self._tools, prompt=prompt)


def _passes_without_system(template: Template, row: Row) -> bool:
    if row["messages"][0]["role"] == "system":
        with contextlib.suppress(Unencodable):
            return bool(Conversation(template, {**row, "messages": row["messages"][1:]}))
    return False


def _parts(message: Message) -> Iterator[tuple[str, str]]:
    """What a message holds, with the words for each part."""
    yield "reasoning", reasoning_of(message)
    thought, closed, said = message["content"].rpartition(CLOSE)
    is_answer = message["role"] == "assistant"
    yield "reasoning" if is_answer and closed else _text_of(message), thought.replace(OPEN, "")
    yield _text_of(message), said
    for number, call in enumerate(message.get("tool_calls", [])):
        yield "parallel calls" if number else "tool calls", call["function"]["name"]
        for text in _strings_in(call["function"]["arguments"]):
            yield "a call's arguments", text


def _marked(message: Message, mark: Callable[[str], str]) -> Message:
    """The message with a mark after each text. A call keeps its name, which a template may look up."""
    marked = dict(message)
    if reasoning := reasoning_of(message):
        marked.update(dict.fromkeys(REASONING, reasoning + mark("reasoning")))
    if message["content"].strip():
        marked["content"] += mark(_text_of(message))
    for number, call in enumerate(marked.pop("tool_calls", [])):
        if arguments := call["function"]["arguments"]:
            added = {"mark": mark("parallel calls" if number else "tool calls")}
            arguments = json.dumps(added) if isinstance(arguments, str) else added
        marked.setdefault("tool_calls", []).append(
            {**call, "function": {**call["function"], "arguments": arguments}}
        )
    return marked


def _text_of(message: Message) -> str:
    return f"the text of a turn by the {message['role']}"


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from (
            text for key, item in value.items() if item is not None for text in (key, *_strings_in(item))
        )
    elif isinstance(value, list):
        yield from (text for item in value for text in _strings_in(item))


def _holds(text: str, part: str) -> bool:
    """Word by word, since a template may trim a part, escape it as JSON, or move a switch such as /no_think."""
    words = () if part.strip() in text else set(re.findall(r"\w+", part))
    return all(word in text or json.dumps(word)[1:-1] in text for word in words)
