"""What podgate logs goes to the flow run's log, and what it has explained needs no traceback there."""

import contextlib
import logging

from prefect import get_run_logger
from prefect.exceptions import MissingContextError

from podgate.errors import Ended, PodgateError, log
from podgate.report.document import printable


class ToTheRun(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._warned = ""

    def emit(self, record: logging.LogRecord) -> None:
        """A warning that repeats by the clock is logged once."""
        text = printable(record.getMessage())
        if text != self._warned:
            self._warned = text if record.levelno >= logging.WARNING else self._warned
            with contextlib.suppress(MissingContextError):  # Outside a flow there is no log to go to.
                get_run_logger().log(record.levelno, "%s", text, exc_info=record.exc_info)


def _is_news(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], PodgateError | Ended):
        record.msg, record.args, record.exc_info = printable(record.getMessage()), (), None
    # Prefect warns for each task that its timeout cannot interrupt a blocking call. Those have deadlines of their own.
    return not str(record.msg).startswith("Timeout of")


def send_to_prefect() -> None:
    if not any(isinstance(handler, ToTheRun) for handler in log.handlers):
        log.addHandler(ToTheRun())
        log.setLevel(logging.INFO)
        log.propagate = False
        logging.getLogger("prefect.task_runs").addFilter(_is_news)
