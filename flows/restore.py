"""The restore flow."""

from collections.abc import Sequence
from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.flows.parameters import FleetName
from podgate.tasks.active import ActiveRun
from podgate.tasks.recording import on_cancellation, recorded
from podgate.tasks.restoring import find_receipts, restore_all


@flow(name="restore", persist_result=False, on_cancellation=[on_cancellation])
def restore(
    retired: Annotated[str, Field(description="The run to bring back, such as retire-3f9a2c1b07.")],
    source: Annotated[
        str, Field(description="An archive to take the receipt from, and not the ledger.")
    ] = "",
    pods: Annotated[Sequence[str], Field(description="Whose files. If empty, those of all its pods.")] = (),
    onto: Annotated[str, Field(description="Another pod to put them on.")] = "",
    into: Annotated[str, Field(description="A folder to put them below, in place of the workspace.")] = "",
    fleet: FleetName = "",
) -> State[Any]:
    """Bring back what a retirement or an upload archived. Nothing is overwritten."""

    def steps(run: ActiveRun) -> None:
        restore_all(run, find_receipts(run, retired, source or None, pods, onto), onto, into or None)
        run.fail_on_findings()

    return recorded(retired, fleet, steps)
