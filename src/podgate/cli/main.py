"""Parse the command line and run one command."""

import gc
import logging
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import CycloptsError, Parameter

from podgate.agent.findings import as_text
from podgate.cli import (  # noqa: F401
    archive,
    browsing,
    cleaning,
    data,
    fleet,
    output,
    renting,
    runs,
    shipping,
    talking,
    tracks,
    training,
    workspace,
)
from podgate.cli.app import app
from podgate.cli.context import options
from podgate.errors import PodgateError, UsageError, file_error, log
from podgate.report.outcome import Outcome
from podgate.runtime import FLOW_THREAD


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    outcome = run_command(words or ["--help"])
    status = output.emit(outcome, as_json="--json" in words) if outcome else 0
    if any(thread.name == FLOW_THREAD for thread in threading.enumerate()):
        # Its work is on the pods and in the ledger. Python would wait here for its tasks.
        sys.stdout.flush()
        os._exit(status)
    gc.freeze()  # Or leaving would walk every object once more.
    return status


def run_command(words: list[str]) -> Outcome | None:
    """None if it only printed help."""
    log.setLevel(logging.INFO)
    log.addHandler(output.TO_TERMINAL)
    try:
        for odd in (word for word in words if as_text(word) != word):
            raise UsageError("call.invalid", f"{odd} is not UTF-8", "In a pattern, put ? for each such byte.")
        outcome: Outcome | None = app.meta(words)
    except CycloptsError as error:
        command = " ".join(["podgate", *(error.command_chain or ())])
        return Outcome.of(UsageError("call.invalid", str(error), f"See `{command} --help`."))
    except PodgateError as error:
        return Outcome.of(error)
    except OSError as error:
        if not error.strerror:
            raise
        return Outcome.of(file_error(error))
    return outcome


@app.meta.default
def dispatch(
    *words: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    config: Annotated[Path | None, Parameter(help="the podgate.yaml to use")] = None,
    json: Annotated[bool, Parameter(help="print one JSON object")] = False,
) -> Outcome | None:
    options.config, options.json = config, json
    command, given, _ = app.parse_args(words)
    if command == app.help_print and not {"--help", "-h"} & set(words):
        raise UsageError(
            "call.invalid", "A command is missing", f"See `{' '.join(['podgate', *words])} --help`."
        )
    try:
        outcome: Outcome | None = command(*given.args, **given.kwargs)
    except KeyboardInterrupt:
        raise PodgateError(
            "interrupted", "Interrupted", "`podgate runs` shows what is still going on."
        ) from None
    return outcome
