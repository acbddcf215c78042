"""Failures that are explained to the user, and so never shown as a traceback."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from typing import Literal, Self

from podgate.agent.findings import Finding

Verdict = Literal["done", "waiting", "failed", "invalid", "blocked", "lost"]

# In a flow, this goes to the flow run's log.
log = logging.getLogger("podgate")


class PodgateError(Exception):
    """Something failed. The finding says what happened, where, and how to mend it."""

    verdict: Verdict = "failed"

    def __init__(self, code: str, message: str, fix: str = "", pod: str = "") -> None:
        super().__init__(code, message, fix, pod)
        self.findings = [Finding(code, "error", message, fix, pod)]

    @classmethod
    def by(cls, findings: Iterable[Finding]) -> Self:
        error = cls("", "")
        error.findings = list(findings)
        return error

    def __str__(self) -> str:
        return " ".join(f"{finding.message.rstrip('.')}. {finding.fix}".strip() for finding in self.findings)

    def __repr__(self) -> str:
        return "; ".join(f"{finding.code}: {finding.message}" for finding in self.findings)


class UsageError(PodgateError):
    """The call or the configuration is wrong."""

    verdict = "invalid"


class Blocked(PodgateError):
    """Checks refused to let the work go ahead."""

    verdict = "blocked"


class PodLost(PodgateError):
    """The pod could not be reached, or stopped answering. Work on it may well go on."""

    verdict = "lost"


class PodError(PodgateError):
    """The pod answered, with a failure."""


class Ended(Exception):
    """A person has ended the run. It is no failure, so nothing that handles failures stops it."""

    def __init__(self, status: Literal["rejected", "cancelled"]) -> None:
        super().__init__(status)
        self.status = status


def file_error(error: OSError) -> PodgateError:
    message = f"{error.strerror}: {error.filename}" if error.filename else str(error.strerror)
    return PodgateError("file.unusable", message, "Check the path, its permissions and the free space.")


@contextlib.contextmanager
def tolerated(doing: str, kind: type[Exception] = PodgateError) -> Iterator[None]:
    """For what the work can go on without. Its failure is logged."""
    try:
        yield
    except kind as error:
        log.warning("Could not %s: %r", doing, error)
