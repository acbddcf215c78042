"""The train flow."""

from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.flows.parameters import AllowedCodes, FleetName
from podgate.ledger.plan import Plan
from podgate.runs import placement
from podgate.tasks.gate import gate
from podgate.tasks.pods import examine_pods
from podgate.tasks.recording import ActiveRun, on_cancellation, recorded
from podgate.tasks.training import check_recipe, plan_training, prepare, register, run_trainer


@flow(name="train", persist_result=False, on_cancellation=[on_cancellation])
def train(
    recipe: Annotated[str, Field(description="The recipe's path, from the folder of podgate.yaml.")],
    pod: Annotated[
        str | None, Field(description="Where to train. With none, the first pod that fits.")
    ] = None,
    overrides: Annotated[list[str] | None, Field(description="Changes to the recipe: train.epochs=2")] = None,
    allow: AllowedCodes = None,
    fleet: FleetName = "",
) -> State[Any]:
    """Check data and pod, wait for approval, fine-tune on the pod, and register the result."""

    def steps(run: ActiveRun) -> None:
        def make_plan(shown: Plan | None) -> Plan:
            checked = check_recipe(run, recipe, overrides or [])
            chosen = shown.inputs["pod"] if shown else pod
            candidates = [run.lab.fleet.pod(chosen)] if chosen else run.lab.fleet.select(None)
            return plan_training(
                run, checked, placement.choose(checked.recipe, examine_pods(run, candidates, "write"))
            )

        operation = gate(run, make_plan)
        job = prepare(run, operation)
        summary = run_trainer(run, operation, job)
        register(run, operation, summary)

    return recorded(recipe, fleet, steps, allow)
