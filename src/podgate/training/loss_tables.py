"""Tables of steps and losses, as notebooks show them and dashboards export them."""

import re
import unicodedata
from collections.abc import Iterator

COUNTER = re.compile(r"(?:train/)?(?:global[_ ]|_)?(step|epoch|iter|iteration)s?")
TWO_WORDS = re.compile(
    r"\b(train(?:ing)?|val(?:id|idation)?|eval|dev|test|learning|grad|no) (loss|rate|norm|log)\b"
)
NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
RULE = re.compile(r"[-=+:|\s]*")
NOT_MEASURED = ("", "-", "no log", "no_log")


def as_pairs(text: str) -> Iterator[str]:
    """The lines of a text in lower case. A table's rows come as `step=1, "loss": "2"`, and all others as they are."""
    names: list[str] = []
    between, spare = None, 0
    # In a log, a carriage return draws its line again. In a bare table, it ends a row.
    for line in text.split("\n") if re.search("[:=]", text) else text.splitlines():
        if names and not RULE.fullmatch(line):
            pairs = dict(zip(names, _cells(line, between), strict=False))
            counters = {name: pairs.pop(name) for name in ("step", "epoch") if name in pairs}
            if counters and all(map(NUMBER.fullmatch, counters.values())):
                told = (f'"{name}": "{cell}"' for name, cell in pairs.items() if cell not in NOT_MEASURED)
                yield ", ".join([*map("=".join, counters.items()), *told])
                spare = 0
                continue
            names, spare = names if spare else [], 0
        if "loss" in line and "=" not in line and ":" not in line:
            between = next((mark for mark in "|\t;," if mark in line), None)
            cells = _cells(line, between)
            names = list(map(_name, cells)) if any(map(COUNTER.fullmatch, cells)) else []
            spare = 1  # A line of units may follow the header.
        yield line


def _cells(line: str, between: str | None) -> list[str]:
    cells = line.split(between) if between else TWO_WORDS.sub(r"\1_\2", line).split()
    return [unicodedata.normalize("NFKC", cell).strip().strip('"*') for cell in cells]


def _name(cell: str) -> str:
    if counter := COUNTER.fullmatch(cell):
        return "epoch" if counter[1] == "epoch" else "step"
    name = cell.rpartition(" - ")[2].replace(" ", "_")  # Weights & Biases puts the run's name first.
    return re.sub(r"^train(?:ing)?[_/]", "", name)
