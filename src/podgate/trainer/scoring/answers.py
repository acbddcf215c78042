"""Read what an answer decides, wherever in prose or a code fence it stands, and grade it."""

import dataclasses
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from podgate.trainer.encoding import Call, Message

# Some templates write a tool's name between a marker and the arguments: <call>NAME{, <function=NAME>{.
NAMED = re.compile(r"(?:<function=|<[^<>]*call[^<>]*>|\[TOOL_CALLS\])\s*([\w.-]+)(?:>|\[ARGS\])?\s*$", re.I)
NAMED_WITHIN = 200
FIRST_KEY = re.compile(r"""\{\s*(?:["']|\w+\s*:)""")
STRING_OR_BRACE = re.compile(r'"(?:[^"\\\n]|\\.)*"?|[{}]')
# What each part of an answer earns. A part counts only if those before it are right.
READABLE, DECISION, TOOL, ARGUMENTS, REASON = 0.1, 0.3, 0.2, 0.4, 0.6
OTHER_FORM = 0.5
Written = dict[str, Any]  # A JSON object in a user's row or a model's answer.


@dataclass(frozen=True)
class Answer:
    """The first decision or tool call of a turn. A native call has the decision `call`."""

    form: Literal["json", "native", "text", "empty"]
    valid_json: bool = False  # The turn has a JSON object, whatever it says.
    decision: str | None = None
    tool: str | None = None
    arguments: Written | None = None  # Without those that are null. None if they are no object.
    reason_code: str | None = None
    others: tuple["Answer", ...] = ()  # Further decisions or calls in the same turn.


def from_text(text: str, *, calls_in_text: bool = True) -> Answer:
    """Decode with special tokens kept, since some mark a call. What comes before </think> is not read."""
    text = text.rpartition("</think>")[2]
    objects = list(_placed_objects(text))
    found = [_read(value, text[max(0, at - NAMED_WITHIN) : at]) for at, value in objects]
    found = [answer for answer in found if answer and (calls_in_text or answer.form == "json")]
    return _first(found) or Answer("text" if text.strip() else "empty", valid_json=bool(objects))


def from_message(message: Message, *, calls_in_text: bool = True) -> Answer:
    calls = [_native(call.get("function", call)) for call in message.get("tool_calls") or []]
    return _first(list(calls)) or from_text(message.get("content") or "", calls_in_text=calls_in_text)


def grade(given: Answer, expected: Answer) -> float:
    """From 0 to 1. Answers beyond the expected number are not read, and divide the grade."""
    if expected.form in ("text", "empty"):
        return float(given.form == "text")
    wanted, offered = [expected, *expected.others], [given, *given.others]
    total, unmatched = 0.0, offered[: len(wanted)]
    while wanted and unmatched:  # Parallel calls may come in any order.
        earned, one, other = max(
            (_grade_one(ours, theirs), one, other)
            for one, ours in enumerate(unmatched)
            for other, theirs in enumerate(wanted)
        )
        total += earned
        del unmatched[one], wanted[other]
    return round(total / max(len(offered), 1 + len(expected.others)), 6)


def same_calls(made: list[Answer], due: list[Answer]) -> bool:
    """The same tools with the same arguments, in any order."""
    left = [[call.tool, call.arguments] for call in due]
    for call in made:
        at = next((at for at, other in enumerate(left) if _same([call.tool, call.arguments], other)), None)
        if at is None:
            return False
        del left[at]
    return not left


def _placed_objects(text: str) -> Iterator[tuple[int, Written]]:
    decoder = json.JSONDecoder(parse_constant=int)  # Which refuses NaN and Infinity, as JSON does.
    at = 0
    while (at := text.find("{", at)) >= 0:
        try:
            value, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            at = _end_of_broken(text, at) if FIRST_KEY.match(text, at) else at + 1
        else:
            yield at, value
            at = end


def _end_of_broken(text: str, start: int) -> int:
    """A whole object inside a broken one, such as its arguments, does not make the answer valid."""
    depth = 0
    for token in STRING_OR_BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if not depth:
            return token.end()
    return len(text)


def _read(value: Written, before: str) -> Answer | None:
    if named := NAMED.search(before):
        return _native({"name": named[1], "arguments": value})
    if "decision" in value:
        decision, tool, reason = (_word(value.get(key)) for key in ("decision", "tool", "reason_code"))
        return Answer("json", True, decision, tool, _arguments(value.get("arguments")), reason)
    call = value["function"] if isinstance(value.get("function"), dict) else value
    return _native(call) if "name" in call and ("arguments" in call or "parameters" in call) else None


def _native(call: Call) -> Answer:
    arguments = call.get("arguments", call.get("parameters"))
    if isinstance(arguments, str):
        arguments = next((value for _, value in _placed_objects(arguments)), arguments or None)
    return Answer("native", True, "call", _word(call.get("name")), _arguments(arguments))


def _first(found: list[Answer | None]) -> Answer | None:
    answers = [answer for answer in found if answer]
    return dataclasses.replace(answers[0], others=tuple(answers[1:])) if answers else None


def _word(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _arguments(given: Any) -> Written | None:
    if not isinstance(given, dict):
        return {} if given is None else None
    return {name: value for name, value in given.items() if value is not None}


def _grade_one(given: Answer, expected: Answer) -> float:
    if given.decision is None:
        return 0.0
    earned = READABLE
    if given.decision == expected.decision:
        earned += DECISION
        if expected.decision != "call":
            earned += REASON * (given.reason_code == expected.reason_code)
        elif given.tool == expected.tool:
            earned += TOOL + ARGUMENTS * _agreement(given.arguments, expected.arguments)
    return earned if given.form == expected.form else earned * OTHER_FORM


def _agreement(given: Written | None, expected: Written | None) -> float:
    """An invented argument costs as much as a missing one."""
    if not given or not expected:
        return float(given == expected)
    right = sum(name in given and _same(given[name], value) for name, value in expected.items())
    return right / len({*given, *expected})


def _same(one: Any, other: Any) -> bool:
    """As JSON values: 1 is 1.0, but not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
