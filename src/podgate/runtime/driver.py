"""Start, answer and follow flow runs for a command.

A flow runs in this process where it can, which saves a worker's start-up and needs no worker at all.
"""

import contextlib
import time
from collections.abc import Iterator

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Pending

from podgate.blocks.publish import publish
from podgate.blocks.server_setup import set_up_server
from podgate.errors import PodgateError, UsageError
from podgate.fleet.lab import Lab
from podgate.ledger.gates import Gate
from podgate.ledger.runs import Progress, Run
from podgate.runtime import forms
from podgate.runtime.artifacts import refresh_board
from podgate.runtime.deployments import deploy_all, prefect_file
from podgate.runtime.inline import run_inline
from podgate.runtime.links import link_to, ui_url
from podgate.runtime.naming import BY_COMMAND
from podgate.runtime.outages import is_outage
from podgate.runtime.routing import FORWARDED
from podgate.runtime.supervisor import Supervisor, is_watched

ELSEWHERE_SECONDS = 90


class Driver:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.ledger, self.api, self.ui = (
            lab,
            lab.ledger,
            str(get_current_settings().api.url),
            ui_url(),
        )
        self._claimed: set[str] = set()
        self._following, self._before_it_begins = "", ""
        with self._client() as client:
            client.read_work_pools(limit=1)  # Shows a wrong password or address plainly.
            self._block = publish(lab.fleet)

    def link(self, run: Run) -> str:
        return link_to(run.flow_run_id)

    def progress(self) -> Progress | None:
        """Of the run that is being followed, wherever its flow runs."""
        if run := self.ledger.runs.find(self._following):
            return run.progress
        return Progress(doing=self._before_it_begins) if self._before_it_begins else None

    def deploy(self, always: bool) -> None:
        with self._client() as client:
            with contextlib.suppress(ObjectNotFound):
                if not always and (audit := client.read_deployment_by_name("audit/audit")):
                    forms.refresh(client, self.lab.fleet, self._block, audit)
                    return
            set_up_server()  # Prefect looks for the pool before it runs prefect.yaml's build step.
        deploy_all(self.lab.fleet.config)
        with self._client() as client:
            forms.refresh(client, self.lab.fleet, self._block)
            refresh_board(self.lab)

    def start(self, kind: str, **parameters: object) -> Run:
        """Run a flow until it ends or waits at its gate."""
        parameters = {name: value for name, value in parameters.items() if value is not None}
        for name in (name for name, value in parameters.items() if value == "" and name != "note"):
            raise UsageError("call.invalid", f"The {name} is empty", "Check the variable that it came from.")
        with self._client() as client:
            supervisor = self._create(client, kind, parameters)
            self._execute(supervisor)
            state = None if self.ledger.runs.find(supervisor.id) else supervisor.state()
            if not state or state.name != FORWARDED:
                return self._record(supervisor)
            other = self._arrived(Supervisor(client, self.lab, kind, str(state.message)))
        return self.follow(other)

    def reconcile(self) -> None:
        """That flow has no run in the ledger."""
        with self._client() as client:
            self._execute(supervisor := self._create(client, "reconcile", {}))
            if not (state := supervisor.state()) or not state.is_completed():
                message = f"reconcile did not finish: {state and state.message}"
                raise PodgateError("flow.failed", message, f"See {link_to(supervisor.flow_run_id)}")

    def answer(self, gate: Gate, choice: str, by: str, note: str, claim: bool) -> Run:
        """Fill in the gate's form, as the UI would. With `claim`, try to keep the run for `follow`."""
        run = self.ledger.runs.get(gate.run_id)
        with self._supervising(run) as (client, supervisor):
            if (state := supervisor.state()) and (state.is_final() or state.is_cancelling()):
                self._drive(supervisor)  # It was cancelled, or its flow died before it could suspend.
            gate = self.ledger.gates.get(gate.id)
            if gate.status != "waiting":
                raise gate.refusal()
            form = {"decision": gate.label(choice), "approver": by, "note": note}
            reply = client.resume_flow_run(supervisor.flow_run_id, run_input=form)
            if claim and reply.status == SetStateStatus.ACCEPT and supervisor.claim():
                self._claimed.add(run.id)
        if reply.status != SetStateStatus.ACCEPT:
            reason = "its flow is not suspended, so someone else has probably just answered"
            if reply.status == SetStateStatus.REJECT:
                reason = str(getattr(reply.details, "reason", None))
            fix = f"`podgate attach {run.id}` follows the run."
            raise PodgateError("gate.closed", f"{gate.id} took no answer: {reason}", fix)
        return self.ledger.runs.get(run.id)

    def follow(self, run: Run) -> Run:
        """Return when the run ends or waits, working on it here unless another process is."""
        with self._supervising(run) as (_, supervisor):
            try:
                self._drive(supervisor)
            except KeyboardInterrupt:
                raise _left_running(run.id) from None
            return self._record(supervisor)

    def reopen(self, run: Run, claim: bool) -> None:
        """Have an ended flow run go again: by `follow` with `claim`, and else by a worker."""
        with self._supervising(run) as (_, supervisor):
            if (state := supervisor.state()) and state.is_running() and is_watched(run):
                return
            if claim and supervisor.claim(force=True):
                self._claimed.add(run.id)
            else:
                supervisor.hand_to_worker()

    def cancel_elsewhere(self, run: Run) -> None:
        """Have the worker of another machine stop a run on its local pod."""
        deadline = time.monotonic() + ELSEWHERE_SECONDS
        with self._supervising(run) as (_, supervisor):
            supervisor.ask_to_cancel()
            while not supervisor.has_ended() and time.monotonic() < deadline:
                time.sleep(0.5)

    def settle(self, run: Run) -> None:
        """A flow that is running sees by itself that its run has ended. A suspended one must be told."""
        with self._supervising(run) as (_, supervisor):
            if (state := supervisor.state()) and not state.is_running():
                supervisor.settle()

    def _create(self, client: SyncPrefectClient, kind: str, parameters: dict[str, object]) -> Supervisor:
        """Pending, so that no worker takes it."""
        try:
            deployment = client.read_deployment_by_name(f"{kind}/{kind}")
        except ObjectNotFound:
            fix = f"List it in {prefect_file(self.lab.fleet.root)}, and run `podgate up`."
            raise PodgateError("server.deploy", f"The server has no deployment {kind}/{kind}", fix) from None
        parameters = {**parameters, "fleet": self._block}
        flow_run = client.create_flow_run_from_deployment(
            deployment.id, parameters=parameters, state=Pending(message=BY_COMMAND)
        )
        return Supervisor(client, self.lab, kind, flow_run.id)

    def _arrived(self, supervisor: Supervisor) -> Run:
        self._following, machine = supervisor.id, supervisor.flow_run().work_queue_name
        self._before_it_begins = f"The pod is local to {machine}, whose worker takes {supervisor.id}."
        while (
            not self.ledger.runs.find(supervisor.id)
            and (state := supervisor.state())
            and not state.is_final()
        ):
            time.sleep(0.5)
        return self._record(supervisor)

    def _drive(self, supervisor: Supervisor) -> None:
        self._following, elsewhere = supervisor.id, supervisor.belongs_elsewhere()
        while (state := supervisor.state()) and not state.is_paused() and not supervisor.has_ended():
            if not elsewhere:  # Or its own worker, and `reconcile`, see to it.
                if supervisor.obey_cancel():
                    return
                is_free = state.is_scheduled() or state.is_final() or supervisor.is_silent()
                if supervisor.id in self._claimed or (
                    is_free and supervisor.claim(force=not state.is_scheduled())
                ):
                    self._claimed.discard(supervisor.id)
                    self._execute(supervisor)
                    return
            time.sleep(0.5)

    def _execute(self, supervisor: Supervisor) -> None:
        self._following = supervisor.id
        try:
            run_inline(supervisor)
        except httpx.HTTPError:
            if not supervisor.has_ended():
                raise
        except KeyboardInterrupt:
            if self.ledger.gates.of_run(supervisor.id) is None:
                supervisor.cancel()
                raise
            supervisor.hand_to_worker()
            raise _left_running(supervisor.id) from None

    def _record(self, supervisor: Supervisor) -> Run:
        state = None if supervisor.has_ended() else supervisor.state()
        run = self.ledger.runs.find(supervisor.id)
        if run is None or (run.status == "waiting" and state and state.is_final()):
            message = f"The flow ended before it could record anything: {state and state.message}"
            raise PodgateError("flow.failed", message, f"See {link_to(supervisor.flow_run_id)}")
        return run

    @contextlib.contextmanager
    def _supervising(self, run: Run) -> Iterator[tuple[SyncPrefectClient, Supervisor]]:
        with self._client() as client:
            supervisor = Supervisor.of(client, self.lab, run)
            if supervisor.state() is None:
                fix = "Set PREFECT_API_URL as it was when the run began, or cancel the run."
                raise PodgateError("run.elsewhere", f"The server at {self.api} does not know {run.id}", fix)
            yield client, supervisor

    @contextlib.contextmanager
    def _client(self) -> Iterator[SyncPrefectClient]:
        try:
            with get_client(sync_client=True) as client:
                yield client
        except httpx.HTTPStatusError as error:
            code = error.response.status_code
            fix = "Check PREFECT_API_URL, which usually ends in /api, and the server's log."
            if is_outage(error):
                fix = self._way_on()
            elif code in (401, 403):
                fix = "Set PREFECT_API_AUTH_STRING to that server's user:password, or for Prefect Cloud, PREFECT_API_KEY."
            raise PodgateError(
                "server.refused", f"The Prefect server at {self.api} answered {code}", fix
            ) from None
        except httpx.HTTPError as error:
            message = f"The Prefect server at {self.api} stopped answering: {error}"
            raise PodgateError("server.unreachable", message, self._way_on()) from None

    def _way_on(self) -> str:
        if run := self.ledger.runs.find(self._following):
            return (
                f"Work on the pods goes on. Once the server is back, `podgate attach {run.id}` picks it up."
            )
        return "Once the server is back, run the command again."


def _left_running(run: str) -> PodgateError:
    fix = f"`podgate attach {run}` follows it, and `podgate cancel {run}` stops it."
    return PodgateError("interrupted", f"{run} goes on in the background", fix)
