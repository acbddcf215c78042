"""Tables of steps and losses, as notebooks show them and dashboards export them."""

import re
from collections.abc import Iterable, Iterator

COUNTER = re.compile(r"(?:train/)?(?:global[_ ]|_)?(step|epoch|iter|iteration)s?")
TWO_WORDS = re.compile(
    r"\b(train(?:ing)?|val(?:id|idation)?|eval|dev|test|learning|grad|no) (loss|rate|norm|log)\b"
)
NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
RULE = re.compile(r"[-=+:|\s]*")
NOT_MEASURED = ("", "-", "no log", "no_log")


def as_pairs(lines: Iterable[str]) -> Iterator[str]:
    """Lines in lower case. A table's rows come back as `step=1, loss=2`, and all others as they are."""
    names: list[str] = []
    between: str | None = None
    for line in lines:
        if names and not RULE.fullmatch(line):
            pairs = dict(zip(names, _cells(line, between), strict=False))
            counters = [cell for name, cell in pairs.items() if name in ("step", "epoch")]
            if counters and all(map(NUMBER.fullmatch, counters)):
                yield ", ".join(f"{name}={cell}" for name, cell in pairs.items() if cell not in NOT_MEASURED)
                continue
            names = []
        if "loss" in line and "=" not in line and ":" not in line:
            between = next((mark for mark in "|\t;," if mark in line), None)
            cells = _cells(line, between)
            names = list(map(_name, cells)) if any(map(COUNTER.fullmatch, cells)) else []
        yield line


def _cells(line: str, between: str | None) -> list[str]:
    cells = line.split(between) if between else TWO_WORDS.sub(r"\1_\2", line).split()
    return [cell.strip().strip('"*') for cell in cells]


def _name(cell: str) -> str:
    if counter := COUNTER.fullmatch(cell):
        return "epoch" if counter[1] == "epoch" else "step"
    return cell.rpartition(" - ")[2].replace(" ", "_")  # Weights & Biases puts the run's name first.
