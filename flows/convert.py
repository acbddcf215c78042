"""The convert flow, which `podgate export` runs. The flow `export` is for data."""

from typing import Annotated

from pydantic import Field

from podgate.agent.exports import Format
from podgate.flows.parameters import AllowedCodes, FleetName, ModelName
from podgate.recipes.recipe import Export
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.forms import one_of
from podgate.shipping import pulling
from podgate.shipping.exporting import Order
from podgate.shipping.hosts import weights_for
from podgate.tasks.shipping import deliver, export_model
from podgate.workspace.documents import validate
from podgate.workspace.folder import resolve


@podgate_flow(subject="model")
def convert(
    model: ModelName,
    to: Annotated[Format, Field(description="A whole model, a GGUF, or a GGUF with a Modelfile.")] = "gguf",
    quant: Annotated[str, Field(description="Such as Q8_0 or Q4_K_M. If empty, f16.")] = "",
    out: Annotated[
        str, Field(description="A new folder on the flow's machine. If empty, it stays on the pod.")
    ] = "",
    pod: Annotated[str, one_of("pods", "A pod, or `here`. If empty, where the model is.")] = "",
    allow: AllowedCodes = (),
    fleet: FleetName = "",
) -> Outcome:
    """Export a model, and prove in its real runtime that it answers as it was trained."""
    run = this_run()
    wanted = validate(Export, {"format": to, "quant": quant or None}, "the parameters")
    folder = resolve(out, run.fleet.config) if out else None
    if folder and not run.ledger.checkpoints.find(run.id):
        pulling.require_empty(folder)
    outcome = export_model(run, Order(run.id, weights_for(run.ledger, model), wanted, pod))
    return outcome + deliver(run, run.id, folder)
