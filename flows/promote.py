"""The promote flow."""

from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.flows.parameters import FleetName
from podgate.tasks.active import ActiveRun
from podgate.tasks.gate import gate
from podgate.tasks.promoting import check_evidence, crown, publish_model
from podgate.tasks.recording import on_cancellation, recorded


@flow(name="promote", persist_result=False, on_cancellation=[on_cancellation])
def promote(
    model: Annotated[str, Field(description="A training run or a model that `eval` has measured.")],
    fleet: FleetName = "",
) -> State[Any]:
    """Check that a model has won by its frozen rules, wait for approval, publish it, and make it champion."""

    def steps(run: ActiveRun) -> None:
        operation = gate(run, lambda shown: check_evidence(run, model, shown))
        crown(run, operation, publish_model(run, operation))

    return recorded(model, fleet, steps)
