"""The train flow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from podgate.fleet.context import RunContext
from podgate.flows.parameters import AllowedCodes, FleetName, Overrides
from podgate.ledger.gates import Operation
from podgate.ledger.plan import Plan
from podgate.rentals import job, job_plan, renting
from podgate.report.document import count
from podgate.report.outcome import Outcome, contained
from podgate.runtime import artifacts
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.forms import one_of
from podgate.runtime.gates import Gate
from podgate.tasks.pods import examine
from podgate.tasks.rentals import evaluate, give_back, hold, settle_in
from podgate.tasks.shipping import export_result
from podgate.tasks.training import check_recipe, rehearse, survey, train_cell
from podgate.training import cells, choosing, planning, rehearsing
from podgate.training.approved import Training
from podgate.training.checking import Checked
from podgate.training.manifest import Context, Inputs
from podgate.workspace.folder import resolve

# A cell is watched by a task for as long as it trains, so this is also how many train side by side.
CELLS_AT_ONCE = 256
MOST_ROUNDS = 20


class Asked(NamedTuple):
    recipe: Path
    overrides: Sequence[str]
    cwd: Path
    rehearsal: bool
    fresh: bool


@podgate_flow(subject=lambda given: given["recipe"] + " (dry run)" * given["dry_run"], at_once=CELLS_AT_ONCE)
def train(
    recipe: Annotated[str, one_of("recipes", "The recipe's path, from the folder of podgate.yaml.")],
    dry_run: Annotated[bool, Field(description="Stop after the rehearsal. Turn it off to train.")] = True,
    pod: Annotated[str, one_of("pods", "A pod, several, or a tag. If empty, any that fits.")] = "",
    overrides: Overrides = (),
    rehearsal: Annotated[
        bool, Field(description="Take one real step first, to measure memory and time.")
    ] = True,
    fresh: Annotated[bool, Field(description="Also run the stages that an earlier run has sealed.")] = False,
    allow: AllowedCodes = (),
    cwd: Annotated[str, Field(description="Where a job manifest's paths are looked for first.")] = "",
    fleet: FleetName = "",
) -> Outcome:
    """Check data and pods, rehearse, wait for approval, train, and register the results. A recipe may rent its pods."""
    run = this_run()
    gate = Gate(run)
    asked = Asked(resolve(recipe, run.fleet.config), overrides, Path(cwd or run.fleet.root), rehearsal, fresh)
    checked = None
    if not (operation := gate.operation):
        checked = check_recipe(run, asked.recipe, overrides, asked.cwd)
        if job_plan.is_job(gate.shown) if gate.shown else not pod and job_plan.rent_of(checked):
            plan = job_plan.plan_job(run, checked, gate.shown)
        else:
            plan = plan_on_pods(run, asked, checked, pod, gate.shown)
        if dry_run:
            return planning.dry_run_of(plan)
        operation = gate.ask(plan)
    if not job_plan.is_job(operation.plan):
        return train_cells(run, Training(run.ledger, operation))
    try:
        outcome = train_on_rented_pods(run, asked, checked, operation)
    except Exception:
        give_back.map(run, job.due_back(run, run.id))
        raise
    due = [] if outcome.is_unwatched else job.due_back(run, run.id)
    return Outcome.total([outcome, *give_back.map(run, due), renting.report(run, run.id)])


def plan_on_pods(run: RunContext, asked: Asked, checked: Checked, named: str, shown: Plan | None) -> Plan:
    """After the approval all is checked again, on the pods that were shown. The rehearsal is not repeated."""
    approved = Inputs.model_validate(shown.inputs) if shown else None
    choice = choose_pods(run, checked, named, approved)
    draft = planning.draft_plan(run, checked, choice.surveys, asked.fresh, approved)
    measured = Context.model_validate(shown.context).rehearsals if shown else {}
    for key in rehearsing.due(draft.inputs) if asked.rehearsal and not shown else ():
        measured |= rehearse(run, key, draft.inputs, checked)
    return planning.plan_of(run, draft, measured, asked.overrides, choice.warnings)


def train_cells(run: RunContext, training: Training) -> Outcome:
    with artifacts.live(run, training):
        futures = [train_cell.submit(run, cell, training) for cell in cells.placed(run, training)]
        outcome = cells.report(training, train_cell.results(futures))
    due = [cell for cell, keys in training.cells.items() if training.stages[keys[-1]].recipe.export]
    return Outcome.total(
        [outcome, *(export_result(run, cell, training) for cell in due if outcome.verdict != "lost")]
    )


@contained
def train_on_rented_pods(run: RunContext, asked: Asked, checked: Checked | None, lease: Operation) -> Outcome:
    """It goes round again when a pod was stopped or, with spot, lost."""
    run.max_cost = job_plan.Inputs.model_validate(lease.plan.inputs).terms.max_cost
    for _ in range(MOST_ROUNDS):
        outcome = one_round(run, asked, checked, lease)
        if not job.can_go_on(outcome, lease):
            break
    return outcome


@contained
def one_round(run: RunContext, asked: Asked, checked: Checked | None, lease: Operation) -> Outcome:
    training = Training.of_run(run.ledger, run.id)
    pods = hold.map(run, job.pods_needed(training, lease), lease)
    if training:
        job.try_again(run, training, lease)
        settle_in.map(run, pods, training)
    else:
        gate, checked = (
            Gate(run, 2, within=lease),
            checked or check_recipe(run, asked.recipe, asked.overrides, asked.cwd),
        )
        plan = plan_on_pods(run, asked, checked, ",".join(health.pod.name for health in pods), gate.shown)
        job_plan.require_covered(run, lease.plan, checked, plan)
        training = Training(run.ledger, gate.ask(plan))
    outcome = train_cells(run, training)
    return outcome if outcome.verdict == "lost" else outcome + evaluate(run, training)


def choose_pods(run: RunContext, checked: Checked, named: str, approved: Inputs | None) -> choosing.Choice:
    offered = choosing.offered(run, checked, named, approved)
    run.report(f"examining {count(len(offered), 'pod')}")
    choice = choosing.Choice(run, checked, examine.map(run, offered, "write"), is_approved=bool(approved))
    while due := choice.unsurveyed():
        choice.note(due, survey.map(run, due, checked, again=bool(approved)))
    return choice
