"""The recheck flow."""

from typing import Annotated

from pydantic import Field

from podgate.archive import rechecking
from podgate.flows.parameters import FleetName, ProofKind
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.forms import one_of
from podgate.tasks.archive import recheck_batch


@podgate_flow(subject=lambda given: given["archive"] or "all archives")
def recheck(
    archive: Annotated[str, one_of("archives", "One of the archives. If empty, all of them.")] = "",
    proof: ProofKind = "listing",
    fleet: FleetName = "",
    repair: Annotated[
        bool, Field(description="Send a lost file again, from any pod or archive that has it.")
    ] = False,
) -> Outcome:
    """Check that the archives still hold every file that the receipts list. Nothing is replaced or deleted."""
    run = this_run()
    checked = recheck_batch.map(run, rechecking.batches(run, archive), proof, repair)
    return rechecking.report(run, checked, proof).judged()
