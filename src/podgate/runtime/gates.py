"""The gate: no plan becomes an operation but through here.

A suspended flow starts again from the top, so it comes to each of its gates on every pass, and the ledger says how far
the run has come. A plan is made once to be shown, and once more after its approval, to see that nothing has changed:

    gate = Gate(run)
    operation = gate.operation or gate.ask(make_plan(gate.shown))
"""

import itertools
from typing import Any, Literal

from prefect.exceptions import Pause
from prefect.flow_runs import suspend_flow_run
from prefect.input import RunInput
from pydantic import Field, ValidationError, create_model

from podgate.errors import Ended, log, tolerated
from podgate.fleet.context import RunContext
from podgate.ledger import gates
from podgate.ledger.plan import Plan
from podgate.report import markdown
from podgate.report.document import Section
from podgate.runtime import events, links, story
from podgate.runtime.artifacts import publish_report


class Gate:
    """A run's gates are numbered in the order in which its flow comes to them."""

    def __init__(self, run: RunContext, number: int = 1, within: gates.Operation | None = None) -> None:
        """Nobody is asked about a plan that is `within` an earlier approval. The flow must have checked that it is."""
        self._run, self._gates, self._number, self._within = run, run.ledger.gates, number, within
        self._plan_link = ""
        opened = self._gates.all_of(run.id)[number - 1 :]
        self._approved = self._decided(opened[0]) if opened else None
        self.shown = self._approved.plan if self._approved else None
        self.operation = self._gates.operation(run.id, number)

    def ask(self, plan: Plan) -> gates.Operation:
        """Suspend the flow until the plan is approved. After that, spend the approval if this is still that plan."""
        if not self._approved:
            opened = self._gates.open(self._run.id, plan, self._number)
            with tolerated("show the plan", Exception):  # The ledger and the form have it too.
                key = f"{self._run.kind}-plan"
                self._plan_link = publish_report(key, plan.title, plan.sections, plan.findings)
            self._approved = self._decided(opened)
        return self._gates.spend(self._approved, plan)

    def _decided(self, gate: gates.Gate) -> gates.Gate:
        if gate.status == "waiting":
            if self._within:
                note = f"within {self._within.gate_id}"
                gate = self._gates.decide(gate, gate.label(gate.choices[0]), self._within.decision.by, note)
            elif gate.plan.only_adds:
                gate = self._gates.decide(gate, gate.label(gate.choices[0]), "podgate", "the plan only adds")
            else:
                answer = self._answer(gate)
                gate = self._gates.decide(gate, answer.decision, answer.approver, answer.note)
            events.gate_decided(self._run, gate)
            story.decided(gate)
        if gate.status == "rejected":
            raise Ended("rejected")
        return gate

    def _answer(self, gate: gates.Gate) -> Any:
        runs, run_id = self._run.ledger.runs, self._run.id
        before = runs.get(run_id).findings
        runs.update(run_id, "waiting", [*before, *gate.plan.findings])
        events.gate_waiting(self._run, gate)
        attempts = itertools.count()
        while True:
            try:
                answer = suspend_flow_run(_form(gate), key=f"{gate.id}-{gate.digest[:12]}-{next(attempts)}")
            except Pause:
                story.waiting(gate, self._plan_link or links.artifacts_of(runs.get(run_id).flow_run_id))
                raise
            except ValidationError:
                log.warning("The run was forced past the form of %s, so it is asked again", gate.id)
            else:
                runs.update(run_id, "running", before)
                return answer


def _form(waiting: gates.Gate) -> type[RunInput]:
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
