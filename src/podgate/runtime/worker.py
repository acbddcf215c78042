"""The embedded worker's process: Prefect's process worker, made cheap to leave running.

Run as `python -m podgate.runtime.worker CONFIG`.
"""

import asyncio
import contextlib
import logging
import shlex
import signal
import sys
from pathlib import Path
from typing import Any

from prefect.client.schemas.objects import FlowRun
from prefect.events.clients import get_events_subscriber
from prefect.events.filters import EventFilter
from prefect.workers.process import ProcessJobConfiguration, ProcessWorker, ProcessWorkerResult

from podgate.blocks.publish import publish_if_changed
from podgate.blocks.server_setup import POOL
from podgate.errors import tolerated
from podgate.runtime.inline import run_here

RUN_IS_DUE = {
    "event": {"prefix": ["prefect.flow-run."]},
    "resource": {"labels": {"prefect.state-type": "SCHEDULED"}},
}
# A command that answers a gate claims the run with its next request. This lets it.
HEAD_START_SECONDS = 0.5


class Straight(ProcessJobConfiguration):
    """With no command, Prefect first starts a process to fetch the flow's code. podgate's is installed."""

    def prepare_for_flow_run(self, *args: Any, **kwargs: Any) -> None:
        self.command = self.command or shlex.join([sys.executable, "-m", "prefect.engine"])
        super().prepare_for_flow_run(*args, **kwargs)


class Worker(ProcessWorker):
    """It asks for runs when the server tells of one, and else seldom."""

    job_configuration = Straight

    @classmethod
    def __dispatch_key__(cls) -> str:
        """Or it would take the place of Prefect's own class."""
        return "podgate"

    def __init__(self, config: Path) -> None:
        super().__init__(work_pool_name=POOL, name="embedded")
        self._config, self._is_due = config, asyncio.Event()

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            for loop in (self.start(), self._listen(), self._take_due_runs()):
                group.create_task(loop)

    async def run(
        self, flow_run: FlowRun, configuration: ProcessJobConfiguration, task_status: Any = None
    ) -> ProcessWorkerResult:
        """`reconcile` comes every three minutes. A new process for it would cost more than all the rest of an idle day."""
        with tolerated("save the blocks of the changed podgate.yaml", Exception):
            await asyncio.to_thread(publish_if_changed, self._config)
        if (await self.client.read_flow(flow_run.flow_id)).name != "reconcile":
            return await super().run(flow_run, configuration, task_status)
        task_status.started(self.name)
        await asyncio.wrap_future(run_here("reconcile", await self.client.read_flow_run(flow_run.id)))
        return ProcessWorkerResult(status_code=0, identifier=self.name)

    async def _listen(self) -> None:
        while True:
            with tolerated("listen for runs", Exception):
                async with get_events_subscriber(EventFilter.model_validate(RUN_IS_DUE)) as events:
                    async for _ in events:
                        self._is_due.set()
            await asyncio.sleep(5)

    async def _take_due_runs(self) -> None:
        while await self._is_due.wait():
            await asyncio.sleep(HEAD_START_SECONDS)
            self._is_due.clear()
            with tolerated("ask for runs", Exception):
                await self.get_and_submit_flow_runs()


if __name__ == "__main__":
    # Or each run's log would open with how it was handed to a process.
    logging.getLogger("prefect.flow_runs.worker").setLevel(logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it takes its leave of the server.
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(Worker(Path(sys.argv[1])).serve())
