"""Messages, in whichever dialect they were written."""

import json
import math
import re
import unicodedata
from typing import Any

from podgate.data.records import BadRow, Message

ROLES = {role: role for role in ("system", "user", "assistant", "tool")}
ROLES |= {"developer": "system", "human": "user", "gpt": "assistant", "model": "assistant"}
ROLES |= {"function_call": "assistant", "observation": "tool", "function": "tool"}
PLAIN = {"role", "content"}


def lower_keys(given: dict[str, Any]) -> dict[str, Any]:
    """With keys in lower case, and without those that are null."""
    tidy = {key.strip().lower(): value for key, value in given.items() if value is not None}
    if len(tidy) < len(given) and len(tidy) < sum(value is not None for value in given.values()):
        raise BadRow("two keys differ only in their letter case")
    return tidy


def structured(value: Any, what: str) -> Any:
    """A list or object that may have been written as a JSON string, as in a CSV cell."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise BadRow(f"{what} is text that is not JSON") from None


def read_messages(given: Any, what: str) -> list[Message]:
    given = structured(given, f"`{what}`")
    if not isinstance(given, list) or not given:
        raise BadRow(f"`{what}` is not a list of messages")
    return [read_message(message) for message in given]


def read_message(given: Any) -> Message:
    if not isinstance(given, dict):
        raise BadRow("a message is not an object")
    if (
        given.keys() == PLAIN
        and type(given["content"]) is str
        and given["role"] in ("system", "user", "assistant")
    ):
        return given
    rest = lower_keys(given)
    written = rest.pop("role") if "role" in rest else rest.pop("from", None)
    name = str(written).strip().lower()
    if name not in ROLES:
        raise BadRow(f"the role {str(written)[:30]!r} is none of system, user, assistant, tool")
    content = rest.pop("content") if "content" in rest else rest.pop("value", None)
    calls = rest.pop("tool_calls", None) or rest.pop("function_call", None)
    if name == "function_call":
        calls, content = content, ""
    if content is None and ROLES[name] != "assistant":
        raise BadRow(f"a {ROLES[name]} message has no `content`")
    is_result = ROLES[name] == "tool" and not _is_text(content)
    message = {
        **rest,
        "role": ROLES[name],
        "content": json.dumps(content, ensure_ascii=False) if is_result else text_of(content),
    }
    if calls:
        if message["role"] != "assistant":
            raise BadRow(f"a {message['role']} message has tool calls")
        calls = structured(calls, "a tool call")
        message["tool_calls"] = [_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    return message


def text_of(content: Any) -> str:
    if not _is_text(content):
        raise BadRow("a message's content is neither text nor a list of text parts")
    if isinstance(content, list):
        return "".join(part["text"] for part in content)
    return "" if content is None else str(content)


def number_of(given: Any, what: str) -> float:
    """Also as a spreadsheet writes it. `1,234` could be either of two numbers, and is refused."""
    text = unicodedata.normalize("NFKC", given).replace("\u2212", "-") if isinstance(given, str) else given
    if isinstance(text, str) and re.fullmatch(r"\s*-?(?:0,\d+|\d+,(?:\d{1,2}|\d{4,}))\s*", text):
        text = text.replace(",", ".")
    try:
        number = float(text)
    except (TypeError, ValueError, OverflowError):
        raise BadRow(f"{what} {str(given)[:20]!r} is not a plain number", "data.bad_reward") from None
    if not math.isfinite(number):
        raise BadRow(f"{what} is {number}", "data.bad_reward")
    return number


def check_order(messages: list[Message], answered: bool) -> None:
    previous, asked = None, False
    for message in messages:
        role = message["role"]
        if role == "tool" and previous not in ("assistant", "tool"):
            raise BadRow("a tool's result follows no call")
        if role == "assistant" and "tool_calls" not in message and not message["content"].strip():
            raise BadRow("an assistant message is empty", "data.empty_answer")
        previous, asked = role, asked or (role == "user" and bool(message["content"].strip()))
    if not asked:
        raise BadRow("there is no user message with any text")
    if answered and previous != "assistant":
        raise BadRow("the last message is not the assistant's")


def _is_text(content: Any) -> bool:
    if isinstance(content, list):
        return all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content)
    return content is None or type(content) in (str, int, float)


def _call(given: Any) -> dict[str, Any]:
    call = lower_keys(given) if isinstance(given, dict) else {}
    function = lower_keys(call["function"]) if isinstance(call.get("function"), dict) else call
    if not isinstance(function.get("name"), str) or not function["name"]:
        raise BadRow("a tool call has no name")
    arguments = function.get("arguments", function.get("args")) or {}
    if not isinstance(structured(arguments, "a tool call's `arguments`"), dict):
        raise BadRow("a tool call's `arguments` is not an object")
    identity = {"id": call["id"]} if call.get("id") else {}
    return {**identity, "type": "function", "function": {"name": function["name"], "arguments": arguments}}
