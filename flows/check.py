"""The check flow."""

from typing import Annotated

from pydantic import Field

from podgate.data.settings import DataChecks
from podgate.flows.parameters import AllowedCodes, Benchmarks, ColumnNames, FleetName, ToolsFile
from podgate.recipes.recipe import Data
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.forms import one_of
from podgate.tasks.data import check_rows, check_tokens
from podgate.training.inputs import report_of


@podgate_flow(subject="data")
def check(
    data: Annotated[
        str, Field(description="A file from the workspace's folder, POD:PATH, or a dataset's NAME@VERSION.")
    ],
    eval_file: Annotated[str, Field(description="Held-out rows to check for leaks.")] = "",
    benchmarks: Benchmarks = (),
    tools: ToolsFile = "",
    model: Annotated[str, Field(description="Also check the rows with this model's tokenizer.")] = "",
    pod: Annotated[str, one_of("pods", "Where the tokenizer runs. If empty, the first pod.")] = "",
    max_length: Annotated[int, Field(description="In tokens, as in the recipe.", ge=2)] = 1024,
    allow: AllowedCodes = (),
    fleet: FleetName = "",
    columns: ColumnNames = (),
) -> Outcome:
    """Put data through the gates that training would. Changes nothing."""
    run, rules = this_run(), DataChecks(benchmarks=list(benchmarks), tool_schema_path=tools or None)
    named = Data.named(data, eval_file or None, run.fleet.root, columns)
    run.report("checking the rows")
    report = check_rows(run, named, rules, run.fleet.config, freeze=bool(model))
    tokens = check_tokens(run, run.fleet.pod_or_first(pod), report, model, max_length) if model else Outcome()
    return (report_of(report) + tokens).judged()
