"""The gate: no plan becomes an operation but through here."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, Literal

from prefect.flow_runs import suspend_flow_run
from prefect.input import RunInput
from pydantic import Field, ValidationError, create_model

from podgate.agent.findings import Finding
from podgate.errors import Blocked, PodgateError
from podgate.ledger.gates import Gate, Operation
from podgate.ledger.plan import Plan
from podgate.report import markdown
from podgate.report.document import Section
from podgate.tasks.active import ActiveRun, Ended
from podgate.tasks.notices import lines_of, tell
from podgate.tasks.recording import publish_report


def gate(run: ActiveRun, make_plan: Callable[[Plan | None], Plan]) -> Operation:
    """Suspend the flow until its plan is approved, and return the operation that the approval buys.

    A suspended flow starts again from the top, so this is called on every pass, and the ledger says
    how far the run has come. `make_plan` is called to open the gate, and once more after the
    approval, with the plan that was shown, to see that nothing has changed.
    """
    gates = run.lab.ledger.gates
    operation = gates.operation(run.id)
    if operation is None:
        just_made = gates.of_run(run.id) is None
        current = _open(run, make_plan(None)) if just_made else gates.get(run.id)
        if current.status == "waiting" and current.plan.only_adds:
            current = gates.decide(
                current, current.label(current.choices[0]), "podgate", "the plan only adds"
            )
        if current.status == "waiting":
            current = _ask(run, current)
        if current.status == "rejected":
            raise Ended("rejected")
        operation = gates.spend(
            current, current.plan if just_made and current.plan.only_adds else _afresh(current, make_plan)
        )
    run.findings += [*gates.get(run.id).plan.findings, *operation.plan.findings]
    return operation


def _open(run: ActiveRun, plan: Plan) -> Gate:
    opened = run.lab.ledger.gates.open(run.id, plan)
    publish_report(f"{run.kind}-plan", [Section(heading=plan.title), *plan.sections], plan.findings)
    return opened


def _ask(run: ActiveRun, waiting: Gate) -> Gate:
    run.lab.ledger.runs.update(run.id, "waiting", [*run.findings, *waiting.plan.findings])
    details = [f"{waiting.plan.title}: {waiting.id} of {run.id}", *lines_of(waiting.plan.findings)]
    tell(run.lab, waiting.id, f"{run.id} is waiting for approval", details)
    answer: Any = None
    for attempt in itertools.count():
        # A run that was forced past its form comes back with no answer, and is asked again under a new key.
        with contextlib.suppress(ValidationError):
            answer = suspend_flow_run(_form(waiting), key=f"{waiting.id}-{waiting.digest[:12]}-{attempt}")
            break
    decided = run.lab.ledger.gates.decide(waiting, answer.decision, answer.approver, answer.note)
    run.save("running")
    return decided


def _form(waiting: Gate) -> type[RunInput]:
    """Decision and approver have no default, or an empty Resume would pass."""
    labels: Any = Literal[tuple(map(waiting.label, waiting.choices))]
    form = create_model(
        "Gate",
        __base__=RunInput,
        decision=(labels, Field(title="Decision")),
        approver=(str, Field(title="Your name", pattern=r"\S")),
        note=(str, Field("", title="Note")),
    )
    plan = waiting.plan
    # Findings come first: the dialog is small, and nobody should have to scroll to a warning.
    rest = [Section(heading="Plan" if plan.findings else ""), *plan.sections]
    text = f"{markdown.render([Section(heading=plan.title)], plan.findings)}\n\n{markdown.render(rest)}"
    return form.with_initial_data(description=text)


def _afresh(approved: Gate, make_plan: Callable[[Plan | None], Plan]) -> Plan:
    try:
        return make_plan(approved.plan)
    except PodgateError as error:
        message = "The approval is void, since the plan no longer passes its checks"
        raise Blocked.by(
            [*error.findings, Finding("gate.void", "error", message, "Start the run again.")]
        ) from None
