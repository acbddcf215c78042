"""Give a table's columns the names that podgate knows."""

from collections.abc import Iterable, Mapping
from typing import Any

from podgate.data.records import BadRow

# By podgate's key, the columns that fill it. Several are joined by a blank line.
Columns = Mapping[str, list[str]]
IGNORE = "ignore"
# A row's shape is told by these, so a mapped one sets the others aside.
LEADING = ("messages", "conversations", "prompt_messages", "instruction", "prompt", "text")
ANSWERING = ("completion", "output", "chosen", "rejected")
OTHERS = (
    "input",
    "context",
    "system",
    "history",
    "tools",
    "reasoning",
    "reward",
    "label",
    "group_id",
    "family",
)
TARGETS = (*LEADING, *ANSWERING, *OTHERS, IGNORE)
ASKING_WORDS = ("question", "query", "input", "problem", "request", "user", "source", "human", "prompt")
ANSWERING_WORDS = ("answer", "response", "output", "reply", "target", "solution", "assistant", "completion")


def mapped(row: dict[str, Any], columns: Columns) -> tuple[dict[str, Any], dict[str, Any]]:
    """The row under podgate's keys, and the columns that would have been taken for those."""
    named = {name.partition(".")[0] if name not in row else name for name in names_in(columns)}
    rivals = {*columns, *((*LEADING, *ANSWERING, "input") if columns.keys() & LEADING else ())}
    rivals -= set(ANSWERING) if columns.keys().isdisjoint(ANSWERING) else set()
    found = {key: value for key, value in row.items() if key not in named and key not in rivals}
    for key, names in columns.items():
        values = [value for name in names if (value := _cell(row, name)) is not None]
        if not values and key in (*LEADING, *ANSWERING):
            raise BadRow(
                f"`{names[0]}` is empty or is no column; the row has {', '.join(list(row)[:8])[:120]}"
            )
        if values and key != IGNORE:
            found[key] = (
                values[0] if len(values) == 1 else "\n\n".join(str(value) for value in values if value != "")
            )
    return found, {f"{key} (as written)": row[key] for key in row if key in rivals and key not in named}


def names_in(columns: Columns) -> list[str]:
    return [name for names in columns.values() for name in names]


def suggested(names: Iterable[str]) -> str:
    """By their names, or else by their order."""
    left = [name for name in names if not name.endswith("id")]
    picked: list[str | None] = []
    for words in (ASKING_WORDS, ANSWERING_WORDS):
        picked += [name for word in words for name in left if word in name and name not in picked][:1] or [
            None
        ]
    rest = (name for name in left if name not in picked)
    prompt, completion = ((name or next(rest, "COLUMN"))[:40] for name in picked)
    flags = f"--column prompt={prompt} --column completion={completion}"
    return f"map them, as with {flags}, or in a recipe `data.columns: {{prompt: {prompt}, completion: {completion}}}`"


def _cell(row: dict[str, Any], name: str) -> Any:
    """A name with dots reaches into objects and lists, as answers.text.0 does."""
    if name in row:
        return row[name]
    value: Any = row
    for part in name.split("."):
        if isinstance(value, list):
            value = {str(place): item for place, item in enumerate(value)}
        value = (
            {str(key).lower(): item for key, item in value.items()}.get(part)
            if isinstance(value, dict)
            else None
        )
    return value
