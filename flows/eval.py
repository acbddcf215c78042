"""The eval flow."""

from typing import Annotated

from pydantic import Field

from podgate.evaluation import measuring
from podgate.evaluation.sitting import Sitting
from podgate.fleet.context import RunContext
from podgate.fleet.health import PodHealth
from podgate.flows.parameters import AllowedCodes, FleetName, Overrides
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.forms import one_of
from podgate.tasks.evaluation import find_sitting, measure
from podgate.tasks.pods import examine
from podgate.training import placement


@podgate_flow(subject="model")
def eval(
    model: Annotated[str, Field(description="A training run or a model. For a baseline, a recipe's path.")],
    pod: Annotated[str, one_of("pods", "A pod or a tag. If empty, where it was trained.")] = "",
    overrides: Overrides = (),
    allow: AllowedCodes = (),
    fleet: FleetName = "",
) -> Outcome:
    """Measure a model, its base and the track's champion on the sealed rows. Promotes nothing."""
    run = this_run()
    sitting = find_sitting(run, model, list(overrides))
    stored = run.ledger.evaluations.of(run_id=run.id)
    evaluation = (
        stored[0]
        if stored
        else run.ledger.evaluations.add(measure(run, choose_pod(run, sitting, pod), sitting))
    )
    return measuring.report(run, sitting, evaluation)


def choose_pod(run: RunContext, sitting: Sitting, named: str) -> PodHealth:
    """The pod that trained the model, since it has the files. If that does not fit, any other."""
    for begun in measuring.begun_on(run):
        return examine(run, begun, "write")
    for home in examine.map(run, [] if named else measuring.trained_on(run, sitting), "write"):
        if not placement.obstacles([sitting.on_one_gpu], home):
            return home
    examined = examine.map(run, run.fleet.for_work(named), "write")
    return placement.rank(run, [sitting.on_one_gpu], examined)[0].health
