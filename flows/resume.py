"""The resume flow."""

from typing import Annotated

from prefect import get_client
from pydantic import Field

from podgate.flows.parameters import AllowedCodes, FleetName
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.forms import one_of
from podgate.runtime.supervisor import Supervisor
from podgate.training import resuming


@podgate_flow(subject="training")
def resume(
    training: Annotated[str, Field(description="The interrupted run, such as train-3f9a2c1b07.")],
    pod: Annotated[str, one_of("pods", "Another pod to go on with. It needs an archive.")] = "",
    allow: AllowedCodes = (),
    fleet: FleetName = "",
) -> Outcome:
    """Have an interrupted training go on from its newest whole checkpoint, under the approval that it has."""
    run = this_run()
    interrupted = run.ledger.runs.get(training)
    warnings = resuming.resume(run, resuming.training_of(run, interrupted), pod or None)
    with get_client(sync_client=True) as client:
        Supervisor.of(client, run, interrupted).hand_to_worker()
    return Outcome.saying(f"{training} goes on in its own flow run.") + Outcome(findings=warnings)
