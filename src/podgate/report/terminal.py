"""Reports in a terminal."""

import itertools
from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from podgate.agent.findings import Finding, by_severity
from podgate.report import wrapping
from podgate.report.document import Section, printable

COLOURS = {"error": "red", "unknown": "magenta", "warning": "yellow"}
VERDICTS = {
    "ok": "green",
    "healthy": "green",
    "passed": "green",
    "done": "green",
    "unhealthy": "red",
    "failed": "red",
    **COLOURS,
}
# A column is made narrower than this only for cells that are.
NARROWEST = 10


class Screen(Console):
    """It knows what it has shown, so that a command's result need not repeat its plan."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(highlight=False, stderr=stderr)
        self.shown: list[Section | Finding] = []


def show(console: Console, sections: Iterable[Section], findings: Iterable[Finding] = ()) -> None:
    sections, findings = list(sections), by_severity(dict.fromkeys(findings))
    for section in sections:
        if section.heading:
            say(console, section.heading, "bold")
        for line in section.lines:
            say(console, line)
        if section.rows:
            _table(console, section)
        for text, address in section.links.items():
            say(console, f" {text}: {address}", "dim")
        console.print()
    for finding in findings:
        _finding(console, finding)
    if isinstance(console, Screen):
        console.shown += [*sections, *findings]


def say(console: Console, line: str, style: str = "") -> None:
    """Only a line with an id is wrapped, and not an indented one: that is a command or an address to copy."""
    lines = printable(line).split("\n")
    lines = [_wrapped(console, one) if wrapping.ID.search(one) and one[0] != " " else one for one in lines]
    console.print(Text("\n".join(lines), style), soft_wrap=True)


def _wrapped(console: Console, line: str, indent: str = "  ") -> str:
    """A terminal would break it anywhere. A file or a pipe gets it whole."""
    return "\n".join(wrapping.wrap_line(line, console.width, indent)) if console.is_terminal else line


def _finding(console: Console, finding: Finding) -> None:
    where = f" {finding.pod}:" if finding.pod else ""
    first, *detail = printable(f"{finding.severity} [{finding.code}]{where} {finding.message}").split("\n")
    text = Text("\n    ".join([_wrapped(console, first, "    "), *detail]))
    text.stylize(f"bold {COLOURS[finding.severity]}", 0, len(finding.severity))
    console.print(text, soft_wrap=True)
    if finding.fix:
        lines = printable(f"  fix: {finding.fix}").split("\n")
        console.print(
            Text("\n".join(_wrapped(console, one, " " * 7) for one in lines), "dim"), soft_wrap=True
        )


def _table(console: Console, section: Section) -> None:
    """The space between columns goes before a word is broken. One that is too wide for its ids is shown row by row."""
    headed = bool(section.columns)
    head, *rows = (
        [printable(cell).replace("\n", "\\n") for cell in row]
        for row in (section.columns or ["", ""], *section.rows)
    )
    columns = [[row[place] for row in (head, *rows) if row[place:]] for place in range(len(head))]
    for may_chop, padding in itertools.product((False, True), (1, 0) if headed else (1,)):
        frame = 2 * padding * len(head) + (len(head) - 1) * headed
        if widths := _widths(columns, console.width - frame, may_chop):
            break
    else:
        return _row_by_row(console, head if headed else None, rows)
    table = Table(
        box=box.SIMPLE_HEAD if headed else None, show_header=headed, show_edge=False, padding=(0, padding)
    )
    for name, width in zip(head, widths, strict=True):
        table.add_column(_cell(name, width), overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row, widths))
    return console.print(table)


def _row_by_row(console: Console, head: Sequence[str] | None, rows: Sequence[Sequence[str]]) -> None:
    for number, row in enumerate(rows):
        if head and number:
            console.print()
        for name, cell in zip(head, row, strict=False) if head else [(row[0], " ".join(row[1:]))]:
            console.print(Text(_wrapped(console, f" {name}: {cell}", "   ")), soft_wrap=True)


def _cell(text: str, width: int) -> Text:
    return Text("\n".join(wrapping.wrap_cell(text, width)), VERDICTS.get(text, ""))


def _widths(columns: Sequence[Sequence[str]], room: int, may_chop: bool) -> list[int] | None:
    """The widest columns give way: between words, then after slashes, and then inside words that are no ids."""
    widths = [max(1, *map(cell_len, cells)) for cells in columns]
    if sum(widths) <= room:
        return widths
    words = [max(1, *map(wrapping.widest_word, cells)) for cells in columns]
    parts = [max(1, *map(wrapping.widest_part, cells)) for cells in columns]
    ids = [max(wrapping.widest_part(cell, only_ids=True) for cell in cells) for cells in columns]
    roomy = [max(word, min(width, 2 * NARROWEST)) for word, width in zip(words, widths, strict=True)]
    tight = [max(one, min(word, NARROWEST)) for one, word in zip(ids, words, strict=True)]
    least = next((one for one in (roomy, words, parts, *[tight] * may_chop) if sum(one) <= room), None)
    if least is None:
        return None
    for most in range(room, 0, -1):
        fitted = [max(floor, min(width, most)) for floor, width in zip(least, widths, strict=True)]
        if sum(fitted) <= room:
            return fitted
    return least
