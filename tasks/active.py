"""A run while a flow works on it, and the jobs that it has on pods."""

import contextlib
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar, cast

from podgate.agent import claims, jobs
from podgate.agent.findings import Finding, faults
from podgate.agent.work import PROGRESS, RESULT
from podgate.errors import PodError, PodgateError
from podgate.fleet.jobs import Job, how_it_ended, look_at, next_attempt, run_job
from podgate.fleet.lab import Lab
from podgate.fleet.link import call_of
from podgate.fleet.pods import Pod
from podgate.ledger.runs import Progress, Run, Status
from podgate.report.document import Section

P = ParamSpec("P")
R = TypeVar("R")


class Ended(Exception):
    """Leaves a flow's steps early, with the run's last status."""

    def __init__(self, status: Status) -> None:
        super().__init__(status)
        self.status = status


class ActiveRun:
    """A run while a flow works on it. Its findings, result and report are stored when the steps end."""

    def __init__(self, lab: Lab, record: Run) -> None:
        self.lab, self.id, self.kind = lab, record.id, record.kind
        self.findings: list[Finding] = []
        self.result = dict(record.result)
        self.sections: list[Section] = []
        self.training: dict[str, Progress] = {}  # By cell. It is shown in place of the uploads beside it.
        self._under_way: dict[str, Progress] = {}

    def report(self, doing: str | Progress) -> None:
        self.lab.ledger.runs.report(self.id, Progress(doing=doing) if isinstance(doing, str) else doing)

    def report_unless_cancelled(self, doing: str | Progress) -> None:
        """For a wait that no job of the run's own ends."""
        self.stop_if_cancelled()
        self.report(doing)

    def save(self, status: Status) -> None:
        report = [section.model_dump() for section in self.sections]
        self.lab.ledger.runs.update(self.id, status, self.findings, {**self.result, "report": report})

    def stop_if_cancelled(self) -> None:
        if self.lab.ledger.runs.get(self.id).status == "cancelled":
            raise Ended("cancelled")

    def job(
        self, pod: Pod, job: Job, read: Sequence[str], watch: Callable[[jobs.Status], None]
    ) -> jobs.Status:
        """Run a detached job to its end, or pick it up where it was started before."""
        self.lab.ledger.runs.add_job(self.id, pod.name, job.folder)
        self.stop_if_cancelled()
        link, states = self.lab.link(pod), set[str]()

        def see(status: jobs.Status) -> None:
            watch(status)
            if job.claim and status["state"] not in states:
                states.add(status["state"])
                with contextlib.suppress(PodgateError):  # The board shows how old a pod's last word is.
                    owners = link.remote(claims.owners)(link.site, job.claim["gpus"] > 0)
                    self.lab.ledger.pods.note_owners({pod.name: owners})

        status = run_job(self.lab.link(pod), job, read, see)
        if status["state"] == "cancelled":
            raise Ended("cancelled")
        return status

    def work(
        self,
        pod: Pod,
        stem: str,
        function: Callable[P, R],
        via: list[str] | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> Callable[P, R]:
        """One of the agent's functions as a detached job, in the folder `stem` plus the attempt's number.

        A failed attempt is followed by another only on a later pass of the flow. `check` may raise to stop watching.
        """

        def progress(status: jobs.Status) -> None:
            check()
            self._under_way[pod.name] = Progress(**(status["files"].get(PROGRESS) or {"doing": "working"}))
            if not self.training:
                self.report(Progress.of_all(dict(self._under_way)))

        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            job = Job(
                next_attempt(self.lab.link(pod), stem), {**call_of(function, *args, **kwargs), "via": via}
            )
            status = self.job(pod, job, (PROGRESS, RESULT), progress)
            self._under_way.pop(pod.name, None)
            result = status["files"].get(RESULT) or {"error": how_it_ended(status)}
            if "error" in result:
                fix = f"Mend that, then run the command again. `podgate logs {self.id}` has the log."
                raise PodError(f"{self.kind}.failed", result["error"], fix, pod.name)
            return cast(R, result["value"])

        return call

    def has_begun(self, pod: Pod, stem: str) -> bool:
        """Whether `work` would pick up an attempt, and not start one."""
        link = self.lab.link(pod)
        return look_at(link, next_attempt(link, stem))["state"] != "absent"

    def fail_on_findings(self) -> None:
        if faults(self.findings):
            raise Ended("failed")
