"""What the Prefect UI shows: reports, the lab's board, and a training's progress bar and loss chart."""

import contextlib
import datetime
from collections.abc import Iterator, Sequence
from uuid import UUID

from prefect import get_client, runtime
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.sorting import ArtifactSort

from podgate.agent.findings import Finding
from podgate.errors import tolerated
from podgate.evaluation.board import read_board
from podgate.fleet.context import RunContext
from podgate.fleet.lab import Lab
from podgate.ledger.runs import Progress
from podgate.report import markdown
from podgate.report.chart import loss_chart
from podgate.report.document import Section
from podgate.runtime import board_key, links
from podgate.runtime.supervisor import repeating
from podgate.training import results
from podgate.training.approved import Training

BAR_SECONDS, CHART_SECONDS = 3, 30


def publish_report(key: str, title: str, sections: Sequence[Section], findings: Sequence[Finding]) -> str:
    """Returns its address."""
    text = markdown.render([Section(heading=title), *sections], findings)
    return links.artifact(create_markdown_artifact(text, key=key, description=markdown.escape(title)))


def refresh_board(lab: Lab) -> str:
    """Returns its address, which stays the same."""
    key = board_key(lab.fleet.config)
    stamp = Section(lines=[f"As of {datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M:%S} UTC."])
    text = markdown.render([stamp, *read_board(lab.fleet, lab.ledger).sections])
    board = ArtifactCreate(key=key, type="markdown", data=text, description="The lab's board")
    return links.artifact(_keep_current(board))


@contextlib.contextmanager
def live(run: RunContext, training: Training) -> Iterator[None]:
    """Show how a training stands while it goes on, and at its end."""
    own = UUID(runtime.flow_run.id)

    def bar() -> None:
        percent = results.percent_done(training, dict(run.lanes))
        _keep_current(
            ArtifactCreate(
                key="train-progress",
                type="progress",
                data=percent,
                description="Training progress",
                flow_run_id=own,
            )
        )

    def chart() -> None:
        if curves := results.curves_of(run, training):
            image = f"![Loss]({loss_chart(curves)})"
            _keep_current(
                ArtifactCreate(
                    key="train-loss",
                    type="markdown",
                    data=image,
                    description="Loss at each step",
                    flow_run_id=own,
                )
            )

    with (
        repeating("show the progress", BAR_SECONDS, bar, at_end=True),
        repeating("draw the losses", CHART_SECONDS, chart, at_end=True),
    ):
        yield


@contextlib.contextmanager
def transfers(run: RunContext) -> Iterator[None]:
    """A bar with bytes, rate and time left, for as long as the flow moves any."""
    own, shown = UUID(runtime.flow_run.id), set[UUID]()

    def bar() -> None:
        now = Progress.of_all(lanes) if (lanes := dict(run.lanes)) else None
        if now and now.unit == "bytes" and now.total:
            percent, told = min(100, 100 * now.done / now.total), markdown.escape(str(now))
            shown.add(
                _keep_current(
                    ArtifactCreate(
                        key="transfer", type="progress", data=percent, description=told, flow_run_id=own
                    )
                )
            )

    try:
        with repeating("show the transfer", BAR_SECONDS, bar):
            yield
    finally:
        for artifact in filter(None, shown.copy()):
            with tolerated("take the transfer's bar away", Exception), get_client(sync_client=True) as client:
                client.delete_artifact(artifact)


def _keep_current(wanted: ArtifactCreate) -> UUID:
    """The one artifact of that key, and of that flow run if it has one."""
    same = {"key": {"any_": [wanted.key]}} | (
        {"flow_run_id": {"any_": [wanted.flow_run_id]}} if wanted.flow_run_id else {}
    )
    with get_client(sync_client=True) as client:
        shown = client.read_artifacts(
            artifact_filter=ArtifactFilter.model_validate(same), sort=ArtifactSort.CREATED_DESC
        )
        if not shown:
            return client.create_artifact(wanted).id
        if (shown[0].data, shown[0].description) != (wanted.data, wanted.description):
            client.update_artifact(
                shown[0].id, ArtifactUpdate(data=wanted.data, description=wanted.description)
            )
        for artifact in shown[1:]:  # Two made the first at once.
            client.delete_artifact(artifact.id)
        return shown[0].id
