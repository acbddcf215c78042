"""The recheck flow."""

from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.flows.parameters import FleetName, ProofKind
from podgate.tasks.active import ActiveRun
from podgate.tasks.rechecking import recheck_all
from podgate.tasks.recording import on_cancellation, recorded


@flow(name="recheck", persist_result=False, on_cancellation=[on_cancellation])
def recheck(
    archive: Annotated[str, Field(description="One of the archives. If empty, all of them.")] = "",
    proof: ProofKind = "listing",
    fleet: FleetName = "",
) -> State[Any]:
    """Check that the archives still hold every file that the receipts list. Changes nothing."""

    def steps(run: ActiveRun) -> None:
        recheck_all(run, archive or None, proof)
        run.fail_on_findings()

    return recorded(archive or "all archives", fleet, steps)
