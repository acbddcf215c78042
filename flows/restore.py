"""The restore flow."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from podgate.archive import restoring
from podgate.flows.parameters import FleetName
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.forms import one_of
from podgate.tasks.archive import restore_pod


@podgate_flow(subject="retired")
def restore(
    retired: Annotated[str, Field(description="The run to bring back, such as retire-3f9a2c1b07.")],
    source: Annotated[
        str, one_of("archives", "An archive to take the receipt from, and not the ledger.")
    ] = "",
    pods: Annotated[Sequence[str], one_of("pods", "Whose files. If empty, those of all its pods.")] = (),
    onto: Annotated[str, one_of("pods", "Another pod to put them on.")] = "",
    into: Annotated[str, Field(description="A folder to put them below, in place of the workspace.")] = "",
    fleet: FleetName = "",
    paths: Annotated[
        Sequence[str], Field(description="Only these paths or globs, whole or from the workspace.")
    ] = (),
) -> Outcome:
    """Bring back what a retirement or an upload archived. Nothing is overwritten."""
    run = this_run()
    found = restoring.find_receipts(run, retired, source or None, pods, onto)
    found = restoring.only_these(found, paths) if paths else found
    restored = restore_pod.map(run, restoring.restorations(run.fleet, found, onto, into))
    return Outcome.total([Outcome(findings=found.findings), *restored]).judged()
