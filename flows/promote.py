"""The promote flow."""

from typing import Annotated

from pydantic import Field

from podgate.evaluation import promotion
from podgate.flows.eval import choose_pod
from podgate.flows.parameters import FleetName
from podgate.report.outcome import Outcome
from podgate.runtime import events
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.gates import Gate
from podgate.tasks.evaluation import check_evidence, crown, find_sitting, measure, publish_model


@podgate_flow(subject="model")
def promote(
    model: Annotated[
        str, Field(description="A training run or a model. It is measured first, unless it has been.")
    ],
    fleet: FleetName = "",
) -> Outcome:
    """Check that a model has won by its frozen rules, wait for approval, publish it, and make it champion."""
    run = this_run()
    gate = Gate(run)
    if not gate.shown and not gate.operation and (unmeasured := promotion.unmeasured(run.ledger, model)):
        sitting = find_sitting(run, unmeasured, [])
        run.ledger.evaluations.add(measure(run, choose_pod(run, sitting, ""), sitting))
    operation = gate.operation or gate.ask(check_evidence(run, model, gate.shown))
    outcome = crown(run, operation, publish_model(run, operation))
    events.champion_moved(run)
    return outcome
