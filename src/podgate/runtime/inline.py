"""Run a flow in this process, in a thread that the process can leave behind.

Prefect waits for a flow's tasks even after Ctrl-C, and for minutes on a dead server.
"""

import contextlib
import importlib
import io
import threading
from concurrent.futures import Future, wait

from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import Abort, Pause
from prefect.flow_engine import run_flow

from podgate.runtime import FLOW_THREAD
from podgate.runtime.supervisor import Supervisor

# How long a flow that has ended in the ledger may take to tell Prefect. Else `reconcile` does it.
LAST_WORDS_SECONDS = 15


def run_here(kind: str, flow_run: FlowRun) -> Future[threading.Thread]:
    """The flow is found by its name, as a worker finds it. The result is the thread, which is about to end."""
    flow = getattr(importlib.import_module(f"podgate.flows.{kind}"), kind)
    outcome: Future[threading.Thread] = Future()

    def work() -> None:
        try:
            with contextlib.suppress(Pause, Abort):
                run_flow(flow, flow_run=flow_run, parameters=flow_run.parameters, return_type="state")
            outcome.set_result(threading.current_thread())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name=FLOW_THREAD, daemon=True).start()
    return outcome


def run_inline(supervisor: Supervisor) -> None:
    # Standard output is for the result. Prefect prints tracebacks there when its server is away.
    with contextlib.redirect_stdout(io.StringIO()):
        outcome, ended = run_here(supervisor.kind, supervisor.flow_run()), 0
        while not wait([outcome], 1).done and ended < LAST_WORDS_SECONDS:
            ended = ended + 1 if supervisor.has_ended() else 0
    if outcome.done():
        outcome.result().join()
