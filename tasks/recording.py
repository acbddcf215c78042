"""What every flow does around its steps: open the lab, and keep the run's record in the ledger."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from uuid import UUID

import httpx
from prefect import Flow, get_client, get_run_logger, runtime
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Cancelled, Completed, Failed

from podgate.agent.findings import Finding, faults
from podgate.blocks.fleet import SAVE, FleetBlock
from podgate.blocks.server_setup import SCHEDULED
from podgate.errors import Blocked, PodgateError, PodLost, UsageError, file_error
from podgate.fleet.lab import Lab
from podgate.fleet.pods import config_digest
from podgate.ledger.runs import CLOSED, Run, Status, run_id
from podgate.report import markdown
from podgate.report.document import Section, printable
from podgate.tasks.active import ActiveRun, Ended
from podgate.tasks.board import refresh_board
from podgate.tasks.notices import own_link, send_due, tell_of_end
from podgate.tasks.routing import FORWARDED, forward_if_elsewhere
from podgate.training.cancelling import cancel_run

HEARTBEAT_SECONDS, BOARD_SECONDS = 3, 20
# A flow that has not touched its run for this long is taken for dead. Taking over a live one is harmless.
ABANDONED_SECONDS = 15


def recorded(
    subject: str, fleet: str, steps: Callable[[ActiveRun], None], allow: Sequence[str] | None = None
) -> State[Any]:
    """Run a flow's steps, unless its run has ended for good, and give Prefect the ledger's verdict."""
    try:
        lab = FleetBlock.named(fleet).open(allow or ())
    except PodgateError as error:
        return Failed(message=str(error))
    with lab:
        kind, flow_run = str(runtime.flow_run.flow_name), str(runtime.flow_run.id)
        if not lab.ledger.runs.find(run_id(kind, flow_run)):
            if SCHEDULED in runtime.flow_run.tags and _is_under_way(lab, kind):
                return Cancelled(name="Skipped", message=f"Another {kind} is still running.")
            if other := forward_if_elsewhere(lab, kind):
                return Completed(name=FORWARDED, message=str(other))
        record = lab.ledger.runs.begin(kind, subject, flow_run)
        if record.status not in CLOSED and not _is_void(lab, record.id):
            run = ActiveRun(lab, record)
            with get_client(sync_client=True) as client:
                client.set_flow_run_name(runtime.flow_run.id, run.id)
            try:
                with _heartbeat(run):
                    _attempt(run, steps)
            finally:  # Also when the flow suspends.
                _tell_the_lab(run)
        return state_of(lab.ledger.runs.get(record.id))


def on_cancellation(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Cancel in the UI ends the flow's process. This ends the work on the pods."""
    with FleetBlock.named(flow_run.parameters.get("fleet", "")).open() as lab:
        cancel_run(lab, run_id(flow.name, str(flow_run.id)))


def publish_report(key: str, sections: Sequence[Section], findings: Sequence[Finding]) -> None:
    create_markdown_artifact(markdown.render(sections, findings), key=key)


def _attempt(run: ActiveRun, steps: Callable[[ActiveRun], None]) -> None:
    run.findings += _outdated_block(run.lab)
    run.result.update(allowed=run.lab.fleet.policy.allow, url=own_link())
    run.save("running")
    status: Status = "done"
    try:
        with _files_explained():
            steps(run)
    except Ended as ended:
        status = ended.status
    except PodgateError as error:
        run.findings += error.findings
        run.result["bad_call"] = isinstance(error, UsageError)
        status = "blocked" if isinstance(error, Blocked | UsageError) else "failed"
        no_ledger = any(finding.code == "ledger.unavailable" for finding in error.findings)
        if (no_ledger or isinstance(error, PodLost)) and run.lab.ledger.gates.operation(run.id):
            fix = f"When the {'ledger' if no_ledger else 'pod'} is back, run `podgate attach {run.id}`."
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


@contextlib.contextmanager
def _files_explained() -> Iterator[None]:
    """A full or failing disk on this machine is no fault of podgate's."""
    try:
        yield
    except OSError as error:
        raise (file_error(error) if error.strerror else error) from None


def _tell_the_lab(run: ActiveRun) -> None:
    with contextlib.suppress(PodgateError):
        tell_of_end(run.lab, run.lab.ledger.runs.get(run.id))
        send_due(run.lab)
    refresh_board(run.lab)


def _is_under_way(lab: Lab, kind: str) -> bool:
    return any(
        run.kind == kind and time.time() - run.seen_at < ABANDONED_SECONDS for run in lab.ledger.runs.open()
    )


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

    def keep_board() -> None:
        seconds = 2 * HEARTBEAT_SECONDS
        while not stop.wait(seconds):
            refresh_board(run.lab)
            seconds = BOARD_SECONDS

    for target in (beat, obey_the_ui, keep_board):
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
    causes = [f"{f.code}: {f.message}" for f in faults(record.findings)]
    return Failed(
        name="Blocked" if record.status == "blocked" else "Failed", message=printable("; ".join(causes[:5]))
    )
