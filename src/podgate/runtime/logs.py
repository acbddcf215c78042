"""What podgate logs goes to the flow run's log. What it says itself, Prefect need not say again with a traceback."""

import contextlib
import logging

from prefect import get_run_logger, runtime
from prefect.exceptions import CancelledRun, FailedRun, MissingContextError

from podgate.errors import Ended, PodgateError, log
from podgate.report.document import printable

# How Prefect's lines start where podgate has its own.
SAID_ALREADY = (
    "Beginning flow run",
    "Suspending flow run",
    "Finished in state",
    "Task run failed with state",
    "Running hook '_on_cancellation'",
    "Hook '_on_cancellation' finished",
    # For each task: that its timeout cannot interrupt a blocking call. Those have deadlines of their own.
    "Timeout of",
)
# A worker's process raises the last two for a flow that has ended in any state but Completed.
EXPLAINED = PodgateError | Ended | FailedRun | CancelledRun


class ToTheRun(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._warned = ("", "")

    def emit(self, record: logging.LogRecord) -> None:
        """A warning that repeats by the clock is logged once in a run."""
        text = printable(record.getMessage())
        if (said := (runtime.flow_run.id, text)) != self._warned:
            self._warned = said if record.levelno >= logging.WARNING else self._warned
            with contextlib.suppress(MissingContextError):  # Outside a flow there is no log to go to.
                get_run_logger().log(record.levelno, "%s", text, exc_info=record.exc_info)


def _is_news(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], EXPLAINED):
        return False
    return not record.getMessage().startswith(SAID_ALREADY)


def quieten_prefect() -> None:
    """Before the flow starts, since Prefect has the first word."""
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_is_news)


def send_to_prefect() -> None:
    if not any(isinstance(handler, ToTheRun) for handler in log.handlers):
        log.addHandler(ToTheRun())
        log.setLevel(logging.INFO)
        log.propagate = False
