"""The generated tool-calling rows as captures, for the demo to export."""

import hashlib
import json
from pathlib import Path

from podgate.data.records import UserRow
from podgate.practice import toolcalls

FOLDER, TOOLS, TEMPLATE = "captures", "tools.json", "system.txt"
TOOLSET = [
    {
        "name": name,
        "description": description,
        "parameters": {toolcalls.ARGUMENTS[name]: {"type": kind, "description": about}},
        "required": [toolcalls.ARGUMENTS[name]],
    }
    for name, description, kind, about in (
        ("weather", "Look up the weather.", "string", "Where."),
        ("timer", "Start a timer.", "integer", "For how long."),
    )
]


def write_captures(root: Path) -> None:
    """With one leak: an eval request, marked for training under another id and group."""
    toolset = json.dumps(TOOLSET, indent=2) + "\n"
    (root / FOLDER).mkdir(exist_ok=True)
    (root / TOOLS).write_text(toolset)
    (root / TEMPLATE).write_text(toolcalls.SYSTEM.replace("{", "{{").replace("}", "}}"))
    frozen = hashlib.sha256(toolset.encode()).hexdigest()
    made = [_capture(row, split, frozen) for split, rows in toolcalls.generate().items() for row in rows]
    made.append({**made[-1], "example_id": "leak", "lineage_group_id": "leak", "split": "train"})
    for capture in made:
        (root / FOLDER / f"{capture['example_id']}.json").write_text(json.dumps(capture, indent=2) + "\n")


def _capture(row: UserRow, split: str, tools_hash: str) -> UserRow:
    _, asked, answer = row["messages"]
    return {
        "schema_version": "toolcaller-v0",
        "tool_schema_hash": tools_hash,
        **{key: row[key] for key in ("example_id", "lineage_group_id", "family", "provenance")},
        "role": "assistant",
        "request": asked["content"],
        "available_tools": list(toolcalls.ARGUMENTS),
        "approval_state": "n/a",
        "expected": json.loads(answer["content"]),
        "policy_outcome": {"evaluated": True},
        "review_status": "accepted",
        "split": split,
    }
