"""What podgate needs on a Prefect server beside blocks and deployments: pools, queues, and no backlog of schedules."""

import contextlib
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Final

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.events.schemas.automations import AutomationCore
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound, ObjectUnsupported

from podgate.errors import PodgateError

POOL, CUDA_POOL = "control", "cuda"
SCHEDULED = "auto-scheduled"  # Prefect's tag.
# The next of these is never far off. A late recheck or backup still runs.
FREQUENT = ("audit", "reconcile")
AUTOMATION = "podgate: skip late scheduled runs"
QUEUES: Final = "/work_pools/{work_pool_name}/queues"
QUEUE: Final = "/work_pools/{work_pool_name}/queues/{name}"


def set_up_server(machines: Collection[str] = ()) -> None:
    """Not by concurrency limits: a restart of the server can leak their slots, and end a schedule for good."""
    with get_client(sync_client=True) as client:
        for pool in (POOL, CUDA_POOL) if machines else (POOL,):
            _provide_pool(client, pool)
        for machine in machines:
            if queue_status(client, machine) is None:
                client.request(
                    "POST", QUEUES, path_params={"work_pool_name": CUDA_POOL}, json={"name": machine}
                )
        if not client.read_automations_by_name(AUTOMATION):
            client.create_automation(_skip_late_runs())
        _drop_backlog(client)


def queue_status(client: SyncPrefectClient, machine: str) -> str | None:
    """READY while a worker asks it for runs."""
    try:
        queue = client.request("GET", QUEUE, path_params={"work_pool_name": CUDA_POOL, "name": machine})
    except httpx.HTTPStatusError as error:
        if error.response.status_code != 404:
            raise
        return None
    return str(queue.json()["status"])


def _provide_pool(client: SyncPrefectClient, name: str) -> None:
    try:
        with contextlib.suppress(ObjectAlreadyExists):
            client.create_work_pool(WorkPoolCreate(name=name, type="process"))
    except ObjectUnsupported:
        message = "This Prefect account's plan has no process work pools, and podgate's workers need them"
        fix = "Change the plan, or use a server of your own: with no PREFECT_API_URL, podgate starts one."
        raise PodgateError("server.refused", message, fix) from None


def _skip_late_runs() -> AutomationCore:
    related = [
        {"prefect.resource.role": "tag", "prefect.resource.id": f"prefect.tag.{SCHEDULED}"},
        {"prefect.resource.role": "work-pool", "prefect.resource.name": POOL},
        {"prefect.resource.role": "deployment", "prefect.resource.name": list(FREQUENT)},
    ]
    trigger = {"type": "event", "expect": ["prefect.flow-run.Late"], "match_related": related}
    trigger["for_each"] = ["prefect.resource.id"]
    actions = [{"type": "change-flow-run-state", "state": "CANCELLED", "name": "Skipped"}]
    return AutomationCore.model_validate({"name": AUTOMATION, "trigger": trigger, "actions": actions})


def _drop_backlog(client: SyncPrefectClient) -> None:
    """After the server itself was down. Of each deployment's overdue runs, the newest stays."""
    overdue = {
        "state": {"type": {"any_": ["SCHEDULED"]}},
        "tags": {"all_": [SCHEDULED]},
        "expected_start_time": {"before_": datetime.now(UTC)},
    }
    for name in (*FREQUENT, "recheck", "backup"):
        with contextlib.suppress(ObjectNotFound):
            own = {"deployment_id": {"any_": [client.read_deployment_by_name(f"{name}/{name}").id]}}
            wanted = FlowRunFilter.model_validate({**overdue, **own})
            for run in client.read_flow_runs(
                flow_run_filter=wanted, sort=FlowRunSort.EXPECTED_START_TIME_DESC
            )[1:]:
                client.delete_flow_run(run.id)
