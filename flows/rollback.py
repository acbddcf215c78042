"""The rollback flow."""

from typing import Annotated

from pydantic import Field

from podgate.flows.parameters import FleetName
from podgate.report.outcome import Outcome
from podgate.runtime import events
from podgate.runtime.flow import podgate_flow, this_run
from podgate.tasks.evaluation import roll_back


@podgate_flow(subject="track")
def rollback(
    track: Annotated[str, Field(description="The track, such as toolcaller.")],
    by: Annotated[str, Field(description="Your name, for the record.", pattern=r"\S")],
    note: Annotated[str, Field(description="Why.")] = "",
    fleet: FleetName = "",
    champion: Annotated[str, Field(description="If given, only this champion is taken down.")] = "",
) -> Outcome:
    """Undo a track's last promotion, so that the champion before it is champion again. Deletes nothing."""
    run = this_run()
    outcome = roll_back(run, track, by.strip(), note, champion)
    events.champion_moved(run)
    return outcome
