"""Reports as Markdown, for the Prefect UI."""

import re
from collections.abc import Iterable
from urllib.parse import quote

from podgate.agent.findings import Finding, by_severity
from podgate.report.document import Section, printable

# Anything that could open markup, HTML or a link; `.`, `-` and digits matter only where a line starts.
SPECIAL = re.compile(r"[\\`*_\[\]<>|&~!#$@]|:(?=//)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )")


def render(sections: Iterable[Section], findings: Iterable[Finding] = ()) -> str:
    blocks = [block for section in sections for block in _section(section)]
    if listed := "\n".join(map(_finding, by_severity(findings))):
        blocks += ["#### Findings", listed]
    return "\n\n".join(blocks)


def escape(text: str) -> str:
    return SPECIAL.sub(lambda match: "\\" + match[0], printable(text).replace("\n", " ").strip())


def _section(section: Section) -> list[str]:
    blocks = [f"#### {escape(section.heading)}"] if section.heading else []
    blocks += map(escape, section.lines)
    if section.rows and section.columns:
        rows = [
            map(escape, section.columns),
            ["---"] * len(section.columns),
            *([_cell(cell, section.links.get(cell)) for cell in row] for row in section.rows),
        ]
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    elif section.rows:
        blocks.append("\n".join(f"- **{escape(name)}:** {escape(value)}" for name, value in section.rows))
    return blocks


def _cell(text: str, address: str | None) -> str:
    is_web = address and address.startswith(("http://", "https://"))
    return f"[{escape(text)}]({quote(str(address), ':/?=&%#')})" if is_web else escape(text)


def _finding(finding: Finding) -> str:
    first, _, detail = finding.message.partition("\n")
    where = f" on {escape(finding.pod)}" if finding.pod else ""
    text = f"- **{finding.severity}** {escape(finding.code)}{where}: {escape(first.rstrip('.'))}"
    if finding.fix:
        text += f". *{escape(finding.fix)}*"
    if detail:  # An indented code block, which no content can close.
        text += "\n\n" + "".join(f"      {line}\n" for line in printable(detail).split("\n"))
    return text
