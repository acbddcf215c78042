"""The backup flow."""

from typing import Annotated

from podgate.agent.findings import Finding
from podgate.flows.parameters import FleetName
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.forms import one_of
from podgate.tasks.archive import back_up


@podgate_flow(subject=lambda given: given["to"] or "the ledger")
def backup(
    to: Annotated[
        str, one_of("archives", "An archive. If empty, the one that `backup:` names in podgate.yaml.")
    ] = "",
    fleet: FleetName = "",
) -> Outcome:
    """Copy the ledger, the configuration and the datasets to an archive, without secrets."""
    run = this_run()
    if not (to := to or run.fleet.backup or ""):
        fix = "Name an archive in podgate.yaml, as in `backup: bucket`."
        return Outcome(findings=[Finding("backup.none", "warning", "The ledger is not backed up", fix)])
    return back_up(run, to)
