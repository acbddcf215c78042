"""The reconcile flow."""

import time
from collections.abc import Iterator

from prefect import flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter

from podgate.blocks.fleet import FleetBlock
from podgate.errors import log, tolerated
from podgate.fleet.lab import Lab
from podgate.flows.parameters import FleetName
from podgate.ledger.runs import OPEN
from podgate.rentals import reconciling
from podgate.runtime import artifacts, events, logs, notices
from podgate.runtime.supervisor import ABANDONED_SECONDS, SLOW_SECONDS, Supervisor
from podgate.shipping import holding


@flow(name="reconcile", persist_result=False)
def reconcile(fleet: FleetName = "") -> None:
    """Pick up the runs that no process is watching, and make Prefect, the providers and the ledger agree."""
    logs.send_to_prefect()
    with FleetBlock.named(fleet).open() as lab, get_client(sync_client=True) as client:
        for run in holding.end_abandoned(lab.ledger):
            log.info("%s has lost its command, and is ended.", run)
        for line in [*pick_up_open_runs(client, lab), *settle_ended_runs(client, lab)] or [
            "Every run is watched."
        ]:
            log.info(line)
        for news in reconciling.reconcile(lab):
            events.rental_news(lab, *news)
        notices.send_due(lab)
        artifacts.refresh_board(lab)


def pick_up_open_runs(client: SyncPrefectClient, lab: Lab) -> Iterator[str]:
    supervisors = [Supervisor.of(client, lab, run) for run in lab.ledger.runs.open()]
    if any(supervisor.needs_a_process() for supervisor in supervisors):
        time.sleep(ABANDONED_SECONDS)
    for supervisor in (one for one in supervisors if not one.has_ended()):
        with tolerated(f"see to {supervisor.id}"):
            if supervisor.obey_cancel():
                yield f"{supervisor.id} was cancelled in Prefect, and its work is stopped."
            elif supervisor.needs_a_process() and supervisor.is_silent():
                supervisor.hand_to_worker()
                yield f"{supervisor.id} had no process watching it, and goes to a worker."


def settle_ended_runs(client: SyncPrefectClient, lab: Lab) -> Iterator[str]:
    """A run that ended while the server was down is still Running there."""
    running = FlowRunFilter.model_validate({"state": {"type": {"any_": ["RUNNING"]}}})
    for flow_run in client.read_flow_runs(flow_run_filter=running):
        run = lab.ledger.runs.find(flow_run.name)
        if run and run.status not in OPEN and run.silent_seconds > SLOW_SECONDS:
            Supervisor.of(client, lab, run).settle()
            yield f"{run.id} is {run.status}, and Prefect now says so."
