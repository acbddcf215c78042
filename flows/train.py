"""The train flow."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from podgate.fleet.context import RunContext
from podgate.flows.parameters import AllowedCodes, FleetName, Overrides
from podgate.report.document import count
from podgate.report.outcome import Outcome
from podgate.runtime import artifacts
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.gates import Gate
from podgate.tasks.pods import examine
from podgate.tasks.training import check_recipe, rehearse, survey, train_cell
from podgate.training import cells, choosing, planning, rehearsing
from podgate.training.approved import Training
from podgate.training.checking import Checked
from podgate.training.manifest import Context, Inputs
from podgate.workspace.folder import resolve

# A cell is watched by a task for as long as it trains, so this is also how many train side by side.
CELLS_AT_ONCE = 256


@podgate_flow(subject=lambda given: given["recipe"] + " (dry run)" * given["dry_run"], at_once=CELLS_AT_ONCE)
def train(
    recipe: Annotated[str, Field(description="The recipe's path, from the folder of podgate.yaml.")],
    dry_run: Annotated[bool, Field(description="Stop after the rehearsal. Turn it off to train.")] = True,
    pod: Annotated[str, Field(description="A pod, several, or a tag. If empty, any that fits.")] = "",
    overrides: Overrides = (),
    rehearsal: Annotated[
        bool, Field(description="Take one real step first, to measure memory and time.")
    ] = True,
    fresh: Annotated[bool, Field(description="Also run the stages that an earlier run has sealed.")] = False,
    allow: AllowedCodes = (),
    cwd: Annotated[str, Field(description="Where a job manifest's paths are looked for first.")] = "",
    fleet: FleetName = "",
) -> Outcome:
    """Check data and pods, rehearse, wait for approval, train, and register the results."""
    run = this_run()
    gate = Gate(run)
    if not (operation := gate.operation):
        # After the approval all is checked again, on the pods that were shown. The rehearsal is not repeated.
        approved = Inputs.model_validate(gate.shown.inputs) if gate.shown else None
        checked = check_recipe(run, resolve(recipe, run.fleet.config), overrides, Path(cwd or run.fleet.root))
        choice = choose_pods(run, checked, pod, approved)
        draft = planning.draft_plan(run, checked, choice.surveys, fresh, approved)
        measured = Context.model_validate(gate.shown.context).rehearsals if gate.shown else {}
        for key in rehearsing.due(draft.inputs) if rehearsal and not approved else ():
            measured |= rehearse(run, key, draft.inputs, checked)
        plan = planning.plan_of(run, draft, measured, overrides, choice.warnings)
        if dry_run:
            return planning.dry_run_of(plan)
        operation = gate.ask(plan)
    training = Training(run.ledger, operation)
    with artifacts.live(run, training):
        trained = train_cell.results(
            [train_cell.submit(run, cell, training) for cell in cells.placed(run, training)]
        )
    return cells.report(training, trained)


def choose_pods(run: RunContext, checked: Checked, named: str, approved: Inputs | None) -> choosing.Choice:
    offered = choosing.offered(run, checked, named, approved)
    run.report(f"examining {count(len(offered), 'pod')}")
    choice = choosing.Choice(run, checked, examine.map(run, offered, "write"), is_approved=bool(approved))
    while due := choice.unsurveyed():
        choice.note(due, survey.map(run, due, checked, again=bool(approved)))
    return choice
