"""Check data with a model's own tokenizer, through the trainer's encoder on a pod."""

import hashlib
import json
from pathlib import Path
from typing import Any

from podgate.agent import files
from podgate.agent.findings import Finding
from podgate.data.checking import Report, Split
from podgate.data.records import canonical
from podgate.fleet.lab import Lab
from podgate.report.document import Section
from podgate.runs.probe import probe

SHOWN_CHARACTERS = 1500


def check_tokens(
    lab: Lab, pod: str | None, report: Report, model: str, max_length: int
) -> tuple[dict[str, Any], list[Finding]]:
    """The eval split is sealed, so it does not travel. Nor does a credential."""
    link = lab.link(lab.fleet.pod(pod) if pod else lab.fleet.select(None)[0])
    if any(finding.code == "data.credential" and finding.severity == "error" for finding in report.findings):
        return {}, [
            Finding(
                "data.untokenized",
                "unknown",
                "Rows with a credential are not sent to a pod",
                "Remove it first.",
            )
        ]
    chats = {name: _as_chats(split) for name, split in report.splits.items() if name != "eval"}
    if None in chats.values():
        message = "Only rows with an assistant's answer can be checked with a tokenizer"
        return {}, [Finding("data.untokenized", "unknown", message, "Leave --model out.")]
    answer = probe(
        lab,
        link,
        {"base_model": model, "max_length": max_length},
        {name: path for name, path in chats.items() if path},
    )
    return {key: answer.get(key) for key in ("tokens", "sample")}, problems_of(answer, link.pod.name)


def problems_of(answer: dict[str, Any], pod: str) -> list[Finding]:
    return [
        Finding(found["code"], "error", found["message"], found["fix"], pod) for found in answer["problems"]
    ]


def sample_section(sample: dict[str, Any] | None) -> list[Section]:
    """A row as the model sees it. Of a long stretch, the two ends are enough."""
    if not sample:
        return []
    limit = SHOWN_CHARACTERS // 2 // len(sample["parts"])
    parts = (
        (text if len(text) <= 2 * limit else f"{text[:limit]} … {text[-limit:]}", trained)
        for text, trained in sample["parts"]
    )
    shown = "".join(f"⟦{text}⟧" if trained else text for text, trained in parts)
    return [
        Section(
            heading=f"Line {sample['line']} as the model sees it, with ⟦trained tokens⟧",
            lines=shown.split("\n"),
        )
    ]


def _as_chats(split: Split) -> Path | None:
    """The frozen rows, with a preference as its two sides."""
    assert split.frozen
    if set(split.scan.kinds) <= {"chat", "reward"}:
        return split.frozen
    if set(split.scan.kinds) != {"preference"}:
        return None
    lines = []
    with split.frozen.open("rb") as frozen:
        for row in map(json.loads, frozen):
            sides = (row["prompt_messages"] + row[side] for side in ("chosen", "rejected"))
            lines += [
                canonical({"line": row["line"], "tools": row.get("tools"), "messages": side})
                for side in sides
            ]
    path = split.frozen.with_name(f"{hashlib.sha256(b''.join(lines)).hexdigest()}.jsonl")
    files.write_atomically(str(path), lines)
    return path
