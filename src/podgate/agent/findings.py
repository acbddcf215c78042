"""What a check reports."""

from __future__ import annotations

import dataclasses
import re
from typing import Any, Iterable, Literal, Mapping, Sequence

Severity = Literal["error", "warning", "unknown"]


@dataclasses.dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    fix: str = ""
    pod: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", as_text(self.message))

    def as_json(self) -> dict[str, str]:
        return {key: value for key, value in dataclasses.asdict(self).items() if value}


def from_json(found: Iterable[Mapping[str, Any]], pod: str) -> list[Finding]:
    return [Finding(**{**finding, "pod": pod}) for finding in found]


def as_text(name: str) -> str:
    """With the bytes of a file name that are not UTF-8 spelt out, so that it can be stored and shown."""
    if name.isascii():
        return name
    return re.sub("[\ud800-\udfff]", lambda odd: f"\\x{ord(odd[0]) & 0xFF:02x}", name)


def examples(heading: str, lines: Sequence[str], most: int = 8) -> str:
    more = [f"and {len(lines) - most:,} more"] if len(lines) > most else []
    return "\n".join([heading, *(line.replace("\n", "\\n") for line in lines[:most]), *more])


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def faults(findings: Iterable[Finding]) -> list[Finding]:
    """The errors and the unknowns, since an unknown is no pass."""
    return [finding for finding in findings if finding.severity != "warning"]


def by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: ("error", "unknown", "warning").index(finding.severity))


def demote(findings: Iterable[Finding], allowed: Iterable[str]) -> list[Finding]:
    """Turn the allowed codes into warnings that say so."""
    codes = set(allowed)
    return [
        dataclasses.replace(finding, severity="warning", message=f"{finding.message} (allowed)")
        if finding.code in codes and finding.severity != "warning"
        else finding
        for finding in findings
    ]


class Refusal(Exception):
    """Stops a plan on the pod, with the finding that says why."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding
