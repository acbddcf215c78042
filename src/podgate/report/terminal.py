"""Reports in a terminal."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from podgate.agent.findings import Finding, by_severity
from podgate.report.document import Section, printable

COLOURS = {"error": "red", "unknown": "magenta", "warning": "yellow"}
VERDICTS = {
    "ok": "green",
    "healthy": "green",
    "done": "green",
    "unhealthy": "red",
    "failed": "red",
    **COLOURS,
}


def show(console: Console, sections: Iterable[Section], findings: Iterable[Finding] = ()) -> None:
    for section in sections:
        if section.heading:
            say(console, section.heading, "bold")
        for line in section.lines:
            say(console, line)
        if section.rows:
            console.print(_table(section))
        for text, address in section.links.items():
            say(console, f" {text}: {address}", "dim")
        console.print()
    for finding in by_severity(findings):
        where = f" {finding.pod}:" if finding.pod else ""
        message = printable(f" [{finding.code}]{where} {finding.message}").replace("\n", "\n    ")
        console.print(
            Text.assemble((finding.severity, f"bold {COLOURS[finding.severity]}"), message), soft_wrap=True
        )
        if finding.fix:
            say(console, f"  fix: {finding.fix}", "dim")


def say(console: Console, line: str, style: str = "") -> None:
    """Never wrapped, so that a command or an address can be copied."""
    console.print(Text(printable(line), style), soft_wrap=True)


def _table(section: Section) -> Table:
    headed = bool(section.columns)
    table = Table(box=box.SIMPLE_HEAD if headed else None, show_header=headed, show_edge=False)
    for column in section.columns or ["", ""]:
        table.add_column(Text(printable(column)), overflow="fold")
    for row in section.rows:
        table.add_row(*(Text(printable(cell).replace("\n", "\\n"), VERDICTS.get(cell, "")) for cell in row))
    return table
