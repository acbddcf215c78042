"""Failures that are explained to the user, and so never shown as a traceback."""

from collections.abc import Iterable
from typing import Self

from podgate.agent.findings import Finding


class PodgateError(Exception):
    """Something failed. The finding says what happened, where, and how to mend it."""

    exit_status = 1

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


def file_error(error: OSError) -> PodgateError:
    message = f"{error.strerror}: {error.filename}" if error.filename else str(error.strerror)
    return PodgateError("file.unusable", message, "Check the path, its permissions and the free space.")


class UsageError(PodgateError):
    """The call or the configuration is wrong."""

    exit_status = 2


class Blocked(PodgateError):
    """Checks refused to let the work go ahead."""


class PodLost(PodgateError):
    """The pod could not be reached, or stopped answering. Work on it may well go on."""


class PodError(PodgateError):
    """The pod answered, with a failure."""
