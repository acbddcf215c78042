"""A cleaning's plan, for people."""

from collections.abc import Sequence

from podgate.agent.grouping import grouped
from podgate.archive.tables import size
from podgate.cleaning.items import Found, Item, Part
from podgate.report.document import Section, count

HISTORY = "The Hub's history keeps the bytes. They count against the quota until it is squashed."


def sections(found: Found) -> list[Section]:
    rows = [
        [title, count(len(part.going), "item"), size(part.bytes), size(_kept_bytes(part))]
        for title, part in found.parts.items()
    ]
    lines = [] if any(part.going for part in found.parts.values()) else ["Nothing was found that can go."]
    listed = [Section(lines=lines, columns=["Where", "Goes", "Size", "Kept"] * bool(rows), rows=rows)]
    for title, part in found.parts.items():
        kept = [item for item in part.items if not item.goes]
        if part.going:
            lines = [HISTORY] * ("repo" in part.settings)
            listed.append(Section(f"Goes from {title}", lines, ["What", "Size", "Why"], _rows(part.going)))
        if kept:
            listed.append(Section(f"Kept in {title}", [], ["What", "Size", "Why"], _rows(kept)))
    return listed


def _kept_bytes(part: Part) -> int:
    return sum(item.bytes for item in part.items if not item.goes)


def _rows(items: Sequence[Item]) -> list[list[str]]:
    """Each checkpoint and copy has a row. Of the rest, more than three alike share one."""
    rows = []
    for (kind, why), alike in grouped(items, lambda item: (item.kind, item.why)).items():
        if kind in ("checkpoint", "copy") or len(alike) <= 3:
            rows += [[item.shown, _size(kind, item.bytes), why] for item in alike]
        else:
            what = f"{alike[0].shown} and {len(alike) - 1} more"
            rows.append([what, _size(kind, sum(item.bytes for item in alike)), why])
    return rows


def _size(kind: str, number: int) -> str:
    return "unknown" if kind == "unfinished" else size(number)
