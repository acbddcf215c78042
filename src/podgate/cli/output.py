"""What a command leaves on standard output, and its exit status. Notices go to standard error."""

import json
import logging

from rich.console import Console

from podgate.report import terminal
from podgate.report.outcome import Outcome

EXIT_STATUS = {"done": 0, "failed": 1, "blocked": 1, "lost": 1, "invalid": 2, "waiting": 3}

out = Console(highlight=False)
err = Console(highlight=False, stderr=True)


def notice(line: str) -> None:
    terminal.say(err, line)


class ToTerminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())


TO_TERMINAL = ToTerminal()


def emit(outcome: Outcome, as_json: bool) -> int:
    is_ok = outcome.verdict in ("done", "waiting")
    if as_json:
        findings = [finding.as_json() for finding in outcome.findings]
        print(json.dumps({"ok": is_ok, **outcome.data, "findings": findings}, indent=2))
    else:
        show(outcome, out if is_ok or outcome.sections or outcome.closing else err)
    return EXIT_STATUS[outcome.verdict]


def show(outcome: Outcome, console: Console) -> None:
    terminal.show(console, outcome.sections, outcome.findings)
    for line in outcome.closing:
        terminal.say(console, line)
