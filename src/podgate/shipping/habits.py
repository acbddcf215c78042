"""What a model was trained to expect, as its rows show it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from podgate.agent import talking
from podgate.agent.findings import Finding
from podgate.fleet.lab import Lab
from podgate.ledger.checkpoints import Checkpoint
from podgate.training.inputs import data_store

EXAMPLES = 4


@dataclass
class Habits:
    """`system` and `tools` are set only if every row has the same."""

    system: str | None = None
    tools: list[talking.Tool] | None = None
    examples: list[talking.Asked] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def habits_of(lab: Lab, model: Checkpoint) -> Habits:
    if not (data := model.manifest["data"].get("train")):
        return Habits()
    if not (path := data_store(lab.fleet) / f"{data['sha256']}.jsonl").exists():
        message = (
            f"The rows of {model.id} are not on this machine, so their system prompt and tools are unknown"
        )
        fix = "If they had a system prompt, give it to `chat` with --system, or send it in each request."
        return Habits(findings=[Finding("chat.no_rows", "warning", message, fix)])
    habits = Habits()
    with path.open("rb") as lines:
        for number, asked in enumerate(_openings(lines)):
            first = asked["messages"][0]
            system = first["content"] if first["role"] == "system" else None
            habits.system = system if not number or system == habits.system else None
            habits.tools = asked["tools"] if not number or asked["tools"] == habits.tools else None
            if number < EXAMPLES:
                habits.examples.append(asked)
            elif not (habits.system or habits.tools):
                break
    return habits


def _openings(lines: Iterator[bytes]) -> Iterator[talking.Asked]:
    """Each row up to its first answer."""
    for row in (json.loads(line) for line in lines if line.strip()):
        turns = row.get("prompt_messages") or row.get("prompt") or row.get("messages") or []
        if messages := list(takewhile(lambda turn: turn["role"] != "assistant", turns)):
            yield talking.Asked(messages=messages, tools=row.get("tools") or None)
