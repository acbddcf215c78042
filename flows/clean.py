"""The clean flow."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from podgate.cleaning.archives import shelves
from podgate.cleaning.holds import Holds, require_alone
from podgate.cleaning.items import Request
from podgate.cleaning.planning import has_work, judge_all, nothing_to_do, plan_cleaning
from podgate.cleaning.proofs import Proofs
from podgate.cleaning.removing import removals
from podgate.fleet.volumes import Volumes
from podgate.flows.parameters import AllowedCodes, FleetName
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.forms import one_of
from podgate.runtime.gates import Gate
from podgate.tasks.cleaning import remove, survey_archive, survey_pod


@podgate_flow(subject=lambda given: ", ".join([*given["pods"], *given["archives"]]) or "pods and archives")
def clean(
    pods: Annotated[Sequence[str], one_of("pods", "Names or tags. With no archives either, all.")] = (),
    archives: Annotated[Sequence[str], one_of("archives", "Their names. With no pods either, all.")] = (),
    older_than: Annotated[str, Field(description="Keep what is newer: 12h, 7d, 4w or 0.")] = "7d",
    discard: Annotated[Sequence[str], Field(description="Models or runs whose only copy may go.")] = (),
    allow: AllowedCodes = (),
    fleet: FleetName = "",
) -> Outcome:
    """Remove podgate's own old checkpoints, spare copies, venvs, bundles and caches, from pods and archives."""
    run = this_run()
    gate = Gate(run)
    request = Request(pods=list(pods), archives=list(archives), older_than=older_than, discard=list(discard))
    selected, names = request.selected(run)
    require_alone(run)
    # Also a pass that goes on with an operation looks afresh, since a copy that it counted on may be gone.
    volumes, holds = Volumes(run), Holds(run, discard)
    proofs = Proofs(run, volumes, discard)
    looked = survey_archive.map(run, shelves(run, names, selected, proofs))
    found = judge_all(
        run, request, survey_pod.map(run, selected, selected, holds, volumes), looked, holds, proofs
    )
    if not (gate.shown or has_work(found)):
        return nothing_to_do(found)
    operation = gate.operation or gate.ask(plan_cleaning(run, request, found, gate.shown))
    return Outcome.total(
        [operation.outcome, *remove.map(run, removals(run, operation, found), volumes)]
    ).judged()
