"""The export flow."""

from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.data.rollouts import Method
from podgate.data.settings import SIMILARITY, DataGates
from podgate.data.sources import Sources
from podgate.flows.parameters import AllowedCodes, Benchmarks, ColumnNames, FleetName, ToolsFile
from podgate.recipes.recipe import columns_of
from podgate.tasks.active import ActiveRun
from podgate.tasks.data import export_version, write_job_manifest
from podgate.tasks.recording import recorded
from podgate.workspace.config import Name
from podgate.workspace.folder import resolve


@flow(name="export", persist_result=False)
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
    eval_share: Annotated[float, Field(description="The share of rows to seal.", ge=0, le=0.5)] = 0.2,
    similarity: Annotated[
        float, Field(description="Prompts this alike are one group.", ge=0.3, le=1)
    ] = SIMILARITY,
    benchmarks: Benchmarks = (),
    job_base_model: Annotated[str, Field(description="Also write a job manifest for this model.")] = "",
    allow: AllowedCodes = (),
    fleet: FleetName = "",
    columns: ColumnNames = (),
) -> State[Any]:
    """Make a checked, split and versioned dataset from captures, rollouts and files."""

    def steps(run: ActiveRun) -> None:
        config = run.lab.fleet.config
        inventory, template = (resolve(path, config) if path else None for path in (tools, system_template))
        gathered = Sources(
            [resolve(path, config) for path in sources],
            method,
            inventory,
            template,
            attested,
            redact,
            columns_of(columns),
        )
        rules = DataGates(
            similarity=similarity, benchmarks=[str(resolve(path, config)) for path in benchmarks]
        )
        version = export_version(run, name, gathered, rules, eval_share)
        if job_base_model:
            write_job_manifest(run, version, job_base_model)

    return recorded(name, fleet, steps, allow)
