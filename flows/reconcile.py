"""The reconcile flow."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from prefect import flow, get_client, runtime
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import State
from prefect.exceptions import ObjectNotFound
from prefect.states import Completed

from podgate.blocks.fleet import FleetBlock
from podgate.blocks.server_setup import SCHEDULED
from podgate.errors import log, tolerated
from podgate.fleet.lab import Lab
from podgate.flows.parameters import FleetName
from podgate.ledger.runs import OPEN, run_id
from podgate.rentals import reconciling
from podgate.report.document import count
from podgate.runtime import artifacts, events, forms, logs, notices
from podgate.runtime.supervisor import ABANDONED_SECONDS, SLOW_SECONDS, Supervisor
from podgate.shipping import holding

QUIET = "Quiet"

logs.quieten_prefect()


@flow(name="reconcile", persist_result=False)
def reconcile(fleet: FleetName = "") -> State[Any]:
    """Pick up the runs that no process is watching, and make Prefect, the providers and the ledger agree."""
    logs.send_to_prefect()
    log.info("Looking for runs that no process is watching, and at the rented pods.")
    with FleetBlock.named(fleet).open() as lab, get_client(sync_client=True) as client:
        mended = 0
        for line in see_to_all(client, lab):
            log.info("%s", line)
            mended += 1
        notices.send_due(lab)
        artifacts.refresh_board(lab)
        if lab.fleet.config.exists():  # Or this worker cannot see the recipes.
            with contextlib.suppress(ObjectNotFound):
                forms.refresh(client, lab.fleet, fleet, client.read_deployment_by_name("audit/audit"))
        verdict = f"Done: saw to {count(mended, 'thing')}." if mended else "Done. Every run is watched."
        log.info(verdict)
        if mended or SCHEDULED not in runtime.flow_run.tags:
            return Completed(message=verdict)
        drop_quiet_runs(client)
        return Completed(name=QUIET, message=verdict)


def see_to_all(client: SyncPrefectClient, lab: Lab) -> Iterator[str]:
    for run in holding.end_abandoned(lab.ledger):
        yield f"{run} has lost its command, and is ended."
    yield from pick_up_open_runs(client, lab)
    yield from settle_ended_runs(client, lab)
    for occasion, finding in reconciling.reconcile(lab):
        events.rental_news(lab, occasion, finding)
        yield f"{finding.code}: {finding.message}"


def drop_quiet_runs(client: SyncPrefectClient) -> None:
    """Of those that found nothing to do, only the newest stays. There are 480 a day, and they would bury the rest."""
    quiet = {"state": {"name": {"any_": [QUIET]}}, "deployment_id": {"any_": [runtime.deployment.id]}}
    for flow_run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(quiet)):
        with contextlib.suppress(ObjectNotFound):
            client.delete_flow_run(flow_run.id)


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
        run = lab.ledger.runs.find(run_id(client.read_flow(flow_run.flow_id).name, str(flow_run.id)))
        if run and run.status not in OPEN and run.silent_seconds > SLOW_SECONDS:
            Supervisor.of(client, lab, run).settle()
            yield f"{run.id} is {run.status}, and Prefect now says so."
