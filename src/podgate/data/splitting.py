"""Split rows into train, dev and eval, so that no group and no like prompts are on two sides.

Rows are linked by their lineage id, their request, and the requests near it. They join their groups one
by one: first those that the last version placed, then those with an explicit split, then the rest. A row
that would join two sides is kept out, so no group ever has two.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from podgate.agent.findings import Finding
from podgate.data.sides import Row, Side
from podgate.data.similarity import Index
from podgate.errors import Blocked

EVAL_SHARE, DEV_SHARE = 0.2, 0.05
LARGE_SHARE = 0.2


@dataclass(eq=False)
class Group:
    rows: list[Row] = field(default_factory=list)
    keys: list[Hashable] = field(default_factory=list)
    side: Side | None = None
    explicit: Row | None = None
    inherited: bool = False


class Groups:
    def __init__(self, rows: Sequence[Row], threshold: float) -> None:
        self._requests = sorted({row.prompt.request for row in rows})
        self._prompts = {row.prompt.whole for row in rows}
        self._near: dict[str, list[str]] = {}
        index = Index(self._requests, threshold)
        for request in self._requests:
            for other in (self._requests[number] for number in index.near(request.split())):
                self._near.setdefault(request, []).append(other)
                self._near.setdefault(other, []).append(request)
        self.of: dict[Hashable, Group] = {}

    def keys(self, row: Row) -> list[Hashable]:
        """A longer chat also teaches the prompts that it begins with."""
        prompts = [digest for digest in (row.prompt.whole, *row.prompt.earlier) if digest in self._prompts]
        return [row.prompt.request, *prompts, *([("group", row.record.group)] if row.record.group else [])]

    def touched(self, row: Row) -> list[Group]:
        keys = [*self.keys(row), *self._near.get(row.prompt.request, ())]
        return list(dict.fromkeys(self.of[key] for key in keys if key in self.of))

    def join(self, row: Row, groups: list[Group], side: Side | None, present: bool = True) -> None:
        joined, *others = sorted(groups, key=lambda group: -len(group.keys)) or [Group()]
        for other in others:
            joined.rows += other.rows
            joined.keys += other.keys
            joined.explicit = joined.explicit or other.explicit
            joined.inherited |= other.inherited
            self.of.update(dict.fromkeys(other.keys, joined))
        for key in self.keys(row):
            if key not in self.of:
                self.of[key] = joined
                joined.keys.append(key)
        joined.rows += [row] if present else []
        joined.side, joined.inherited = side, joined.inherited or row.inherited is not None
        joined.explicit = joined.explicit or (row if row.explicit else None)


def split(
    rows: list[Row],
    earlier: list[Row],
    eval_share: float,
    threshold: float,
    dev_share: float = DEV_SHARE,
    seed: int = 0,
) -> list[Finding]:
    """Give each row its `side`. `earlier` are the last version's rows, each with `inherited`."""
    before = {row.identity: row.inherited for row in earlier}
    moved = []
    for row in rows:
        was = before.get(row.identity)
        row.inherited = was if row.explicit in (None, was) else None
        if row.explicit and was not in (row.explicit, "dev", None):
            moved.append(row)
    present = {row.identity for row in rows}
    gone = [row for row in earlier if row.identity not in present]
    groups, placed = Groups([*rows, *gone], threshold), []

    # Rows that have gone still hold their groups' sides: a model has seen them.
    for row in _in_order([*gone, *(row for row in rows if row.inherited)]):
        same_side = [group for group in groups.touched(row) if group.side == row.inherited]
        groups.join(row, same_side, row.inherited, present=row.identity in present)
        placed += [row] if row.identity in present else []
    new = _in_order([row for row in rows if not row.inherited])
    for row in sorted(new, key=lambda row: row.explicit is None):
        touched = groups.touched(row)
        _refuse_conflict(row, touched)
        sides = {side for side in (row.explicit, *(group.side for group in touched)) if side}
        if row.explicit == "train":
            sides.discard("dev")  # Dev has only groups with no explicit split.
        if len(sides) <= 1:
            groups.join(row, touched, next(iter(sides), None))

    whole = [group for group in dict.fromkeys(groups.of.values()) if group.rows]
    _fill(whole, {"eval": eval_share, "dev": dev_share}, seed)
    for group in whole:
        for row in group.rows:
            row.side = group.side
    for row in placed:  # One whose keys all belong to another side's group is in no group.
        row.side = row.side or row.inherited
    return [*_large(whole, len(rows)), *_moved(moved)]


def _in_order(rows: list[Row]) -> list[Row]:
    """By content, so that the order of files and rows changes nothing."""
    return sorted(rows, key=lambda row: row.identity)


def _refuse_conflict(row: Row, touched: list[Group]) -> None:
    """A row with no split of its own that joins two sides of an earlier version is only set aside."""
    if row.explicit or not any(group.inherited for group in touched):
        holders = (row, *(group.explicit for group in touched))
        named = {other.explicit: other for other in holders if other and other.explicit}
        if len(named) > 1:
            first, second = named["train"], named["eval"]
            through = "" if row.explicit else f", through {row.place}"
            message = f"One group has two explicit splits. Their ids or their prompts join these{through}"
            lines = [f"{side.explicit}: {side.place} {_id(side)}" for side in (first, second)]
            fix = "Correct or remove one's `split`. If their prompts are only alike, raise --similarity."
            raise Blocked("split.conflict", "\n".join([message, *lines]), fix)


def _id(row: Row) -> str:
    return f"({row.record.extra['example_id']})" if "example_id" in row.record.extra else ""


def _fill(groups: list[Group], shares: dict[Side, float], seed: int) -> None:
    """Free groups go, in the order of their hashes, wherever they bring a split nearer to its share."""
    total = sum(len(group.rows) for group in groups)
    free = [group for group in groups if group.side is None]
    free.sort(key=lambda group: min(row.lot(seed) for row in group.rows))
    for side, share in shares.items():
        lacking = share * total - sum(len(group.rows) for group in groups if group.side == side)
        for group in free:
            if group.side is None and len(group.rows) < 2 * lacking:
                group.side, lacking = side, lacking - len(group.rows)
    for group in free:
        group.side = group.side or "train"


def _large(groups: list[Group], total: int) -> list[Finding]:
    largest = max(groups, key=lambda group: len(group.rows), default=Group())
    ids = {row.record.group or row.identity for row in largest.rows}
    if len(largest.rows) <= max(1, LARGE_SHARE * total) or len(ids) == 1:
        return []
    places = " and ".join(row.place for row in largest.rows[:2])
    message = f"Like prompts join {len(largest.rows):,} of {total:,} rows in one group, such as {places}"
    return [Finding("split.large_group", "warning", message, "Vary the prompts, or raise --similarity.")]


def _moved(rows: list[Row]) -> list[Finding]:
    if not rows:
        return []
    message = f"An explicit split moves {len(rows)} of the last version's rows between train and eval"
    fix = "Models trained on the two versions cannot be compared on either's eval rows."
    return [Finding("split.moved", "warning", f"{message}, such as {rows[0].place}", fix)]
