"""Run a flow in this process, in a thread that the command can leave behind.

Prefect waits for a flow's tasks even after Ctrl-C, and for minutes on a dead server.
"""

import contextlib
import importlib
import io
import threading
from concurrent.futures import Future, wait

from prefect.exceptions import Abort, Pause
from prefect.flow_engine import run_flow

from podgate.runtime import FLOW_THREAD
from podgate.runtime.supervisor import Supervisor

# How long a flow that has ended in the ledger may take to tell Prefect. Else `reconcile` does it.
LAST_WORDS_SECONDS = 15


def run_inline(supervisor: Supervisor) -> None:
    """The flow is found by its name, as a worker finds it."""
    flow = getattr(importlib.import_module(f"podgate.flows.{supervisor.kind}"), supervisor.kind)
    flow_run = supervisor.flow_run()
    outcome: Future[None] = Future()

    def work() -> None:
        try:
            with contextlib.suppress(Pause, Abort):
                run_flow(flow, flow_run=flow_run, parameters=flow_run.parameters, return_type="state")
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=work, name=FLOW_THREAD, daemon=True)
    # Standard output is for the result. Prefect prints tracebacks there when its server is away.
    with contextlib.redirect_stdout(io.StringIO()):
        thread.start()
        ended = 0
        while not wait([outcome], 1).done and ended < LAST_WORDS_SECONDS:
            ended = ended + 1 if supervisor.has_ended() else 0
    if outcome.done():
        thread.join()
        outcome.result()
