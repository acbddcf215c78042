"""Give a table's columns the names that podgate knows."""

from collections.abc import Iterable, Mapping
from typing import Any

from podgate.data.records import BadRow, UserRow

# By podgate's key, the columns that fill it. Several are joined by a blank line.
Columns = Mapping[str, list[str]]
IGNORE = "ignore"
# A row's shape is told by these, so a mapped one sets the others aside.
LEADING = ("messages", "conversations", "prompt_messages", "instruction", "prompt", "text")
ANSWERING = ("completion", "output", "chosen", "rejected")
ADDED_TO_THE_CHAT = ("input", "context", "system", "history", "tools", "reasoning")
ABOUT_THE_ROW = ("reward", "label", "group_id", "family")
TARGETS = (*LEADING, *ANSWERING, *ADDED_TO_THE_CHAT, *ABOUT_THE_ROW, IGNORE)
ASKING_WORDS = ("question", "query", "input", "problem", "request", "user", "source", "human", "prompt")
ANSWERING_WORDS = ("answer", "response", "output", "reply", "target", "solution", "assistant", "completion")


def mapped(row: UserRow, columns: Columns) -> tuple[UserRow, UserRow]:
    """The row under podgate's keys, and the columns that would have been taken for those."""
    named = {name.partition(".")[0] if name not in row else name for name in names_in(columns)}
    rivals = {*columns, *((*LEADING, *ANSWERING, "input") if columns.keys() & LEADING else ())}
    rivals -= set(ANSWERING) if columns.keys().isdisjoint(ANSWERING) else set()
    found = {key: value for key, value in row.items() if key not in named and key not in rivals}
    for key, names in columns.items():
        values = [value for name in names if (value := _cell(row, name)) is not None]
        if not values and key in (*LEADING, *ANSWERING):
            present = ", ".join(list(row)[:8])[:120]
            raise BadRow(f"`{names[0]}` is empty or is no column; the row has {present}")
        if values and key != IGNORE:
            found[key] = "\n\n".join(str(one) for one in values if one != "") if values[1:] else values[0]
    return found, {f"{key} (as written)": row[key] for key in row if key in rivals and key not in named}


def names_in(columns: Columns) -> list[str]:
    return [name for names in columns.values() for name in names]


def suggested(names: Iterable[str]) -> str:
    """By their names, or else by their order."""
    left = [name for name in names if not name.endswith("id")]
    picked: list[str | None] = []
    for words in (ASKING_WORDS, ANSWERING_WORDS):
        fitting = (name for word in words for name in left if word in name and name not in picked)
        picked.append(next(fitting, None))
    rest = (name for name in left if name not in picked)
    prompt, completion = ((name or next(rest, "COLUMN"))[:40] for name in picked)
    flags = f"--column prompt={prompt} --column completion={completion}"
    return f"map them, as with {flags}, or in a recipe `data.columns: {{prompt: {prompt}, completion: {completion}}}`"


def _cell(row: UserRow, name: str) -> Any:
    """A name with dots reaches into objects and lists, as answers.text.0 does."""
    if name in row:
        return row[name]
    value: Any = row
    for part in name.split("."):
        if not isinstance(value, list | dict):
            return None
        inner = enumerate(value) if isinstance(value, list) else value.items()
        value = {str(key).lower(): item for key, item in inner}.get(part)
    return value
