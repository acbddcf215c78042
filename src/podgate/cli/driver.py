"""Start, answer and follow flow runs from the command line.

A flow runs in this process where it can, which saves a worker's start-up and needs no worker at all.
Prefect's Pending state is the claim: of this process and a worker, only one gets it.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Cancelling, Pending, Scheduled

from podgate.blocks.publish import publish
from podgate.blocks.server_setup import set_up_server
from podgate.cli.inline import run_inline
from podgate.cli.output import notice
from podgate.cli.progress import progress_bar
from podgate.errors import PodgateError, UsageError
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Fleet
from podgate.ledger.gates import Gate
from podgate.ledger.ledger import Ledger
from podgate.ledger.runs import OPEN, Run, run_id
from podgate.server.deployments import deploy_all, prefect_file
from podgate.tasks.recording import ABANDONED_SECONDS
from podgate.tasks.routing import FORWARDED, belongs_elsewhere
from podgate.training.cancelling import cancel_run

ELSEWHERE_SECONDS = 90


class Driver:
    def __init__(self, fleet: Fleet, ledger: Ledger) -> None:
        self.fleet, self.ledger = fleet, ledger
        self._claimed: set[str] = set()
        settings = get_current_settings()
        self.api = str(settings.api.url)
        self.ui = str(settings.ui_url).rstrip("/") + "/v2"
        with self._client() as client:
            client.read_work_pools(limit=1)  # Shows a wrong password or address plainly.
            self._block = publish(fleet)

    def link(self, run: Run) -> str:
        return f"{self.ui}/runs/flow-run/{run.flow_run_id}"

    def deploy(self, always: bool) -> None:
        with self._client() as client:
            with contextlib.suppress(ObjectNotFound):
                if not always and client.read_deployment_by_name("audit/audit"):
                    return
            set_up_server()  # Prefect looks for the pool before it runs prefect.yaml's build step.
        deploy_all(self.fleet.config)

    def start(self, kind: str, **parameters: Any) -> Run:
        """Run a flow until it ends or waits at its gate."""
        parameters = {name: value for name, value in parameters.items() if value is not None}
        for name in (name for name, value in parameters.items() if value == "" and name != "note"):
            raise UsageError("call.invalid", f"The {name} is empty", "Check the variable that it came from.")
        with self._client() as client:
            try:
                deployment = client.read_deployment_by_name(f"{kind}/{kind}")
            except ObjectNotFound:
                fix = f"List it in {prefect_file(self.fleet.root)}, and run `podgate up`."
                raise PodgateError(
                    "server.deploy", f"The server has no deployment {kind}/{kind}", fix
                ) from None
            parameters["fleet"] = self._block
            flow_run = client.create_flow_run_from_deployment(
                deployment.id, parameters=parameters, state=Pending()
            )
            identifier = run_id(kind, str(flow_run.id))
            with progress_bar(self.ledger, identifier):
                self._execute(client, kind, flow_run)
            state = None if self.ledger.runs.find(identifier) else client.read_flow_run(flow_run.id).state
            if not state or state.name != FORWARDED:
                return self._record(client, identifier, flow_run.id)
            other = self._arrived(client, kind, UUID(state.message))
        return self.follow(other)

    def answer(self, gate: Gate, choice: str, by: str, note: str, claim: bool) -> Run:
        """Fill in the gate's form, as the UI would. With `claim`, try to keep the run for `follow`."""
        run = self.ledger.runs.get(gate.run_id)
        with self._client() as client:
            state = self._state(client, run)
            if state.is_final() or state.is_cancelling():
                self._drive(client, run)  # It was cancelled, or its flow died before it could suspend.
            gate = self.ledger.gates.get(gate.id)
            if gate.status != "waiting":
                raise gate.refusal()
            form = {"decision": gate.label(choice), "approver": by, "note": note}
            reply = client.resume_flow_run(UUID(run.flow_run_id), run_input=form)
            if claim and reply.status == SetStateStatus.ACCEPT and _claim(client, run):
                self._claimed.add(run.id)
        if reply.status != SetStateStatus.ACCEPT:
            reason = "its flow is not suspended, so someone else has probably just answered"
            if reply.status == SetStateStatus.REJECT:
                reason = str(getattr(reply.details, "reason", None))
            raise PodgateError(
                "gate.closed",
                f"{gate.id} took no answer: {reason}",
                f"`podgate attach {run.id}` follows the run.",
            )
        return self.ledger.runs.get(run.id)

    def follow(self, run: Run) -> Run:
        """Return when the run ends or waits, working on it here unless another process is."""
        with self._client() as client, progress_bar(self.ledger, run.id):
            try:
                self._drive(client, run)
            except KeyboardInterrupt:
                raise _left_running(run.id) from None
            return self._record(client, run.id, UUID(run.flow_run_id))

    def reopen(self, run: Run, claim: bool) -> None:
        """Have an ended flow run go again: by `follow` with `claim`, and else by a worker."""
        with self._client() as client:
            if self._state(client, run).is_running() and time.time() - run.seen_at < ABANDONED_SECONDS:
                return
            if claim and _claim(client, run, force=True):
                self._claimed.add(run.id)
            else:
                client.set_flow_run_state(UUID(run.flow_run_id), Scheduled(), force=True)

    def cancel_elsewhere(self, run: Run) -> None:
        """Have the worker of another machine stop a run on its local pod."""
        with self._client() as client:
            client.set_flow_run_state(UUID(run.flow_run_id), Cancelling(), force=True)
        deadline = time.monotonic() + ELSEWHERE_SECONDS
        while not self._has_ended(run.id) and time.monotonic() < deadline:
            time.sleep(0.5)

    def mark_cancelled(self, run: Run) -> None:
        """A flow that is running sees the cancellation by itself. A suspended one must be told."""
        with self._client() as client:
            if not self._state(client, run).is_running():
                client.set_flow_run_state(UUID(run.flow_run_id), Cancelled(), force=True)

    def _arrived(self, client: SyncPrefectClient, kind: str, flow_run_id: UUID) -> Run:
        identifier = run_id(kind, str(flow_run_id))
        notice(
            f"The pod is local to {client.read_flow_run(flow_run_id).work_queue_name}, whose worker takes {identifier}."
        )
        while not self.ledger.runs.find(identifier):
            if (state := client.read_flow_run(flow_run_id).state) and state.is_final():
                break
            time.sleep(0.5)
        return self._record(client, identifier, flow_run_id)

    def _drive(self, client: SyncPrefectClient, run: Run) -> None:
        flow_run_id = UUID(run.flow_run_id)
        seen_at, since = run.seen_at, time.monotonic()
        self._state(client, run)  # Shows plainly that this server does not know the run.
        elsewhere = belongs_elsewhere(client.read_flow_run(flow_run_id))
        while True:
            state = self._state(client, run)
            run = self.ledger.runs.get(run.id)
            if state.is_paused() or run.status not in OPEN:
                return
            if run.seen_at != seen_at:
                seen_at, since = run.seen_at, time.monotonic()
            if elsewhere:  # Its own worker, and `reconcile`, see to it.
                time.sleep(0.5)
                continue
            if state.is_cancelled() or state.is_cancelling():
                with Lab(self.fleet, self.ledger) as lab:
                    cancel_run(lab, run.id)
                return
            dead = state.is_final() or time.monotonic() - since > ABANDONED_SECONDS
            if run.id in self._claimed or (
                (state.is_scheduled() or dead) and _claim(client, run, not state.is_scheduled())
            ):
                self._claimed.discard(run.id)
                self._execute(client, run.kind, client.read_flow_run(flow_run_id))
                return
            time.sleep(0.3)

    def _execute(self, client: SyncPrefectClient, kind: str, flow_run: FlowRun) -> None:
        identifier = run_id(kind, str(flow_run.id))
        try:
            run_inline(kind, flow_run, lambda: self._has_ended(identifier))
        except httpx.HTTPError:
            if not self._has_ended(identifier):
                raise
        except KeyboardInterrupt:
            gate = self.ledger.gates.of_run(identifier)
            if gate is None:
                with Lab(self.fleet, self.ledger) as lab:
                    cancel_run(lab, identifier)
                raise
            client.set_flow_run_state(flow_run.id, Scheduled(), force=True)
            raise _left_running(identifier) from None

    def _record(self, client: SyncPrefectClient, identifier: str, flow_run_id: UUID) -> Run:
        state = None if self._has_ended(identifier) else client.read_flow_run(flow_run_id).state
        run = self.ledger.runs.find(identifier)
        if run is None or (run.status == "waiting" and state and state.is_final()):
            message = f"The flow ended before it could record anything: {state and state.message}"
            raise PodgateError("flow.failed", message, f"See {self.ui}/runs/flow-run/{flow_run_id}")
        return run

    def _has_ended(self, identifier: str) -> bool:
        run = self.ledger.runs.find(identifier)
        return run is not None and run.status not in OPEN

    def _state(self, client: SyncPrefectClient, run: Run) -> State[Any]:
        try:
            state = client.read_flow_run(UUID(run.flow_run_id)).state
        except ObjectNotFound:
            fix = "Set PREFECT_API_URL as it was when the run began, or cancel the run."
            raise PodgateError(
                "run.elsewhere", f"The server at {self.api} does not know {run.id}", fix
            ) from None
        assert state is not None
        return state

    @contextlib.contextmanager
    def _client(self) -> Iterator[SyncPrefectClient]:
        try:
            with get_client(sync_client=True) as client:
                yield client
        except httpx.HTTPStatusError as error:
            code = error.response.status_code
            fix = "Check PREFECT_API_URL, which usually ends in /api, and the server's log."
            if code in (401, 403):
                fix = "Set PREFECT_API_AUTH_STRING to that server's user:password."
            raise PodgateError(
                "server.refused", f"The Prefect server at {self.api} answered {code}", fix
            ) from None
        except httpx.HTTPError as error:
            message = f"The Prefect server at {self.api} stopped answering: {error}"
            fix = "Work on the pods goes on. Once the server is back, `podgate attach RUN` picks it up."
            raise PodgateError("server.unreachable", message, fix) from None


def _claim(client: SyncPrefectClient, run: Run, force: bool = False) -> bool:
    if belongs_elsewhere(client.read_flow_run(UUID(run.flow_run_id))):
        return False
    pending: State[Any] = Pending()
    return client.set_flow_run_state(UUID(run.flow_run_id), pending, force).status == SetStateStatus.ACCEPT


def _left_running(run: str) -> PodgateError:
    fix = f"`podgate attach {run}` follows it, and `podgate cancel {run}` stops it."
    return PodgateError("interrupted", f"{run} goes on in the background", fix)
