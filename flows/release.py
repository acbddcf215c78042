"""The release flow."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from podgate.flows.parameters import FleetName, SecretsArchive
from podgate.rentals.releasing import Wish
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.forms import one_of
from podgate.runtime.gates import Gate
from podgate.tasks.rentals import plan_release, release_pod


@podgate_flow(subject="name")
def release(
    name: Annotated[str, Field(description="A pod that podgate has rented.")],
    to: Annotated[str, one_of("archives", "The archive. If empty, the only one that there is.")] = "",
    discard: Annotated[Sequence[str], Field(description="Names or globs to give up with no copy.")] = (),
    secrets_to: SecretsArchive = "",
    fleet: FleetName = "",
) -> Outcome:
    """Find what is only on a rented pod, wait for approval, archive and prove it, and only then terminate the pod."""
    run = this_run()
    gate, wish = Gate(run), Wish(to or None, secrets_to or None, discard)
    operation = gate.operation or gate.ask(plan_release(run, name, wish))
    return operation.outcome + release_pod(
        run, operation.plan, operation.decision.by, run.id, f"released by {run.id}"
    )
