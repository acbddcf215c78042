"""Tell a loss that has collapsed from one that has converged. The trainer and `podgate loss` share the rule."""

from __future__ import annotations

from typing import Sequence

# Learning passes through small losses on its way to one that rounds to zero.
NOT_SMALL = 0.01
LOOK_BACK = 5


def fell_to_zero_at(losses: Sequence[float | None], zeros: int) -> int | None:
    """The place, from 1, where the loss jumped to exactly 0, if it stayed there for `zeros` or more, to the end."""
    start = len(losses)
    while start and losses[start - 1] == 0:
        start -= 1
    before = losses[max(0, start - LOOK_BACK) : start]
    jumped = all(loss is None or abs(loss) >= NOT_SMALL for loss in before)
    return start + 1 if jumped and len(losses) - start >= zeros else None
