"""How fast bytes are moving."""

import collections
import time

from podgate.ledger.runs import Progress

# The rate is that of this long. A commit to the Hub is counted only when it is whole, so it spans the last change too.
SECONDS = 30


class Pace:
    def __init__(self) -> None:
        self._doing, self._marks = "", collections.deque[tuple[float, float]]()

    def of(self, progress: Progress) -> Progress:
        marks, now = self._marks, time.monotonic()
        if progress.doing != self._doing or (marks and progress.done < marks[-1][1]):
            self._doing = progress.doing
            marks.clear()
        if not marks or progress.done > marks[-1][1]:
            marks.append((now, progress.done))
        while len(marks) > 2 and marks[1][0] < now - SECONDS:
            marks.popleft()
        since, done = marks[0]
        is_known = progress.unit == "bytes" and now - since >= 1
        return progress.model_copy(
            update={"rate": (progress.done - done) / (now - since) if is_known else None}
        )
