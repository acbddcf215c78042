"""Show a run's progress, which its flow writes to the ledger, wherever that flow runs."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from podgate.cli.output import err, notice, said
from podgate.errors import PodgateError
from podgate.ledger.progress import Progress
from podgate.report.document import count, printable
from podgate.report.wrapping import wrap_cell

if TYPE_CHECKING:
    from podgate.runtime.driver import Driver

# Without a terminal, a job has one line this often while only its numbers change.
LINE_SECONDS = 15
SHORTEST_NAME, SHORTEST_BAR, LONGEST_BAR = 12, 8, 30


def display() -> contextlib.AbstractContextManager[Callable[[Progress], None]]:
    return _live() if err.is_interactive else contextlib.nullcontext(_Lines())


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


def job_line(name: str, job: Progress, width: int) -> str:
    """A job's name gives way to its figures."""
    figures = job.figures(of="/") if job.unit == "steps" and job.total else []
    state = job.doing.removeprefix("training").strip(" ()")
    text = printable("  ".join([*figures, state]).rstrip() if figures else str(job)).replace("\n", " ")
    name, room = printable(name), max(SHORTEST_NAME, width - cell_len("  ".join(figures)) - 2)
    if len(name) > room:  # In the middle, as the cells of a sweep differ at both ends.
        name = f"{name[: (room - 1) // 2]}…{name[-(room // 2) :]}"
    return f"{name}: {text}" if name else text


@contextlib.contextmanager
def _live() -> Iterator[Callable[[Progress], None]]:
    spinner, now = Spinner("dots", style="green"), Progress(doing="starting")

    def row(name: str, job: Progress) -> RenderableType:
        width = err.width - 2
        line = job_line(name, job, width)
        is_training = job.unit == "steps" and job.total
        cells: list[RenderableType] = [spinner.render(time.monotonic())]
        if is_training:
            (text := Text(line)).truncate(width, overflow="ellipsis")
            cells.append(text)
        else:
            cells.append(Text("\n".join(wrap_cell(line, width))))
        if job.total and (room := width - cell_len(line) - 1) >= SHORTEST_BAR:
            cells.append(ProgressBar(job.total, job.done, width=min(room, LONGEST_BAR)))
        grid = Table.grid(padding=(0, 1))
        grid.add_row(*cells)
        return grid

    def rows() -> Group:
        jobs, most = list(now.each_job().items()), max(1, err.height - 2)
        more = [Text(f"  and {count(len(jobs) - most, 'more job')}")] if jobs[most:] else []
        return Group(*(row(*job) for job in jobs[:most]), *more)

    def draw(progress: Progress) -> None:
        nonlocal now
        now = progress

    with Live(console=err, get_renderable=rows, transient=True, refresh_per_second=8):
        yield draw


class _Lines:
    """For a file or a pipe. Each job has a line when it comes to something new, and no line comes twice."""

    def __init__(self) -> None:
        self._stages: set[tuple[str, str, bool]] = set()
        self._printed_at: dict[str, float] = {}

    def __call__(self, progress: Progress) -> None:
        for name, job in progress.each_job().items():
            stage, now = (name, re.split(r",| \(", job.doing)[0], job.loss is None), time.monotonic()
            line = f"  {name}: {job}" if name else f"  {job}"
            is_due = stage not in self._stages or now - self._printed_at[name] > LINE_SECONDS
            if is_due and line not in said:
                self._stages.add(stage)
                self._printed_at[name] = now
                notice(line)
