"""The rent flow."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from podgate.fleet.tables import health_report
from podgate.flows.parameters import AllowedCodes, FleetName
from podgate.rentals import job, renting
from podgate.report.outcome import Outcome, contained
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.forms import one_of
from podgate.runtime.gates import Gate
from podgate.tasks.rentals import acquire, give_back
from podgate.workspace.config import Name, Wish
from podgate.workspace.documents import validate


@podgate_flow(subject="name")
def rent(
    name: Annotated[Name, Field(description="What the pod will be called.")],
    gpu: Annotated[list[str], Field(description="Any of these will do, such as H100.")],
    gpus: Annotated[int, Field(description="How many, in the one pod.", ge=1)] = 1,
    max_price: Annotated[
        float, Field(description="USD an hour. If 0, a little over the cheapest offer.", ge=0)
    ] = 0,
    providers: Annotated[Sequence[str], Field(description="If empty, all in podgate.yaml.")] = (),
    idle: Annotated[str, Field(description="How long it may sit idle, such as 30m, or never.")] = "30m",
    archive: Annotated[str, one_of("archives", "For its files, where an idle pod cannot be stopped.")] = "",
    spot: Annotated[bool, Field(description="Bid for a pod that can be taken away.")] = False,
    disk_gb: Annotated[int, Field(description="Its disk.", ge=10)] = 100,
    allow: AllowedCodes = (),
    fleet: FleetName = "",
) -> Outcome:
    """Show offers and their cap, wait for approval, and rent a pod that is healthy and stops when it is idle."""
    run = this_run()
    gate = Gate(run)
    asked = {
        "gpu": gpu,
        "max_price": max_price or None,
        "providers": list(providers),
        "idle": idle,
        "spot": spot,
    }
    wish = validate(Wish, {**asked, "disk_gb": disk_gb}, "the parameters")
    operation = gate.operation or gate.ask(
        renting.plan_rent(run, name, wish, gpus, archive or None, gate.shown)
    )
    try:
        found = contained(acquire)(run, name, operation)
    except Exception:
        give_back.map(run, job.due_back(run, run.id))
        raise
    outcome = found if isinstance(found, Outcome) else health_report([found])
    return Outcome.total(
        [outcome, *give_back.map(run, job.due_back(run, run.id)), renting.report(run, run.id)]
    )
