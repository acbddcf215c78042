"""Run a flow in this process, in a thread that the command can leave behind.

Prefect waits for a flow's tasks even after Ctrl-C, and for minutes on a dead server.
"""

import contextlib
import importlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import Abort, Pause
from prefect.flow_engine import run_flow

from podgate.cli.main import FLOW_THREAD

# How long a flow that has ended in the ledger may take to tell Prefect. Else `reconcile` does it.
LAST_WORDS_SECONDS = 15


def run_inline(kind: str, flow_run: FlowRun, has_ended: Callable[[], bool]) -> None:
    flow = getattr(importlib.import_module(f"podgate.flows.{kind}"), kind)
    outcome: Future[None] = Future()

    def work() -> None:
        try:
            with contextlib.suppress(Pause, Abort):
                run_flow(flow, flow_run=flow_run, parameters=flow_run.parameters, return_type="state")
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=work, name=FLOW_THREAD, daemon=True)
    thread.start()
    ended = 0
    while not wait([outcome], 1).done and ended < LAST_WORDS_SECONDS:
        ended = ended + 1 if has_ended() else 0
    if outcome.done():
        thread.join()
        outcome.result()
