"""The train flow."""

from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.flows.parameters import AllowedCodes, FleetName, Overrides
from podgate.tasks.active import ActiveRun
from podgate.tasks.gate import gate
from podgate.tasks.preparing import Request, plan_training, report_dry_run
from podgate.tasks.recording import on_cancellation, recorded
from podgate.tasks.training import train_all


@flow(name="train", persist_result=False, on_cancellation=[on_cancellation])
def train(
    recipe: Annotated[str, Field(description="The recipe's path, from the folder of podgate.yaml.")],
    dry_run: Annotated[bool, Field(description="Stop after the rehearsal. Turn it off to train.")] = True,
    pod: Annotated[str, Field(description="A pod, several, or a tag. If empty, any that fits.")] = "",
    overrides: Overrides = (),
    rehearsal: Annotated[
        bool, Field(description="Take one real step first, to measure memory and time.")
    ] = True,
    fresh: Annotated[bool, Field(description="Also run the stages that an earlier run has sealed.")] = False,
    allow: AllowedCodes = (),
    cwd: Annotated[str, Field(description="Where a job manifest's paths are looked for first.")] = "",
    fleet: FleetName = "",
) -> State[Any]:
    """Check data and pods, rehearse, wait for approval, train, and register the results."""

    def steps(run: ActiveRun) -> None:
        request = Request(recipe, pod, list(overrides), rehearsal, fresh, cwd)
        if dry_run:
            report_dry_run(run, plan_training(run, request, None))
        else:
            train_all(run, gate(run, lambda shown: plan_training(run, request, shown)))

    return recorded(f"{recipe} (dry run)" if dry_run else recipe, fleet, steps, allow)
