"""What every flow does around its body: open the lab, have the run supervised, and put its outcome on the record."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec

from prefect import Flow, flow, get_client, runtime
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Cancelled, Completed, Failed
from prefect.task_runners import ThreadPoolTaskRunner

from podgate import codes
from podgate.agent.findings import Finding
from podgate.blocks.fleet import SAVE, FleetBlock
from podgate.blocks.server_setup import SCHEDULED
from podgate.errors import Ended, PodgateError, file_error, log, tolerated
from podgate.fleet.context import RunContext
from podgate.fleet.lab import AT_ONCE, Lab
from podgate.fleet.pods import config_digest
from podgate.ledger.runs import CLOSED, Status
from podgate.rentals import job
from podgate.report.outcome import Outcome
from podgate.runtime import artifacts, events, links, logs, naming, notices, story
from podgate.runtime.outages import is_outage
from podgate.runtime.routing import FORWARDED, forward_if_elsewhere
from podgate.runtime.supervisor import Supervisor, is_watched, repeating, state_of

P = ParamSpec("P")

BOARD_SECONDS = 10
DRY_RUN = "Check data and pods, and make the plan. Nothing is trained."
_run: ContextVar[RunContext] = ContextVar("run")


class Call(NamedTuple):
    kind: str
    subject: str
    purpose: str
    is_dry: bool


def this_run() -> RunContext:
    """In the body of a flow."""
    return _run.get()


def podgate_flow(
    subject: str | Callable[[Mapping[str, Any]], str], at_once: int = AT_ONCE
) -> Callable[[Callable[P, Outcome]], Flow[P, State[Any]]]:
    """`subject` is the parameter that says what a run is of, or makes that from all of them.

    The parameters `fleet` and `allow` are read here. At most `at_once` of the flow's tasks run side by side.
    """

    def decorate(body: Callable[P, Outcome]) -> Flow[P, State[Any]]:
        logs.quieten_prefect()

        @functools.wraps(body)
        def supervised(*args: P.args, **kwargs: P.kwargs) -> State[Any]:
            logs.send_to_prefect()
            given = inspect.signature(body).bind(*args, **kwargs)
            given.apply_defaults()
            try:
                lab = FleetBlock.named(given.arguments["fleet"]).open(
                    codes.checked(given.arguments.get("allow", ()))
                )
            except PodgateError as error:
                log.warning("Blocked. %s", error)
                return Failed(name="Blocked", message=str(error))
            of = given.arguments[subject] if isinstance(subject, str) else subject(given.arguments)
            is_dry = given.arguments.get("dry_run", False)
            call = Call(body.__name__, of, DRY_RUN if is_dry else inspect.getdoc(body) or "", is_dry)
            with lab:
                return _supervise(lab, call, functools.partial(body, *args, **kwargs))

        runner: Any = ThreadPoolTaskRunner(max_workers=at_once)
        return flow(
            name=body.__name__, persist_result=False, task_runner=runner, on_cancellation=[_on_cancellation]
        )(supervised)

    return decorate


def _on_cancellation(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Cancel in the UI ends the flow's process. This ends the work on the pods, and gives rented ones back."""
    with (
        FleetBlock.named(flow_run.parameters.get("fleet", "")).open() as lab,
        get_client(sync_client=True) as client,
    ):
        (supervisor := Supervisor(client, lab, flow.name, flow_run.id)).cancel()
        for rental in job.due_back(lab, supervisor.id):
            job.give_back(lab, rental, "its run was cancelled")


def _supervise(lab: Lab, call: Call, body: Callable[[], Outcome]) -> State[Any]:
    """Run the body, unless its run has ended for good, and give Prefect the ledger's verdict."""
    runs, kind, report = lab.ledger.runs, call.kind, None
    with get_client(sync_client=True) as client:
        supervisor = Supervisor(client, lab, kind, runtime.flow_run.id)
        if is_first_pass := not runs.find(supervisor.id):
            if SCHEDULED in runtime.flow_run.tags and any(
                run.kind == kind and is_watched(run) for run in runs.open()
            ):
                log.info("Skipped, since another %s is still running.", kind)
                return Cancelled(name="Skipped", message=f"Another {kind} is still running.")
            if other := forward_if_elsewhere(lab, kind):
                log.info("Forwarded to the machine that has its pod: %s", links.link_to(other))
                return Completed(name=FORWARDED, message=str(other))
        record, gate = (
            runs.begin(kind, call.subject, str(supervisor.flow_run_id)),
            lab.ledger.gates.of_run(supervisor.id),
        )
        if record.status not in CLOSED and not (gate and gate.status == "void"):
            story.opening(record, call.purpose, is_first_pass)
            if is_first_pass:
                naming.name_run(client, supervisor.flow_run_id, record.id, call.is_dry)
            board = functools.partial(artifacts.refresh_board, lab)
            try:
                with (
                    RunContext(lab, record) as run,
                    supervisor.watching(),
                    repeating("draw the board", BOARD_SECONDS, board),
                    artifacts.transfers(run),
                ):
                    _run.set(run)
                    report = _work(run, body)
            finally:  # Also when the flow suspends.
                with tolerated("tell of the run's end"):
                    events.run_ended(lab, runs.get(record.id))
                    notices.send_due(lab)
                with tolerated("draw the board", Exception):
                    board()
        story.ending(lab.ledger, record := runs.get(record.id), report)
        return state_of(lab.ledger, record)


def _work(run: RunContext, body: Callable[[], Outcome]) -> str | None:
    """Returns the address of the report, if there is one."""
    runs, gates, outdated = run.ledger.runs, run.ledger.gates, _outdated_block(run)
    result = {
        **runs.get(run.id).result,
        "allowed": run.fleet.policy.allow,
        "url": links.link_to(runtime.flow_run.id),
    }
    runs.update(run.id, "running", outdated, {**result, "report": []})
    try:
        outcome = _outcome_of(body)
        status = _status_of(run, outcome)
    except Ended as ended:
        outcome, status = Outcome(), ended.status
    planned = [finding for operation in gates.operations(run.id) for finding in operation.findings]
    findings = list(dict.fromkeys([*outdated, *planned, *outcome.findings]))
    result = {
        **runs.get(run.id).result,
        **outcome.data,
        "report": list(map(dataclasses.asdict, outcome.sections)),
    }
    if outcome.verdict != "done":
        result["bad_call"] = outcome.verdict == "invalid"
    runs.update(
        run.id, status, findings, result, keep_approval=any(f.code == "gate.unspent" for f in findings)
    )
    if outcome.sections or findings:
        with tolerated("show the report", Exception):  # The ledger has it, also if the server is down.
            verdict = story.verdict(run.ledger, runs.get(run.id))
            return artifacts.publish_report(f"{run.kind}-report", verdict, outcome.sections, findings)
    return None


def _outcome_of(body: Callable[[], Outcome]) -> Outcome:
    try:
        return body()
    except Ended:
        raise
    except PodgateError as error:
        return Outcome.of(error)
    except Exception as error:
        if is_outage(error):  # The run stays open, as if its flow had died.
            raise
        if (
            isinstance(error, OSError) and error.strerror
        ):  # A full or failing disk here is no fault of podgate's.
            return Outcome.of(file_error(error))
        log.exception("Unexpected failure")
        fix = "The flow run's log in the Prefect UI has the details."
        return Outcome.of(PodgateError("internal", f"{type(error).__name__}: {error}", fix))


def _status_of(run: RunContext, outcome: Outcome) -> Status:
    """Adds a finding that says what a failure means for the run's approval, or for its work on the pods."""
    if outcome.verdict == "done":
        return "done"
    attach, no_ledger = (
        f"`podgate attach {run.id}`",
        any(f.code == "ledger.unavailable" for f in outcome.findings),
    )
    if run.ledger.gates.has_approval(run.id):
        if codes.may_pass(outcome.findings):
            message = "The plan could not be checked again, so the approval is not spent. It stands"
            outcome.findings.append(
                Finding("gate.unspent", "unknown", message, f"Mend that, then run {attach}.")
            )
            outcome.verdict = "failed"
        else:
            message = "The approval is void, since the plan no longer passes its checks"
            outcome.findings.append(Finding("gate.void", "error", message, "Start the run again."))
            outcome.verdict = "blocked" if outcome.verdict == "invalid" else outcome.verdict
    elif (no_ledger or outcome.is_unwatched) and run.ledger.gates.operations(run.id):
        fix = f"When the {'ledger' if no_ledger else 'pod'} is back, run {attach}."
        outcome.findings.append(Finding("run.unwatched", "unknown", "The work may still be going on", fix))
        return "running"
    return "blocked" if outcome.verdict in ("blocked", "invalid") else "failed"


def _outdated_block(lab: Lab) -> list[Finding]:
    with tolerated("compare podgate.yaml with the fleet block", OSError):
        if lab.fleet.config.exists() and config_digest(lab.fleet.config) != lab.fleet.config_sha256:
            message = f"{lab.fleet.config} has changed, and this run uses the fleet as it was saved before"
            return [Finding("config.changed", "warning", message, SAVE)]
    return []
