"""What a command leaves on standard output, and its exit status. Notices go to standard error."""

import json
import logging

from podgate.report import terminal
from podgate.report.outcome import Outcome

EXIT_STATUS = {"done": 0, "failed": 1, "blocked": 1, "lost": 1, "invalid": 2, "waiting": 3}

out, err = terminal.Screen(), terminal.Screen(stderr=True)
said: set[str] = set()  # The notices of this command.


def begin_command() -> None:
    for memory in (out.shown, err.shown, said):
        memory.clear()


def notice(line: str) -> None:
    said.add(line)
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
    return EXIT_STATUS[outcome.verdict] if outcome.exit_status is None else outcome.exit_status


def show(outcome: Outcome, console: terminal.Screen) -> None:
    """Without the plan and the warnings that the command has shown at its gate."""
    sections = [one for one in outcome.sections if one not in console.shown]
    findings = [one for one in outcome.findings if one.severity != "warning" or one not in console.shown]
    terminal.show(console, sections, findings)
    for line in outcome.closing:
        terminal.say(console, line)
