"""Parse the command line and run one command."""

import dataclasses
import gc
import itertools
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
    everyday,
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
    status = output.emit(outcome, as_json="--json" in _own(words)) if outcome else 0
    if any(thread.name == FLOW_THREAD for thread in threading.enumerate()):
        # Its work is on the pods and in the ledger. Python would wait here for its tasks.
        sys.stdout.flush()
        os._exit(status)
    gc.freeze()  # Or leaving would walk every object once more.
    return status


def run_command(words: list[str]) -> Outcome | None:
    """None if it only printed help."""
    output.begin_command()
    log.setLevel(logging.INFO)
    log.addHandler(output.TO_TERMINAL)
    try:
        for odd in (word for word in words if as_text(word) != word):
            raise UsageError("call.invalid", f"{odd} is not UTF-8", "In a pattern, put ? for each such byte.")
        command, given, _ = app.meta.parse_args(own := _own(words))
        rest = words[len(own) :] if command is dispatch else []
        outcome: Outcome | None = command(*given.args, *rest, **given.kwargs)
    except CycloptsError as error:
        return _with_help(Outcome.of(UsageError("call.invalid", str(error))), words)
    except UsageError as error:
        return _with_help(Outcome.of(error), words)
    except PodgateError as error:
        return Outcome.of(error)
    except OSError as error:
        if not error.strerror:
            raise
        return Outcome.of(file_error(error))
    if outcome and [finding.code for finding in outcome.findings] == ["call.invalid"]:
        return _with_help(outcome, words)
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
        raise UsageError("call.invalid", "A command is missing")
    try:
        outcome: Outcome | None = command(*given.args, **given.kwargs)
    except KeyboardInterrupt:
        raise PodgateError(
            "interrupted", "Interrupted", "`podgate runs` shows what is still going on."
        ) from None
    return outcome


def _own(words: Sequence[str]) -> list[str]:
    """What follows `--` is never a flag of podgate's."""
    return list(itertools.takewhile(lambda word: word != "--", words))


def _with_help(refusal: Outcome, words: Sequence[str]) -> Outcome:
    """The last fix points to the help of the command that was typed."""
    own = _own(words)
    plain = [
        word
        for before, word in zip(["", *own], own, strict=False)
        if before != "--config" and word[:1] != "-"
    ]
    command = " ".join(["podgate", *app.parse_commands(plain)[0]])
    *others, last = refusal.findings
    fix = f"{last.fix} See `{command} --help`.".strip()
    return dataclasses.replace(refusal, findings=[*others, dataclasses.replace(last, fix=fix)])
