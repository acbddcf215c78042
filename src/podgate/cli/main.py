"""Parse the command line and run one command."""

import gc
import importlib
import os
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from podgate.agent.findings import as_text
from podgate.cli.parser import build_parser
from podgate.errors import PodgateError, UsageError, file_error

if TYPE_CHECKING:
    from podgate.cli.output import Outcome

FLOW_THREAD = "podgate flow"
# At the usual 700, a quarter of the time that imports take goes to looking for garbage.
GC_THRESHOLD = 400_000


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(GC_THRESHOLD)
    words = list(sys.argv[1:] if argv is None else argv)
    status = run_command(words or ["--help"]).emit(as_json="--json" in words)
    if any(thread.name == FLOW_THREAD for thread in threading.enumerate()):
        # Its work is on the pods and in the ledger. Python would wait here for its tasks.
        sys.stdout.flush()
        os._exit(status)
    gc.freeze()  # Or leaving would walk every object once more.
    return status


def run_command(words: list[str]) -> "Outcome":
    try:
        if odd := next((word for word in words if as_text(word) != word), None):
            raise UsageError("call.invalid", f"{odd} is not UTF-8", "In a pattern, put ? for each such byte.")
        arguments = build_parser().parse_args(words)
        module, function = arguments.handler.split(":")
        outcome: Outcome = getattr(importlib.import_module(f"podgate.cli.{module}"), function)(arguments)
    except (Exception, KeyboardInterrupt) as error:
        from podgate.cli import output

        return output.Outcome.of_error(_explained(error))
    return outcome


def _explained(error: BaseException) -> PodgateError:
    if isinstance(error, PodgateError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return PodgateError("interrupted", "Interrupted", "`podgate runs` shows what is still going on.")
    if isinstance(error, OSError) and error.strerror:
        return file_error(error)
    raise error
