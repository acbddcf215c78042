"""The one place that knows whether a run is watched, cancels it, and sets its state in Prefect.

A flow, `reconcile` and the command line all go through here. Prefect's Pending state is the claim on a run: of a
command and a worker, only one gets it.
"""

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, Self
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Cancelling, Completed, Failed, Pending, Scheduled

from podgate.blocks.server_setup import CUDA_POOL
from podgate.errors import tolerated
from podgate.fleet.lab import Lab
from podgate.fleet.machine import is_here
from podgate.ledger import verdicts
from podgate.ledger.ledger import Ledger
from podgate.ledger.runs import OPEN, Run, run_id
from podgate.runtime import story
from podgate.training.cancelling import cancel_run

HEARTBEAT_SECONDS = 3
# A flow that has not touched its run for this long is taken for dead. Taking over a live one is harmless.
ABANDONED_SECONDS = 15
# How long a worker may take to start a flow's process, and a flow to hand in its last state.
SLOW_SECONDS = 60
LAST_SECONDS = 10


class Supervisor:
    def __init__(
        self, client: SyncPrefectClient, lab: Lab, kind: str, flow_run_id: UUID | str, seen_at: float = 0
    ) -> None:
        self._client, self._lab, self.kind = client, lab, kind
        self.flow_run_id, self.id = UUID(str(flow_run_id)), run_id(kind, str(flow_run_id))
        self._heard = seen_at, time.monotonic()

    @classmethod
    def of(cls, client: SyncPrefectClient, lab: Lab, run: Run) -> Self:
        return cls(client, lab, run.kind, run.flow_run_id, run.seen_at)

    def flow_run(self) -> FlowRun:
        return self._client.read_flow_run(self.flow_run_id)

    def state(self) -> State[Any] | None:
        """None if this server does not know the run."""
        try:
            return self.flow_run().state
        except ObjectNotFound:
            return None

    def has_ended(self) -> bool:
        run = self._lab.ledger.runs.find(self.id)
        return run is not None and run.status not in OPEN

    def belongs_elsewhere(self) -> bool:
        """To the worker of the machine that has its local pod."""
        flow_run = self.flow_run()
        return flow_run.work_pool_name == CUDA_POOL and not is_here(flow_run.work_queue_name)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """For the process that works on the run. Prefect tells only a worker of a cancellation, so this looks."""
        with (
            repeating("show that the run is watched", HEARTBEAT_SECONDS, self._beat),
            repeating("look for a cancellation", 2 * HEARTBEAT_SECONDS, self.obey_cancel),
        ):
            yield

    def is_silent(self) -> bool:
        """A heartbeat is compared with itself, since machines' clocks differ."""
        seen_at, now = self._lab.ledger.runs.get(self.id).seen_at, time.monotonic()
        if self._heard[0] != seen_at:
            self._heard = seen_at, now
        return now - self._heard[1] >= ABANDONED_SECONDS

    def needs_a_process(self) -> bool:
        """Whether Prefect takes it for granted that one is at work."""
        state = self.state()
        if state is None or state.is_paused() or state.is_scheduled():
            return False
        return not state.is_pending() or (datetime.now(UTC) - state.timestamp).total_seconds() > SLOW_SECONDS

    def claim(self, force: bool = False) -> bool:
        return not self.belongs_elsewhere() and self._set(Pending(), force)

    def hand_to_worker(self) -> None:
        self._set(Scheduled())

    def cancel(self) -> None:
        cancel_run(self._lab, self.id)

    def obey_cancel(self) -> bool:
        """Stop the work on the pods if the run was cancelled in Prefect, and say whether it was."""
        state = self.state()
        if is_cancelled := bool(state and (state.is_cancelling() or state.is_cancelled())):
            self.cancel()
        return is_cancelled

    def ask_to_cancel(self) -> None:
        """For a run on another machine's local pod, which only the flow there can stop."""
        self._set(Cancelling())

    def settle(self) -> None:
        """Have Prefect say what the ledger says, of a run that has ended with no flow to tell it."""
        self._set(state_of(self._lab.ledger, self._lab.ledger.runs.get(self.id)))

    def _beat(self) -> None:
        self._lab.ledger.runs.touch(self.id)

    def _set(self, state: State[Any], force: bool = True) -> bool:
        return self._client.set_flow_run_state(self.flow_run_id, state, force).status == SetStateStatus.ACCEPT


def state_of(ledger: Ledger, run: Run) -> State[Any]:
    message, word = story.verdict(ledger, run), verdicts.word(run)
    if run.status == "done":
        return Completed(message=message)
    if run.status in ("rejected", "cancelled"):
        return Cancelled(name=word.title(), message=message)
    return Failed(name=word.title() if word in ("blocked", "unhealthy") else "Failed", message=message)


def is_watched(run: Run) -> bool:
    return run.silent_seconds < ABANDONED_SECONDS


@contextlib.contextmanager
def repeating(
    doing: str, seconds: float, action: Callable[[], object], at_end: bool = False
) -> Iterator[None]:
    """On a thread of its own, since a server that is down must not hold up the watch on the pods."""
    stop = threading.Event()

    def repeat() -> None:
        once = tolerated(doing, Exception)(action)
        while not stop.wait(seconds):
            once()
        if at_end:
            once()

    thread = threading.Thread(target=contextvars.copy_context().run, args=(repeat,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
    if at_end:
        thread.join(LAST_SECONDS)
