"""What a check reports."""

from __future__ import annotations

import dataclasses
from typing import Iterable, Literal

Severity = Literal["error", "warning", "unknown"]


@dataclasses.dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    fix: str = ""
    pod: str = ""

    def as_json(self) -> dict[str, str]:
        return {key: value for key, value in dataclasses.asdict(self).items() if value}


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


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
