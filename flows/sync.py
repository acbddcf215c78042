"""The sync flow."""

from typing import Annotated

from pydantic import Field

from podgate.fleet.sync import by_volume, closing_audit, fleet_plan, still_planned, turns
from podgate.fleet.volumes import Volumes
from podgate.flows.parameters import AllowedCodes, FleetName, PodNames, pods_named
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.gates import Gate
from podgate.tasks.pods import examine, plan_sync, sync_pod


@podgate_flow(subject=pods_named)
def sync(
    pods: PodNames = (),
    ref: Annotated[str, Field(description="A branch, tag or commit. If empty, fast-forward.")] = "",
    exact: Annotated[bool, Field(description="Also remove what the lock does not ask for.")] = False,
    allow: AllowedCodes = (),
    fleet: FleetName = "",
) -> Outcome:
    """Bring code, venv and secrets to the pods. A plan that removes or replaces anything waits for approval."""
    run = this_run()
    gate, selected = Gate(run), run.fleet.select(pods)
    if not (operation := gate.operation):
        volumes = Volumes(run)
        groups = plan_sync.map(
            run, by_volume(volumes, still_planned(selected, gate.shown)), volumes, ref or None, exact
        )
        operation = gate.ask(
            fleet_plan(run, [part for group in groups for part in group], exact, run.id, gate.shown)
        )
    locks = turns(run, operation.plan)
    synced = Outcome.total([operation.outcome, *sync_pod.map(run, locks, operation.plan, locks)]).judged()
    run.report("examining the pods")
    return synced + closing_audit(run, examine.map(run, selected))
