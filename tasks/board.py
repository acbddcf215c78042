"""Keep the board's one Markdown artifact current."""

import contextlib
import datetime
import hashlib
import re

from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.sorting import ArtifactSort

from podgate.evaluation.board import read_board
from podgate.fleet.lab import Lab
from podgate.report import markdown
from podgate.report.document import Section


def refresh_board(lab: Lab) -> None:
    """Never at the cost of a run: the next refresh tries again."""
    folder = re.sub(r"[^a-z0-9]+", "-", lab.fleet.root.name.lower()).strip("-")[:30]
    key = f"board-{folder}-{hashlib.sha256(bytes(lab.fleet.config)).hexdigest()[:6]}"
    with contextlib.suppress(Exception), get_client(sync_client=True) as client:
        stamp = Section(lines=[f"As of {datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M:%S} UTC."])
        text = markdown.render([stamp, *read_board(lab.fleet, lab.ledger).sections])
        same_key = ArtifactFilter.model_validate({"key": {"any_": [key]}})
        shown = client.read_artifacts(artifact_filter=same_key, sort=ArtifactSort.CREATED_DESC)
        if not shown:
            client.create_artifact(
                ArtifactCreate(key=key, type="markdown", data=text, description="The lab's board")
            )
        for artifact in shown[:1]:
            client.update_artifact(artifact.id, ArtifactUpdate(data=text))
        for artifact in shown[1:]:  # Two flows made the first at once.
            client.delete_artifact(artifact.id)
