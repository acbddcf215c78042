"""progress.json, which other programs poll."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from podgate.agent import messages
from podgate.agent.files import write_json
from podgate.agent.run_folder import PROGRESS, now
from podgate.trainer.distributed import ranks
from podgate.trainer.problems import as_problem

if TYPE_CHECKING:
    from typing import Unpack

INTERVAL_SECONDS = 0.5


class Fields(messages.Progress, total=False):
    """With the pace, which is known after a step."""

    tokens_a_second: float | None
    seconds_left: float


class Progress:
    def __init__(self, run_dir: Path, track: str) -> None:
        self._path = str(run_dir / PROGRESS)
        self._writing = threading.Lock()
        self._fields = Fields(status="starting", pid=os.getpid(), track=track, step=0, beat=0)
        self.note(max_steps=None, epoch=None, loss=None, eval_loss=None, lr=None, checkpoint=None)

    def note(self, **fields: Unpack[Fields]) -> None:
        """Goes out with the next write, so that a step never waits for a slow volume."""
        self._fields = {**self._fields, **fields}

    def beat(self) -> None:
        """Shows that work advances. `updated` shows only that the process lives."""
        self.note(beat=self._fields["beat"] + 1)

    def downloading(self, done: int, total: int) -> None:
        self.note(status="downloading", download=[done, total])
        self.beat()

    def enter(self, **fields: Unpack[messages.Progress]) -> None:
        self.note(**fields)
        self._write()

    @contextlib.contextmanager
    def _kept_fresh(self) -> Iterator[None]:
        stop = threading.Event()

        def refresh() -> None:
            while not stop.wait(INTERVAL_SECONDS):
                with contextlib.suppress(OSError):  # A volume's hiccup must not end the updates.
                    self._write()

        self._write()
        writer = threading.Thread(target=refresh, daemon=True)
        writer.start()
        try:
            yield
        finally:
            stop.set()
            writer.join()

    @contextlib.contextmanager
    def to_the_end(self) -> Iterator[None]:
        """Kept fresh, and left with a last status however the work ends."""
        try:
            with self._kept_fresh():
                yield
        except KeyboardInterrupt:
            self.enter(status="cancelled")
            raise
        except Exception as error:
            with contextlib.suppress(OSError):  # On a full disk, the first error is the one to tell.
                self.enter(**as_problem(error).as_progress())
            raise
        self.enter(status="done")

    def _write(self) -> None:
        if ranks.local_rank():
            return
        with self._writing:
            write_json(self._path, {**self._fields, "updated": now()})
