"""Which of its rows an export keeps. The order of files and rows changes nothing."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from podgate.data.records import canonical
from podgate.data.sides import Row
from podgate.data.sources import Gathered
from podgate.data.splitting import DEV_SHARE, EVAL_SHARE


@dataclass(frozen=True)
class Selection:
    eval_share: float = EVAL_SHARE
    dev_share: float = DEV_SHARE
    seed: int = 0
    dedupe: bool = False
    limit: int | None = None

    def before_the_split(self, gathered: Gathered) -> None:
        """A repeat in another group, or with another explicit split, still tells the split something."""
        if self.dedupe:
            _keep_one_each(gathered, lambda row: (row.identity, row.explicit))
        if self.limit:
            drawn = sorted(gathered.rows, key=lambda row: (row.lot(self.seed), row.record.line()))
            _keep(gathered, set(drawn[: self.limit]), "over the limit")

    def after_the_split(self, gathered: Gathered) -> None:
        if self.dedupe:
            _keep_one_each(gathered, lambda row: (canonical(row.record.content()), row.side))


def _keep_one_each(gathered: Gathered, key: Callable[[Row], Hashable]) -> None:
    ordered = sorted(gathered.rows, key=lambda row: row.record.line())
    _keep(gathered, set({key(row): row for row in reversed(ordered)}.values()), "repeated")


def _keep(gathered: Gathered, kept: set[Row], reason: str) -> None:
    if others := len(gathered.rows) - len(kept):
        gathered.set_aside[reason] += others
        gathered.rows = [row for row in gathered.rows if row in kept]
