"""A sealed set, and which of its rows stand or fall together."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from podgate.agent import files
from podgate.data import shapes
from podgate.data.records import canonical
from podgate.data.sides import Row
from podgate.data.splitting import Groups
from podgate.errors import Blocked

NO_FAMILY = "(none)"


@dataclass(frozen=True)
class Question:
    group: int
    family: str
    request: str


@dataclass(frozen=True)
class Exam:
    path: Path
    identity: str
    questions: dict[int, Question]  # By their line in the user's file.

    @property
    def sha256(self) -> str:
        return self.path.stem


def read_exam(path: Path, similarity: float) -> Exam:
    """A group is a lineage id and the rows with the same request. Rows with no id also join their paraphrases."""
    if not files.holds(str(path), path.stem):
        fix = "Restore it from a backup of .podgate/data, or check the recipe's data again with a dry run."
        raise Blocked("data.changed", f"The frozen eval rows in {path} are missing or have changed", fix)
    stored = [json.loads(line) for line in path.read_bytes().splitlines()]
    rows = {one["line"]: Row(shapes.parse(one), "") for one in stored}
    if len(rows) < len(stored):
        message = "The sealed rows were read from one line by podgate 0.1.0, which cannot tell them apart"
        raise Blocked("eval.outdated", message, "Train again: the file itself is fine.")
    groups = Groups(list(rows.values()), similarity)
    for row in sorted(rows.values(), key=lambda row: row.record.group is None):
        same = dict.fromkeys(groups.of[key] for key in groups.keys(row) if key in groups.of)
        groups.join(row, list(same) if row.record.group else groups.touched(row), None)
    numbers = {row: n for n, group in enumerate(dict.fromkeys(groups.of.values())) for row in group.rows}
    questions = {
        line: Question(numbers[row], str(row.record.extra.get("family") or NO_FAMILY), _request(row))
        for line, row in rows.items()
    }
    identity = hashlib.sha256(b"".join(sorted(canonical(row.record.content()) for row in rows.values())))
    return Exam(path, identity.hexdigest(), questions)


def _request(row: Row) -> str:
    return str(row.record.messages[row.prompt.turns - 1]["content"])
