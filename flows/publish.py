"""The publish flow."""

from typing import Annotated

from pydantic import Field

from podgate.flows.parameters import FleetName, ModelName
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.gates import Gate
from podgate.shipping.publishing import Wish
from podgate.tasks.shipping import plan_publishing, publish_to_hub


@podgate_flow(subject="model")
def publish(
    model: ModelName,
    repo: Annotated[str, Field(description="On the Hugging Face Hub, such as my-lab/helper.")],
    public: Annotated[bool, Field(description="Let anyone read it.")] = False,
    fleet: FleetName = "",
) -> Outcome:
    """Show a model's files and its card, wait for approval, upload them, and read them back."""
    run = this_run()
    gate = Gate(run)
    operation = gate.operation or gate.ask(plan_publishing(run, model, Wish(repo, public), gate.shown))
    return publish_to_hub(run, operation)
