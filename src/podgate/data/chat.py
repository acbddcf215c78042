"""Read chat JSON Lines into the one form that the trainer takes."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from podgate.workspace.text import read_text

ROLES = ("system", "user", "assistant", "tool")
LABELS = ("example_id", "lineage_group_id", "family", "decision")


class BadRow(Exception):
    """The message is the cause, without the place."""


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    # Not `splitlines`: it would also split at U+2028, which JSON allows inside a string.
    lines = enumerate(read_text(path, "data file").split("\n"), 1)
    return ((number, line) for number, line in lines if line.strip())


def parse_row(line: str) -> dict[str, Any]:
    try:
        given = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise BadRow(f"not a line of JSON ({getattr(error, 'msg', 'too large or too deep')})") from None
    if not isinstance(given, dict) or not isinstance(given.get("messages"), list):
        raise BadRow("not an object with a `messages` list")
    messages = [_message(message) for message in given["messages"]]
    roles = [message["role"] for message in messages]
    if "user" not in roles:
        raise BadRow("no user message")
    if roles[-1] != "assistant":
        raise BadRow("the last message is not the assistant's")
    row = {"messages": messages, **{key: given[key] for key in LABELS if given.get(key) is not None}}
    if tools := given.get("tools") or given.get("functions"):
        if not isinstance(tools, list):
            raise BadRow("`tools` is not a list")
        row["tools"] = tools
    return row


def _message(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise BadRow("a message is not an object")
    role = str(given.get("role")).strip().lower()
    if role not in ROLES:
        raise BadRow(f"the role {given.get('role')!r} is none of {', '.join(ROLES)}")
    message = {"role": role, "content": _text(given.get("content"))}
    message.update({key: given[key] for key in ("tool_calls", "tool_call_id", "name") if given.get(key)})
    if role == "assistant" and not message["content"].strip() and "tool_calls" not in message:
        raise BadRow("an assistant message is empty")
    if role != "assistant" and given.get("content") is None:
        raise BadRow(f"a {role} message has no `content`")
    return message


def _text(content: Any) -> str:
    if isinstance(content, list) and all(
        isinstance(p, dict) and isinstance(p.get("text"), str) for p in content
    ):
        return "".join(part["text"] for part in content)
    if not isinstance(content, str | None):
        raise BadRow("a message's content is not text")
    return content or ""
