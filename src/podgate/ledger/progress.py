"""How far a run has come: what it is doing, and the figures of each of its jobs."""

from collections.abc import Iterable
from typing import Literal

import humanize
from pydantic import BaseModel

from podgate.report.document import count, duration, money

MOST_NAMED = 4


class Progress(BaseModel):
    doing: str
    done: float = 0
    total: float | None = None
    unit: Literal["steps", "bytes"] = "steps"
    rate: float | None = None  # Bytes a second, of late.
    loss: float | None = None
    tokens_a_second: float | None = None
    seconds_left: float | None = None
    cost: float | None = None  # In USD, so far.
    jobs: dict[str, "Progress"] = {}  # Work that goes on side by side, by name.

    def __str__(self) -> str:
        if self.unit == "bytes":
            return f"{self.doing} ({self._moved()})" if self.total else self.doing
        return ", ".join([self.doing, *self.figures()])

    def figures(self, of: str = " of ") -> list[str]:
        """Those of a training that are known."""
        told = [
            f"step {self.done:.0f}{of}{self.total:.0f}" if self.total else "",
            "" if self.loss is None else f"loss {self.loss:.3f}",
            f"{self.tokens_a_second:,.0f} tok/s" if self.tokens_a_second else "",
            f"{duration(self.seconds_left)} left" if self.seconds_left else "",
            "" if self.cost is None else money(self.cost),
        ]
        return [figure for figure in told if figure]

    def each_job(self) -> dict[str, "Progress"]:
        return self.jobs or {"": self}

    @classmethod
    def of_all(cls, lanes: dict[str, "Progress"]) -> "Progress":
        """Several as one. A training's steps are shown in place of the uploads beside it."""
        shown = {name: one for name, one in lanes.items() if one.unit == "steps"} or lanes
        jobs = list(shown.values())
        doing = [f"{name}: {one.doing}" if name else one.doing for name, one in shown.items()]
        more = [f"and {count(len(doing) - MOST_NAMED, 'more job')}"] if doing[MOST_NAMED:] else []
        return cls(
            doing="; ".join(doing[:MOST_NAMED] + more),
            done=sum(one.done for one in jobs),
            total=_sum(one.total for one in jobs) or None,
            unit=jobs[0].unit,
            rate=_sum(one.rate for one in jobs) or None,
            loss=None if jobs[1:] else jobs[0].loss,
            tokens_a_second=_sum(one.tokens_a_second for one in jobs),
            seconds_left=None if jobs[1:] else jobs[0].seconds_left,
            cost=_sum(one.cost for one in jobs),
            jobs=shown,
        )

    def _moved(self) -> str:
        total = self.total or 0
        told = f"{humanize.naturalsize(min(self.done, total))} of {humanize.naturalsize(total)}"
        if self.rate and self.done < total:
            left = humanize.naturaldelta(max(1, (total - self.done) / self.rate))
            told += f", {humanize.naturalsize(self.rate)}/s, {left} left"
        return told


def _sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
