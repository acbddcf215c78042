"""What a procedure, a flow or a command has come to."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ParamSpec, Self, TypeVar

from podgate.agent.findings import Finding, faults
from podgate.errors import Blocked, PodgateError, PodLost, UsageError, Verdict
from podgate.report.document import Section

P = ParamSpec("P")
R = TypeVar("R")

# What `--json` prints. Each command's page in the docs has its keys.
Printed = dict[str, Any]


@dataclass
class Outcome:
    """For programs, for people, and what was found. Outcomes add up."""

    data: Printed = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    closing: list[str] = field(default_factory=list)  # The last lines on a terminal.
    verdict: Verdict = "done"
    exit_status: int | None = None  # Another program's, in place of the verdict's.

    @classmethod
    def of(cls, error: PodgateError) -> Self:
        return cls(findings=error.findings, verdict=error.verdict)

    @staticmethod
    def saying(*lines: str) -> "Outcome":
        return Outcome(sections=[Section(lines=list(lines))])

    @staticmethod
    def total(outcomes: Iterable["Outcome"]) -> "Outcome":
        return sum(outcomes, Outcome())

    def __add__(self, other: "Outcome") -> "Outcome":
        """The first failure stands, unless a pod was lost: its work may be going on."""
        return Outcome(
            _merged(self.data, other.data),
            self.sections + other.sections,
            self.findings + other.findings,
            self.closing + other.closing,
            other.verdict if self.verdict == "done" or other.verdict == "lost" else self.verdict,
        )

    @property
    def is_unwatched(self) -> bool:
        """A pod was lost, and no provider says that nothing runs there."""
        return self.verdict == "lost" and not any(
            f.code in ("pod.gone", "pod.stopped") for f in self.findings
        )

    def judged(self) -> "Outcome":
        """Failed, if it has an error or an unknown."""
        return replace(self, verdict="failed") if self.verdict == "done" and faults(self.findings) else self

    def as_error(self) -> PodgateError:
        kinds: dict[Verdict, type[PodgateError]] = {
            kind.verdict: kind for kind in (UsageError, Blocked, PodLost)
        }
        return kinds.get(self.verdict, PodgateError).by(self.findings)


def contained(function: Callable[P, R]) -> Callable[P, R | Outcome]:
    """Its failure is returned and not raised, so that it stops no other pod, and loses nothing found before it."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R | Outcome:
        try:
            return function(*args, **kwargs)
        except PodgateError as error:
            return Outcome.of(error)

    return call


def _merged(first: Printed, second: Printed) -> Printed:
    shared = (key for key in first.keys() & second.keys() if type(first[key]) is type(second[key]) is dict)
    return {**first, **second, **{key: _merged(first[key], second[key]) for key in shared}}
