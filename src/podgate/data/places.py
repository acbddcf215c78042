"""Where each row of an exported version stands in the user's own files.

This lies beside the version, and not in it: it names paths of this machine, and a version is passed on.
"""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from podgate.agent import files
from podgate.data.checking import shown
from podgate.data.sides import Row
from podgate.data.versions import Version


def remember(version: Version, by_side: Mapping[str, Sequence[Row]]) -> None:
    numbers: dict[str, int] = {}
    sides = {
        side: [(numbers.setdefault(file, len(numbers)), line) for file, line in map(_place, rows)]
        for side, rows in by_side.items()
    }
    sources = [(os.path.abspath(file), _stamp(file)) for file in numbers]
    files.write_atomically(str(_file(version)), [json.dumps({"sources": sources, **sides}).encode()])


def recall(version: Version) -> dict[str, list[tuple[str, int]]]:
    """By side, a file and a line for each row. Nothing once a source has changed, since its lines may have moved."""
    with contextlib.suppress(OSError, ValueError):
        sides = json.loads(_file(version).read_bytes())
        sources = sides.pop("sources")
        if all(_stamp(file) == stamp for file, stamp in sources):
            names = [shown(Path(file)) for file, _ in sources]
            return {side: [(names[which], line) for which, line in rows] for side, rows in sides.items()}
    return {}


def _file(version: Version) -> Path:
    return version.folder.parent / f".{version.id}.places.json"


def _place(row: Row) -> tuple[str, int]:
    """A capture is a whole file."""
    if row.record.shape == "capture":
        return row.place, 1
    file, _, line = row.place.rpartition(":")
    return file, int(line)


def _stamp(file: str) -> str:
    found = os.stat(file)
    return f"{found.st_size} {found.st_mtime_ns}"
