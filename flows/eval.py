"""The eval flow."""

from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.flows.parameters import AllowedCodes, FleetName, Overrides
from podgate.tasks.active import ActiveRun
from podgate.tasks.evaluating import evaluate, find_sitting, report_evaluation
from podgate.tasks.recording import on_cancellation, recorded


@flow(name="eval", persist_result=False, on_cancellation=[on_cancellation])
def eval(
    model: Annotated[str, Field(description="A training run or a model. For a baseline, a recipe's path.")],
    pod: Annotated[str, Field(description="A pod or a tag. If empty, where it was trained.")] = "",
    overrides: Overrides = (),
    allow: AllowedCodes = (),
    fleet: FleetName = "",
) -> State[Any]:
    """Measure a model, its base and the track's champion on the sealed rows. Promotes nothing."""

    def steps(run: ActiveRun) -> None:
        sitting = find_sitting(run, model, list(overrides))
        report_evaluation(run, sitting, evaluate(run, sitting, pod))

    return recorded(model, fleet, steps, allow)
