"""Make Prefect, the ledger and the pods agree, after a process or a server has died."""

import time
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import State
from prefect.exceptions import ObjectNotFound
from prefect.states import Scheduled

from podgate.errors import PodgateError
from podgate.fleet.lab import Lab
from podgate.ledger.runs import OPEN, Run
from podgate.tasks.recording import ABANDONED_SECONDS, state_of
from podgate.tasks.step import step
from podgate.training.cancelling import cancel_run

# How long a worker may take to start a flow's process, and a flow to hand in its last state.
SLOW_SECONDS = 60


@step("pick up abandoned runs")
def reconcile_open_runs(lab: Lab) -> list[str]:
    """A heartbeat is compared with itself, a while later, since machines' clocks differ."""
    before = {run.id: run for run in lab.ledger.runs.open()}
    if any(_needs_a_process(_flow_state(run)) for run in before.values()):
        time.sleep(ABANDONED_SECONDS)
    done = []
    for run in lab.ledger.runs.open():
        state, silent = _flow_state(run), run.id in before and run.seen_at == before[run.id].seen_at
        if state and (state.is_cancelled() or state.is_cancelling()):
            try:
                cancel_run(lab, run.id)
                done.append(f"{run.id} was cancelled in Prefect, and its work is stopped.")
            except PodgateError as error:
                done.append(f"{run.id} could not be cancelled: {error}")
        elif silent and _needs_a_process(state):
            hand_to_worker(run)
            done.append(f"{run.id} had no process watching it, and goes to a worker.")
    return done


@step("settle ended runs")
def settle_ended_runs(lab: Lab) -> list[str]:
    """A run that ended while the server was down is still Running there."""
    with get_client(sync_client=True) as client:
        running = FlowRunFilter.model_validate({"state": {"type": {"any_": ["RUNNING"]}}})
        done = []
        for flow_run in client.read_flow_runs(flow_run_filter=running):
            run = lab.ledger.runs.find(flow_run.name)
            if run and run.status not in OPEN and time.time() - run.seen_at > SLOW_SECONDS:
                client.set_flow_run_state(flow_run.id, state_of(run), force=True)
                done.append(f"{run.id} is {run.status}, and Prefect now says so.")
        return done


def hand_to_worker(run: Run) -> None:
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(UUID(run.flow_run_id), Scheduled(), force=True)


def _flow_state(run: Run) -> State[Any] | None:
    with get_client(sync_client=True) as client:
        try:
            return client.read_flow_run(UUID(run.flow_run_id)).state
        except ObjectNotFound:
            return None


def _needs_a_process(state: State[Any] | None) -> bool:
    if state is None or state.is_paused() or state.is_scheduled():
        return False
    return not state.is_pending() or (datetime.now(UTC) - state.timestamp).total_seconds() > SLOW_SECONDS
