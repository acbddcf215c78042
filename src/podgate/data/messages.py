"""Messages, in whichever dialect they were written."""

import ast
import contextlib
import json
import math
import re
import unicodedata
import warnings
from typing import Any

from podgate.data.records import BadRow, Message, UserRow

ROLES = {role: role for role in ("system", "user", "assistant", "tool")}
ROLES |= {"developer": "system", "human": "user", "gpt": "assistant", "model": "assistant"}
ROLES |= {"function_call": "assistant", "observation": "tool", "function": "tool", "ipython": "tool"}
PLAIN, SPEAKERS = {"role", "content"}, ("system", "user", "assistant")
REASONING = ("reasoning_content", "thinking", "reasoning")
# Other trainers' keys for whether a turn is trained, and for whether it is not. All become `weight`.
TRAINED = ("train", "training", "trainable", "loss", "loss_mask", "step_loss_mask", "learn")
MASKED = ("masked", "mask")
ARGUMENTS = ("arguments", "args", "parameters", "input")
MEDIA = re.compile("image|audio|video|file|document")
TEXTS = ("text", "value", "content")  # Where a part of a message may have its text.
DROPPED = "\0dropped"  # Holds a message's keys that are not kept, until its record is made.
QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
MAX_PRINTED = 1 << 20  # In characters. Python's parser needs hundreds of bytes for each.


def lower_keys(given: UserRow) -> UserRow:
    """With keys in lower case, and without those that are null."""
    tidy = {key.strip().lower(): value for key, value in given.items() if value is not None}
    if len(tidy) < len(given) and len(tidy) < sum(value is not None for value in given.values()):
        raise BadRow("two keys differ only in their letter case")
    return tidy


def is_false(value: Any) -> bool:
    return str(value).strip().lower() in ("false", "0", "0.0")


def structured(value: Any, what: str) -> Any:
    """A list or object that may have been written as text, as in a CSV cell: as JSON, or as Python prints it."""
    if not isinstance(value, str):
        return value
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(value)
    if re.match(r"\s*[\[({\s]+'", value):
        with (
            contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            # NumPy prints no commas, and Python would join its strings into one.
            if len(value) <= MAX_PRINTED and not re.search(r"""['"]\s+['"]""", re.sub(QUOTED, "''", value)):
                return json.loads(json.dumps(ast.literal_eval(value.strip())))
        cause = f"{what} is a list as Python or NumPy prints it, and cannot be read back; save it as JSON"
        raise BadRow(cause)
    raise BadRow(f"{what} is text that is not JSON")


def read_messages(given: Any, what: str) -> list[Message]:
    given = structured(given, f"`{what}`")
    if not isinstance(given, list) or not given:
        raise BadRow(f"`{what}` is not a list of messages")
    return [read_message(message) for message in given]


def read_message(given: Any) -> Message:
    if not isinstance(given, dict):
        raise BadRow("a message is not an object")
    if given.keys() == PLAIN and type(given["content"]) is str and given["role"] in SPEAKERS:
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
    dropped: list[str] = []
    if isinstance(content, list) and ROLES[name] != "tool":
        content = _without_thoughts(content, rest, dropped)
    _as_weight(rest)
    is_result = ROLES[name] == "tool" and not _is_text(content)
    text = json.dumps(content, ensure_ascii=False) if is_result else text_of(content)
    message = {**rest, "role": ROLES[name], "content": text}
    if calls:
        if message["role"] != "assistant":
            raise BadRow(f"a {message['role']} message has tool calls")
        calls = structured(calls, "a tool call")
        calls = calls if isinstance(calls, list) else [calls]
        message["tool_calls"] = [_call(call, dropped) for call in calls]
    return {**message, DROPPED: dropped} if dropped else message


def text_of(content: Any) -> str:
    if not _is_text(content):
        for part in content if isinstance(content, list) else ():
            if isinstance(part, dict) and MEDIA.search(kind := str(part.get("type"))):
                cause = f"a message has a part of the type {kind[:20]}, which the model would never see"
                raise BadRow(cause, "data.not_text")
        raise BadRow("a message's content is neither text nor a list of text parts")
    if isinstance(content, list):
        return "".join(part[_text_key(part)] for part in content)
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
    if answered and not any(turn["role"] == "assistant" and turn.get("weight") != 0 for turn in messages):
        raise BadRow("every answer is marked as not to be trained", "data.empty_answer")


def _text_key(part: Any) -> str:
    """Empty if the part is no text."""
    if not isinstance(part, dict) or not str(part.get("type") or "text").endswith("text"):
        return ""
    return next((key for key in TEXTS if isinstance(part.get(key), str)), "")


def _is_text(content: Any) -> bool:
    if isinstance(content, list):
        return all(map(_text_key, content))
    return content is None or type(content) in (str, int, float)


def _without_thoughts(parts: list[Any], message: Message, dropped: list[str]) -> list[Any]:
    """Parts that are reasoning go to the message's field for it."""
    said = []
    for part in ({"text": part} if isinstance(part, str) else part for part in parts):
        key = _text_key(part)
        if isinstance(part, dict) and part.get("type") in REASONING:
            key = next((key for key in (*REASONING, *TEXTS) if isinstance(part.get(key), str)), "")
            message["reasoning_content"] = f"{message.get('reasoning_content', '')}{part.get(key, '')}"
        else:
            said.append(part)
        if isinstance(part, dict):
            dropped += [f"{other} of a part" for other in part if other not in (key, "type") and part[other]]
    return said


def _as_weight(message: Message) -> None:
    for key in (key for key in (*TRAINED, *MASKED) if key in message):
        if is_false(message[key]) or str(message[key]).strip().lower() in ("true", "1"):
            weight = int(is_false(message.pop(key)) == (key in MASKED))
            message["weight"] = min(weight, int(not is_false(message.get("weight"))))
        else:
            raise BadRow(f"`{key}` of a message is neither true nor false")
    if isinstance(message.get("weight"), str | bool):
        number = number_of(message["weight"], "a message's weight")
        message["weight"] = int(number) if number.is_integer() else number


def _call(given: Any, dropped: list[str]) -> UserRow:
    call = lower_keys(given) if isinstance(given, dict) else {}
    function = lower_keys(call.pop("function")) if isinstance(call.get("function"), dict) else call
    if not isinstance(name := function.pop("name", None), str) or not name:
        raise BadRow("a tool call has no name")
    arguments = function.pop(next((key for key in ARGUMENTS if key in function), ""), None) or {}
    if not isinstance(read := structured(arguments, "a tool call's `arguments`"), dict):
        raise BadRow("a tool call's `arguments` is not an object")
    if isinstance(arguments, str) and re.match(r"\s*\{\s*'", arguments):
        arguments = read
    dropped += [f"{key} of a call" for key in {**call, **function} if key not in ("id", "type", "index")]
    identity = {"id": call["id"]} if call.get("id") else {}
    return {**identity, "type": "function", "function": {"name": name, "arguments": arguments}}
