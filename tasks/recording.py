"""What every flow does around its steps: open the lab, and keep the run's record in the ledger."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

import httpx
from prefect import Flow, get_client, get_run_logger, runtime
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Cancelled, Completed, Failed

from podgate.agent import jobs
from podgate.agent.findings import Finding
from podgate.agent.work import PROGRESS, RESULT
from podgate.blocks.fleet import SAVE, FleetBlock
from podgate.errors import Blocked, PodError, PodgateError, PodLost, UsageError
from podgate.fleet.inventory import Pod, config_digest
from podgate.fleet.jobs import Job, how_it_ended, next_attempt, run_job
from podgate.fleet.lab import Lab
from podgate.fleet.link import call_of
from podgate.ledger.runs import CLOSED, Progress, Run, Status, run_id
from podgate.report import markdown
from podgate.report.document import Section, printable
from podgate.runs.cancelling import cancel_run

P = ParamSpec("P")
R = TypeVar("R")

HEARTBEAT_SECONDS = 3
# A flow that has not touched its run for this long is taken for dead. Taking over a live one is harmless.
ABANDONED_SECONDS = 15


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
        status = run_job(self.lab.link(pod), job, read, watch)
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
        return link.remote(jobs.status)(next_attempt(link, stem))["state"] != "absent"

    def fail_on_findings(self) -> None:
        if any(finding.severity != "warning" for finding in self.findings):
            raise Ended("failed")


def recorded(
    subject: str, fleet: str, steps: Callable[[ActiveRun], None], allow: Sequence[str] | None = None
) -> State[Any]:
    """Run a flow's steps, unless its run has ended for good, and give Prefect the ledger's verdict."""
    try:
        lab = FleetBlock.named(fleet).open(allow or ())
    except PodgateError as error:
        return Failed(message=str(error))
    with lab:
        record = lab.ledger.runs.begin(str(runtime.flow_run.flow_name), subject, str(runtime.flow_run.id))
        if record.status not in CLOSED and not _is_void(lab, record.id):
            run = ActiveRun(lab, record)
            with get_client(sync_client=True) as client:
                client.set_flow_run_name(runtime.flow_run.id, run.id)
            with _heartbeat(run):
                _attempt(run, steps)
        return state_of(lab.ledger.runs.get(record.id))


def on_cancellation(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Cancel in the UI ends the flow's process. This ends the work on the pods."""
    with FleetBlock.named(flow_run.parameters.get("fleet", "")).open() as lab:
        cancel_run(lab, run_id(flow.name, str(flow_run.id)))


def publish_report(key: str, sections: Sequence[Section], findings: Sequence[Finding]) -> None:
    create_markdown_artifact(markdown.render(sections, findings), key=key)


def _attempt(run: ActiveRun, steps: Callable[[ActiveRun], None]) -> None:
    run.findings += _outdated_block(run.lab)
    run.result["allowed"] = run.lab.fleet.policy.allow
    run.save("running")
    status: Status = "done"
    try:
        steps(run)
    except Ended as ended:
        status = ended.status
    except PodgateError as error:
        run.findings += error.findings
        run.result["bad_call"] = isinstance(error, UsageError)
        status = "blocked" if isinstance(error, Blocked | UsageError) else "failed"
        if isinstance(error, PodLost) and run.lab.ledger.gates.operation(run.id):
            fix = f"When the pod is back, run `podgate attach {run.id}`."
            run.findings.append(Finding("run.unwatched", "unknown", "The work may still be going on", fix))
            status = "running"
    except Exception as error:
        get_run_logger().exception("Unexpected failure")
        fix = "The flow run's log in the Prefect UI has the details."
        run.findings.append(Finding("internal", "error", f"{type(error).__name__}: {error}", fix))
        status = "failed"
    run.save(status)
    if run.sections or run.findings:
        with contextlib.suppress(httpx.HTTPError):  # The ledger has the report, also if the server is down.
            publish_report(f"{run.kind}-report", run.sections, list(dict.fromkeys(run.findings)))


def _is_void(lab: Lab, run: str) -> bool:
    gate = lab.ledger.gates.of_run(run)
    return gate is not None and gate.status == "void"


def _outdated_block(lab: Lab) -> list[Finding]:
    with contextlib.suppress(OSError):
        if config_digest(lab.fleet.config) != lab.fleet.config_sha256:
            message = f"{lab.fleet.config} has changed, and this run uses the fleet as it was saved before"
            return [Finding("config.changed", "warning", message, SAVE)]
    return []


@contextlib.contextmanager
def _heartbeat(run: ActiveRun) -> Iterator[None]:
    """Show in the ledger that a process is at work, so that `attach` can tell when none is."""
    stop, flow_run = threading.Event(), UUID(runtime.flow_run.id)

    def beat() -> None:
        while not stop.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(PodgateError):
                run.lab.ledger.runs.touch(run.id)

    def obey_the_ui() -> None:
        """Prefect tells only a worker of a cancellation, and a flow may be running in a terminal."""
        while not stop.wait(2 * HEARTBEAT_SECONDS):
            with contextlib.suppress(Exception), get_client(sync_client=True) as client:
                state = client.read_flow_run(flow_run).state
                if state and (state.is_cancelling() or state.is_cancelled()):
                    cancel_run(run.lab, run.id)

    for target in (beat, obey_the_ui):
        threading.Thread(target=target, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def state_of(record: Run) -> State[Any]:
    if record.status == "done":
        return Completed()
    if record.status in ("rejected", "cancelled"):
        return Cancelled(name=record.status.title())
    causes = [f"{f.code}: {f.message}" for f in record.findings if f.severity != "warning"]
    return Failed(
        name="Blocked" if record.status == "blocked" else "Failed", message=printable("; ".join(causes[:5]))
    )
