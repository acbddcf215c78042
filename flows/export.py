"""The export flow."""

from typing import Annotated

from pydantic import Field

from podgate.data.rollouts import Method
from podgate.data.selecting import Selection
from podgate.data.settings import SIMILARITY, DataChecks
from podgate.data.sources import Sources
from podgate.data.splitting import DEV_SHARE, EVAL_SHARE
from podgate.flows.parameters import AllowedCodes, Benchmarks, ColumnNames, FleetName, ToolsFile
from podgate.recipes.recipe import columns_of
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.tasks.data import export_version
from podgate.training import inputs
from podgate.workspace.config import Name
from podgate.workspace.folder import resolve


@podgate_flow(subject="name")
def export(
    sources: Annotated[
        list[str],
        Field(description="Folders of captures, rollouts and data files, from the workspace's folder."),
    ],
    method: Annotated[Method, Field(description="What the rows are for.")],
    name: Annotated[Name, Field(description="The dataset. A new version inherits the last one's split.")],
    tools: ToolsFile = "",
    system_template: Annotated[str, Field(description="A file with the system prompt for captures.")] = "",
    attested: Annotated[
        bool, Field(description="Count a verified branch only if a verifier signed it.")
    ] = False,
    redact: Annotated[bool, Field(description="Remove credentials and personal data.")] = False,
    eval_share: Annotated[float, Field(description="The share of rows to seal.", ge=0, le=0.5)] = EVAL_SHARE,
    similarity: Annotated[
        float, Field(description="Prompts this alike are one group.", ge=0.3, le=1)
    ] = SIMILARITY,
    benchmarks: Benchmarks = (),
    job_base_model: Annotated[str, Field(description="Also write a job manifest for this model.")] = "",
    allow: AllowedCodes = (),
    fleet: FleetName = "",
    columns: ColumnNames = (),
    dev_share: Annotated[
        float, Field(description="The share of rows that give a loss during training.", ge=0, le=0.5)
    ] = DEV_SHARE,
    dedupe: Annotated[bool, Field(description="Keep one of each row that comes several times.")] = False,
    limit: Annotated[
        int, Field(description="Keep at most this many rows, drawn by the seed. 0 keeps all.", ge=0)
    ] = 0,
    seed: Annotated[
        int, Field(description="Another seed gives another split, and draws other rows.", ge=0)
    ] = 0,
) -> Outcome:
    """Make a checked, split and versioned dataset from captures, rollouts and files."""
    run = this_run()
    config = run.fleet.config
    tool_list, template = (resolve(path, config) if path else None for path in (tools, system_template))
    paths = inputs.local_files(run, sources)
    gathered = Sources(paths, method, tool_list, template, attested, redact, columns_of(columns))
    rules = DataChecks(similarity=similarity, benchmarks=list(map(str, inputs.local_files(run, benchmarks))))
    selection = Selection(eval_share, dev_share, seed, dedupe, limit)
    return export_version(run, name, gathered, rules, selection, job_base_model)
