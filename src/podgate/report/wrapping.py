"""Break text into lines, and never inside an id or a command."""

import re
from collections.abc import Iterable, Iterator

from rich.cells import cell_len, chop_cells

# What the ids of runs, gates and models have in common.
ID = re.compile(r"-[0-9a-f]{10}(?![0-9a-f])")
# Each with the spaces after it. What stands in backticks is one word.
WORD = re.compile(r"(?:`[^`]*`|[^ ])+ *| +")
PART_OF_A_PATH = re.compile(r"[^/]+/* *|/+")


def wrap_line(line: str, width: int, indent: str = "") -> list[str]:
    """A word that is wider than a line is left whole, so that it can be copied."""
    return _filled(WORD.findall(line), width, indent)


def wrap_cell(text: str, width: int) -> list[str]:
    """A word that is too wide is broken after a slash, or anywhere if it is no id."""
    return [text] if cell_len(text) <= width else _filled(_pieces(text, width), width)


def widest_word(text: str) -> int:
    return max(map(cell_len, text.split(" ")))


def widest_part(text: str, only_ids: bool = False) -> int:
    """Of a word, or of a path between its slashes."""
    parts = (part for word in text.split(" ") for part in PART_OF_A_PATH.findall(word))
    return max((cell_len(part) for part in parts if ID.search(part) or not only_ids), default=0)


def _pieces(text: str, width: int) -> Iterator[str]:
    for word in re.findall(r"[^ ]+ *| +", text):
        for part in [word] if cell_len(word.rstrip()) <= width else PART_OF_A_PATH.findall(word):
            is_whole = cell_len(part.rstrip()) <= width or ID.search(part)
            yield from [part] if is_whole else chop_cells(part, width)


def _filled(pieces: Iterable[str], width: int, indent: str = "") -> list[str]:
    lines = [""]
    for piece in pieces:
        if lines[-1].strip() and cell_len(lines[-1] + piece.rstrip()) > width:
            lines.append(indent)
        lines[-1] += piece
    return [line.rstrip() for line in lines]
