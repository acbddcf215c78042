"""What a command leaves on standard output, and its exit status. Notices go to standard error."""

import json
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console

from podgate.agent.findings import Finding
from podgate.errors import PodgateError
from podgate.report import terminal
from podgate.report.document import Section

WAITING = 3

out = Console(highlight=False)
err = Console(highlight=False, stderr=True)


def notice(line: str, style: str = "") -> None:
    terminal.say(err, line, style)


@dataclass
class Outcome:
    data: dict[str, Any] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    closing: list[str] = field(default_factory=list)
    exit_status: int = 0
    is_error: bool = False

    @classmethod
    def of_error(cls, error: PodgateError) -> "Outcome":
        return cls(findings=error.findings, exit_status=error.exit_status, is_error=True)

    def emit(self, as_json: bool) -> int:
        if as_json:
            findings = [finding.as_json() for finding in self.findings]
            print(
                json.dumps(
                    {"ok": self.exit_status in (0, WAITING), **self.data, "findings": findings}, indent=2
                )
            )
        else:
            self.show(err if self.is_error else out)
        return self.exit_status

    def show(self, console: Console) -> None:
        terminal.show(console, self.sections, self.findings)
        for line in self.closing:
            terminal.say(console, line)
