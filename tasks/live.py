"""A training's progress: in the ledger, and in the UI as a progress bar and a loss chart."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Iterator
from typing import Any
from uuid import UUID

from prefect import get_client, runtime
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate

from podgate.ledger.runs import Progress
from podgate.report.chart import loss_chart
from podgate.tasks.active import ActiveRun
from podgate.training.approved import Training
from podgate.training.endings import losses_so_far
from podgate.training.launching import pod_of
from podgate.training.manifest import Setup

BAR_SECONDS, CHART_SECONDS = 3, 30
MOST_CURVES = 12


def report_stage(run: ActiveRun, key: str, progress: Progress | None) -> None:
    """None takes the stage off the display."""
    run.training.pop(key, None) if progress is None else run.training.update({key: progress})
    active = dict(run.training)
    if active:
        shown = [f"{name}: {one.doing}" if name else one.doing for name, one in active.items()]
        done, total = sum(one.done for one in active.values()), sum(one.total or 0 for one in active.values())
        run.report(Progress(doing="; ".join(shown[:4]), done=done, total=total or None))


@contextlib.contextmanager
def artifacts(run: ActiveRun, training: Training) -> Iterator[None]:
    """From a thread of their own, since a server that is down must not hold up the watch on the pods."""
    display, stop = _Display(run, training, UUID(runtime.flow_run.id)), threading.Event()

    def refresh() -> None:
        drawn = time.monotonic()
        while not stop.wait(BAR_SECONDS):
            due = time.monotonic() - drawn > CHART_SECONDS
            drawn = time.monotonic() if due else drawn
            display.refresh(chart=due)
        display.refresh(chart=True)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(refresh,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
    thread.join(20)


class _Display:
    def __init__(self, run: ActiveRun, training: Training, flow_run: UUID) -> None:
        self._run, self._training, self._flow_run = run, training, flow_run
        self._shown: dict[str, tuple[UUID, Any]] = {}

    def refresh(self, chart: bool) -> None:
        with contextlib.suppress(Exception):  # The next refresh tries again.
            self._show("train-progress", "progress", self._percent(), "Training progress")
            if chart and (curves := self._curves()):
                self._show("train-loss", "markdown", f"![Loss]({loss_chart(curves)})", "Loss at each step")

    def _percent(self) -> float:
        training = self._training
        done = {c.stage for c in training.ledger.checkpoints.of_run(training.id)}
        due = [key for key, stage in training.stages.items() if not stage.sealed]
        under_way = [
            p.done / p.total for key, p in dict(self._run.training).items() if p.total and key not in done
        ]
        return round(100 * (len(done) + sum(under_way)) / len(due), 1) if due else 100.0

    def _curves(self) -> dict[str, list[tuple[int, float | None]]]:
        lab, curves = self._run.lab, {}
        for key, tried in list(lab.ledger.attempts.of_run(self._training.id).items())[-MOST_CURVES:]:
            attempt = tried[-1]
            if attempt.ending:
                losses, dev = attempt.ending.losses, attempt.ending.dev_losses
            else:
                losses, dev = losses_so_far(
                    lab.link(pod_of(lab, Setup(**attempt.setup))), self._training.folder(attempt)
                )
            curves.update({key or "train": list(enumerate(losses, 1)), f"{key} dev".strip(): dev})
        return {name: points for name, points in curves.items() if points}

    def _show(self, key: str, kind: str, data: Any, description: str) -> None:
        with get_client(sync_client=True) as client:
            if key not in self._shown:
                made = ArtifactCreate(
                    key=key, type=kind, data=data, description=description, flow_run_id=self._flow_run
                )
                self._shown[key] = client.create_artifact(made).id, data
            elif self._shown[key][1] != data:
                client.update_artifact(self._shown[key][0], ArtifactUpdate(data=data))
                self._shown[key] = self._shown[key][0], data
