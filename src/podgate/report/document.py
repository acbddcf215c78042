"""A report as plain data. Its text is never markup, whoever wrote it."""

import time
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

from podgate.agent.findings import as_text


@dataclass
class Section:
    """A heading, lines of text and a table, each optional. A table without columns is a list of facts."""

    heading: str = ""
    lines: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)  # The cells that link somewhere, by their text.

    def __post_init__(self) -> None:
        self.heading, self.lines = as_text(self.heading), list(map(as_text, self.lines))
        self.columns, *self.rows = (list(map(as_text, row)) for row in (self.columns, *self.rows))


def facts(heading: str, pairs: Mapping[str, object]) -> Section:
    return Section(
        heading=heading, rows=[[name, str(value)] for name, value in pairs.items() if value is not None]
    )


def printable(text: str) -> str:
    """Spell out what could steer a terminal, reorder a line or break an encoder. Newlines stay."""
    if text.isprintable():
        return text
    odd = (unicodedata.category(character)[0] == "C" and character != "\n" for character in as_text(text))
    return "".join(
        c.encode("unicode_escape").decode() if spelt else c
        for c, spelt in zip(as_text(text), odd, strict=True)
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def money(dollars: float) -> str:
    """What is less than a cent is not shown as nothing."""
    return f"${dollars:,.{4 if 0 < dollars < 0.01 else 2}f}"


def duration(seconds: float) -> str:
    """As short as a live line needs it: 45s, 12m05s, 3h20m."""
    minutes, rest = divmod(max(1, round(seconds)), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def ago(moment: float) -> str:
    import humanize  # Help is shown without it.

    return humanize.naturaltime(max(0.0, time.time() - moment))
