"""Show a run's progress, which its flow writes to the ledger, wherever that flow runs."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rich import progress as bars

from podgate.cli.output import err, notice
from podgate.errors import PodgateError
from podgate.ledger.runs import Progress
from podgate.report.document import printable

if TYPE_CHECKING:
    from podgate.runtime.driver import Driver

# Without a terminal, one line this often while only the numbers change.
LINE_SECONDS = 15


def display() -> contextlib.AbstractContextManager[Callable[[Progress], None]]:
    return _bar() if err.is_terminal else contextlib.nullcontext(_Lines())


@contextlib.contextmanager
def progress_bar(driver: "Driver") -> Iterator[None]:
    stop = threading.Event()

    def watch(draw: Callable[[Progress], None]) -> None:
        while not stop.wait(0.4):
            with contextlib.suppress(PodgateError):  # If the ledger is down, the flow says so.
                if progress := driver.progress():
                    draw(progress)

    with display() as draw:
        thread = threading.Thread(target=watch, args=(draw,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@contextlib.contextmanager
def _bar() -> Iterator[Callable[[Progress], None]]:
    text = bars.TextColumn("{task.description}", markup=False)
    columns = (bars.SpinnerColumn(), text, bars.BarColumn(), bars.TimeRemainingColumn())
    with bars.Progress(*columns, console=err, transient=True) as display:
        task = display.add_task("starting", total=None)

        def draw(progress: Progress) -> None:
            display.update(task, description=printable(str(progress)), completed=progress.done)
            display.tasks[0].total = progress.total  # `update` cannot take a total away again.
            display.columns = (
                columns[:-1] if progress.unit == "bytes" else columns
            )  # Its text has the time left.

        yield draw


class _Lines:
    def __init__(self) -> None:
        self._stage, self._at = "", 0.0

    def __call__(self, progress: Progress) -> None:
        stage = progress.doing.partition(",")[0]
        if stage != self._stage or time.monotonic() - self._at > LINE_SECONDS:
            self._stage, self._at = stage, time.monotonic()
            notice(f"  {progress}")
