"""The rollback flow."""

from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.flows.parameters import FleetName
from podgate.tasks.promoting import roll_back
from podgate.tasks.recording import recorded


@flow(name="rollback", persist_result=False)
def rollback(
    track: Annotated[str, Field(description="The track, such as toolcaller.")],
    by: Annotated[str, Field(description="Your name, for the record.", pattern=r"\S")],
    note: Annotated[str, Field(description="Why.")] = "",
    fleet: FleetName = "",
) -> State[Any]:
    """Undo a track's last promotion, so that the champion before it is champion again. Deletes nothing."""
    return recorded(track, fleet, lambda run: roll_back(run, track, by.strip(), note))
