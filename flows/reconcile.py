"""The reconcile flow."""

from prefect import flow, get_run_logger

from podgate.blocks.fleet import FleetBlock
from podgate.flows.parameters import FleetName
from podgate.tasks.board import refresh_board
from podgate.tasks.notices import send_due
from podgate.tasks.reconciling import reconcile_open_runs, settle_ended_runs


@flow(name="reconcile", persist_result=False)
def reconcile(fleet: FleetName = "") -> None:
    """Pick up the runs that no process is watching, and make Prefect and the ledger agree. It starts nothing new."""
    with FleetBlock.named(fleet).open() as lab:
        for line in [*reconcile_open_runs(lab), *settle_ended_runs(lab)] or ["Every run is watched."]:
            get_run_logger().info(line)
        send_due(lab)
        refresh_board(lab)
