"""Check a recipe's data files, and freeze what was checked."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podgate.agent import files
from podgate.agent.findings import Finding
from podgate.data.chat import BadRow, numbered_lines, parse_row
from podgate.report.document import count

EXAMPLES = 3


@dataclass(frozen=True)
class Split:
    """One file as it was read. The frozen copy, not the file, is what gets approved and trained on."""

    source: Path
    frozen: Path
    sha256: str
    prompts: dict[int, bytes]  # A hash of each good row's prompt, by line.
    bad: list[str]

    @property
    def rows(self) -> int:
        return len(self.prompts)


def freeze(source: Path, store: Path) -> Split:
    prompts, bad, lines = {}, [], []
    for number, line in numbered_lines(source):
        try:
            row = parse_row(line)
        except BadRow as cause:
            bad.append(f"{source}:{number}: {cause}")
            continue
        prompts[number] = _prompt_hash(row)
        lines.append(json.dumps({"line": number, **row}).encode() + b"\n")
    sha256 = hashlib.sha256(b"".join(lines)).hexdigest()
    frozen = store / f"{sha256}.jsonl"
    if not bad and not files.holds(str(frozen), sha256):
        files.write_atomically(str(frozen), lines)
    return Split(source, frozen, sha256, prompts, bad)


def judge(splits: dict[str, Split], least: dict[str, int]) -> list[Finding]:
    found = []
    for split in splits.values():
        if split.bad:
            message = "\n".join(
                [f"{count(len(split.bad), 'row')} cannot be trained on", *split.bad[:EXAMPLES]]
            )
            fix = (
                'Mend or remove them. A row is one line: {"messages": [{"role": ..., "content": ...}, ...]}.'
            )
            found.append(Finding("data.malformed", "error", message, fix))
    if found:
        return found
    for name, needed in least.items():
        rows = splits[name].rows if name in splits else 0
        if rows < needed:
            message = f"The {name} data has {count(rows, 'row')}, and the recipe needs {needed}"
            found.append(Finding("data.too_few", "error", message, f"Add rows, or lower gates.min_{name}."))
    if "eval" in splits:
        seen = {
            prompt for name, split in splits.items() if name != "eval" for prompt in split.prompts.values()
        }
        if leaked := [line for line, prompt in splits["eval"].prompts.items() if prompt in seen]:
            places = [f"{splits['eval'].source}:{line}" for line in leaked[:EXAMPLES]]
            message = "\n".join(
                [f"Training has the whole prompt of {count(len(leaked), 'eval row')}", *places]
            )
            found.append(Finding("leakage.exact", "error", message, "Remove them from one side."))
    return found


def _prompt_hash(row: dict[str, Any]) -> bytes:
    turns = [
        (m["role"], " ".join(m["content"].casefold().split()), m.get("tool_calls"))
        for m in row["messages"][:-1]
    ]
    return hashlib.sha256(json.dumps(turns).encode()).digest()
