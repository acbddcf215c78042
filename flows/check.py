"""The check flow."""

from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.data.settings import DataGates
from podgate.flows.parameters import AllowedCodes, Benchmarks, ColumnNames, FleetName, ToolsFile
from podgate.recipes.recipe import Data
from podgate.tasks.active import ActiveRun
from podgate.tasks.data import check_rows, check_tokens
from podgate.tasks.recording import recorded


@flow(name="check", persist_result=False)
def check(
    data: Annotated[
        str, Field(description="A file from the workspace's folder, POD:PATH, or a dataset's NAME@VERSION.")
    ],
    eval_file: Annotated[str, Field(description="Held-out rows to check for leaks.")] = "",
    benchmarks: Benchmarks = (),
    tools: ToolsFile = "",
    model: Annotated[str, Field(description="Also check the rows with this model's tokenizer.")] = "",
    pod: Annotated[str, Field(description="Where the tokenizer runs. If empty, the first pod.")] = "",
    max_length: Annotated[int, Field(description="In tokens, as in the recipe.", ge=2)] = 1024,
    allow: AllowedCodes = (),
    fleet: FleetName = "",
    columns: ColumnNames = (),
) -> State[Any]:
    """Put data through the gates that training would. Changes nothing."""

    def steps(run: ActiveRun) -> None:
        rules = DataGates(benchmarks=list(benchmarks), tool_schema_path=tools or None)
        report = check_rows(
            run, Data.named(data, eval_file or None, run.lab.fleet.root, columns), rules, freeze=bool(model)
        )
        if model:
            check_tokens(run, report, model, pod, max_length)
        run.fail_on_findings()

    return recorded(data, fleet, steps, allow)
