"""The one record that every shape of row becomes."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

# These hold what the user wrote, under any keys.
UserRow = dict[str, Any]
Message = dict[str, Any]
# A line's number, and a row's JSON, a table's row, or the reason why there is none.
Raw = tuple[int, Any]
Kind = Literal["chat", "preference", "reward", "prompt", "text"]
UNACCEPTED = ("pending", "rejected")
IN_THEIR_ORDER = ("tools", "arguments")

_ENCODER = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=str
)


class BadRow(Exception):
    """A row that cannot be used. The message is the cause, without the place."""

    def __init__(self, cause: str, code: str = "data.malformed") -> None:
        super().__init__(cause, code)
        self.cause, self.code = cause, code


class NotARow(Exception):
    """Something that a file may hold beside its rows. The message is what it is."""


class Unreadable(Exception):
    """Nothing after this can be read. It has the line, and the cause."""


@dataclass(slots=True)
class Record:
    kind: Kind
    shape: str  # As it was written.
    messages: list[Message]  # A whole chat, or for a preference, its prompt. A text is one user message.
    chosen: list[Message] = field(default_factory=list)
    rejected: list[Message] = field(default_factory=list)
    reward: float | None = None
    tools: list[Any] | None = None
    extra: UserRow = field(default_factory=dict)
    plain_prompt: bool = False  # `prompt` was a string, which is how a reward function expects it back.
    # Keys within its messages that the record has no place for.
    dropped: list[str] = field(default_factory=list)

    @property
    def turns(self) -> list[Message]:
        return self.messages + self.chosen + self.rejected

    @property
    def is_plain_chat(self) -> bool:
        """It has no tools, and its messages have only a role and a content."""
        messages = self.messages
        return self.kind == "chat" and not self.tools and sum(map(len, messages)) == 2 * len(messages)

    @property
    def unaccepted(self) -> str | None:
        """Its review's status, if that keeps it from training."""
        status = str(self.extra.get("review_status")).strip().lower()
        return status if status in UNACCEPTED else None

    @property
    def group(self) -> str | None:
        provenance = self.extra.get("provenance")
        rollout = provenance.get("rollout_id") if isinstance(provenance, dict) else None
        for name in (self.extra.get("lineage_group_id"), self.extra.get("group_id"), rollout):
            if name is not None:
                return str(name).strip()
        return None

    def content(self) -> UserRow:
        """What is trained on, in a form that reads back as the same record."""
        row: UserRow = {"messages": self.messages}
        if self.kind == "text":
            row = {"text": self.messages[0]["content"]}
        elif self.kind == "prompt":
            row = {"prompt": self.messages}
        elif self.kind == "preference":
            sides = {"chosen": self.chosen, "rejected": self.rejected}
            row = {"messages": self.messages + self.chosen, "prompt_messages": self.messages, **sides}
        elif self.kind == "reward":
            row["reward"] = self.reward
        if self.tools:
            row["tools"] = self.tools
        return row

    def line(self) -> bytes:
        return canonical({**self.extra, **self.content()})

    def stored(self) -> bytes:
        """Like `line`, but tools and arguments keep their key order: a chat template writes them out as they are."""
        if not self.tools and not any("tool_calls" in turn for turn in self.turns):
            return self.line()
        row = _sorted({**self.extra, **self.content()})
        return f"{json.dumps(row, separators=(',', ':'), ensure_ascii=False, default=str)}\n".encode()


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: value[key] if key in IN_THEIR_ORDER else _sorted(value[key]) for key in sorted(value)}
    return [_sorted(inner) for inner in value] if isinstance(value, list) else value


def canonical(value: Any) -> bytes:
    """Compact, key-sorted, unescaped JSON and a newline. A digest is over these."""
    try:
        return f"{_ENCODER.encode(value)}\n".encode()
    except UnicodeEncodeError:
        raise BadRow("the text is not UTF-8, or has half of a character; save the file as UTF-8") from None
    except ValueError:
        raise BadRow("a number is not finite") from None
