"""A lab as one run uses it: what it reports is that run's progress, and its jobs are that run's."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import ParamSpec, TypeVar, cast

from podgate.agent import claims, jobs
from podgate.agent.work import PROGRESS, RESULT
from podgate.errors import Ended, PodError, PodgateError, tolerated
from podgate.fleet.jobs import Job, follow, how_it_ended, next_attempt, patiently, start
from podgate.fleet.lab import Lab
from podgate.fleet.link import call_of
from podgate.fleet.pace import Pace
from podgate.fleet.pods import Pod
from podgate.ledger.runs import Progress, Run

P = ParamSpec("P")
R = TypeVar("R")


class RunContext(Lab):
    """Procedures return what they find. Nothing is gathered here."""

    def __init__(self, lab: Lab, record: Run, winding_up: bool = False) -> None:
        """What is `winding_up` gives a run's pods back, and is stopped by neither a cancellation nor its cost."""
        super().__init__(lab.fleet, lab.ledger, lab.keys, lab.secrets, lab.archive_keys, lab.provider_keys)
        self.id, self.kind, self.created_at = record.id, record.kind, record.created_at
        self.lanes: dict[str, Progress] = {}
        self.max_cost: float | None = None  # Of the pods that it rents.
        self._winding_up, self._paces = winding_up, collections.defaultdict[str | None, Pace](Pace)

    def report(self, doing: str | Progress, lane: str | None = None) -> None:
        """Raises if the run has been cancelled or has reached its cost, so that no wait outlasts that."""
        super().report(shown := self._paced(doing, lane), lane)
        if lane is not None:
            self.lanes[lane] = shown
            shown = Progress.of_all({**self.lanes, lane: shown})
        if not self.ledger.runs.report(self.id, shown):
            self._stop_if_cancelled()
        if self.max_cost and sum(one.cost() for one in self.ledger.rentals.of_run(self.id)) >= self.max_cost:
            fix = f"A new run with a higher limits.cost and `--set resume_from={self.id}` goes on from its checkpoint."
            raise PodgateError(
                "limit.cost", f"The run has reached the approved cost of ${self.max_cost:g}", fix
            )

    def add_job(self, pod: Pod, folder: str) -> None:
        """Before the job starts, so that a cancellation either finds it or is seen here."""
        if not self._winding_up:
            self.ledger.runs.add_job(self.id, pod.name, folder)
        self._stop_if_cancelled()

    def _paced(self, doing: str | Progress, lane: str | None) -> Progress:
        return self._paces[lane].of(Progress(doing=doing) if isinstance(doing, str) else doing)

    def _stop_if_cancelled(self) -> None:
        if self._winding_up:
            self.ledger.runs.touch(self.id)  # Tells others that this is being seen to.
        elif self.ledger.runs.get(self.id).status == "cancelled":
            raise Ended("cancelled")

    def follow(
        self, pod: Pod, folder: str, read: Sequence[str], claim: claims.Claim | None = None
    ) -> Iterator[jobs.Status]:
        """A started job's states, the last of which is its end."""
        link, before = self.link(pod), None
        for status in follow(link, folder, read):
            if claim and status["state"] != before:
                before = status["state"]
                with tolerated(f"see who has the GPUs of {pod.name}"):
                    owners = link.remote(claims.owners)(link.site, claim["gpus"] > 0)
                    self.ledger.pods.note_owners({pod.name: owners})
            if status["state"] == "cancelled":
                raise Ended("cancelled")
            yield status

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

        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            link = self.link(pod)
            job = Job(next_attempt(link, stem), {**call_of(function, *args, **kwargs), "via": via})
            self.add_job(pod, job.folder)
            patiently(start, link, job)
            for status in self.follow(pod, job.folder, (PROGRESS, RESULT)):
                check()
                told = status["files"].get(PROGRESS) or {"doing": "working"}
                self.report(Progress(**{**told, "unit": "bytes"}), pod.name)
            self.lanes.pop(pod.name, None)
            result = status["files"].get(RESULT) or {"error": how_it_ended(status)}
            if "error" in result:
                fix = "Mend that, then run the command again."
                fix += f" `podgate logs {self.id}` has the log." * (not isinstance(self, Errand))
                raise PodError(f"{self.kind}.failed", result["error"], fix, pod.name)
            return cast(R, result["value"])

        return call


class Errand(RunContext):
    """Work of a command that needs no flow and leaves no run. Its jobs end with it."""

    def __init__(self, lab: Lab, kind: str, show: Callable[[Progress], None]) -> None:
        super().__init__(lab, Run.unrecorded(kind), winding_up=True)
        self._show, self._jobs = show, list[tuple[Pod, str]]()

    def report(self, doing: str | Progress, lane: str | None = None) -> None:
        self._show(self._paced(doing, lane))

    def add_job(self, pod: Pod, folder: str) -> None:
        self._jobs.append((pod, folder))

    def __exit__(self, *_: object) -> None:
        for pod, folder in self._jobs:
            with tolerated(f"end the job in {folder}"):
                self.link(pod).remote(jobs.cancel)(folder)
        super().__exit__()
