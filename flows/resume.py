"""The resume flow."""

from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.flows.parameters import AllowedCodes, FleetName
from podgate.report.document import Section
from podgate.tasks.active import ActiveRun
from podgate.tasks.reconciling import hand_to_worker
from podgate.tasks.recording import recorded
from podgate.training import resuming


@flow(name="resume", persist_result=False)
def resume(
    training: Annotated[str, Field(description="The interrupted run, such as train-3f9a2c1b07.")],
    pod: Annotated[str, Field(description="Another pod to go on with. It needs an archive.")] = "",
    allow: AllowedCodes = (),
    fleet: FleetName = "",
) -> State[Any]:
    """Have an interrupted training go on from its newest whole checkpoint, under the approval that it has."""

    def steps(run: ActiveRun) -> None:
        interrupted = run.lab.ledger.runs.get(training)
        run.findings += resuming.resume(run.lab, resuming.training_of(run.lab, interrupted), pod or None)
        hand_to_worker(interrupted)
        run.sections.append(Section(lines=[f"{training} goes on in its own flow run."]))

    return recorded(training, fleet, steps, allow)
