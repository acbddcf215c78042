"""What a flow run is called in the UI: its id in the ledger, unless a person has named it."""

import re
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun

from podgate.blocks.server_setup import SCHEDULED

DRY_RUN = " (dry run)"
# Prefect does not record who chose a name. Its form comes filled in with one of these words and a dish.
SUGGESTED = re.compile(
    "(Awesome|Fantastic|Ergonomic|Generic|Gorgeous|Handcrafted|Handmade|Incredible|Intelligent|Licensed"
    "|Practical|Refined|Rustic|Sleek|Small|Tasty|Unbranded)-(?![a-z]).{1,6}"
)
# The first state of a run whose maker had no way to name it.
UNNAMED = "Run from the Prefect UI with defaults"
BY_COMMAND = "Run by a podgate command"


def name_run(client: SyncPrefectClient, flow_run_id: UUID, run_id: str, is_dry: bool) -> None:
    """A run that keeps its name has the id as a tag."""
    flow_run = client.read_flow_run(flow_run_id)
    is_typed = _is_typed(client, flow_run)
    name = flow_run.name if is_typed else run_id
    if is_dry and not name.endswith(DRY_RUN):
        name += DRY_RUN
    client.update_flow_run(flow_run.id, name=name, tags=[*flow_run.tags, run_id] if is_typed else None)


def _is_typed(client: SyncPrefectClient, flow_run: FlowRun) -> bool:
    if SCHEDULED in flow_run.tags or SUGGESTED.fullmatch(flow_run.name):
        return False
    return not any(
        state.message in (UNNAMED, BY_COMMAND) for state in client.read_flow_run_states(flow_run.id)
    )
