"""The upload flow."""

from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.archive.places import pod_and_path
from podgate.archive.planning import Request
from podgate.flows.parameters import ArchiveName, FleetName, PodPath, ProofKind, SecretsArchive
from podgate.tasks.active import ActiveRun
from podgate.tasks.archiving import archive_all, plan_archiving
from podgate.tasks.gate import gate
from podgate.tasks.recording import on_cancellation, recorded


@flow(name="upload", persist_result=False, on_cancellation=[on_cancellation])
def upload(
    source: PodPath,
    to: ArchiveName,
    as_path: Annotated[str, Field(description="Its path in the archive. If empty, POD/FULL/PATH.")] = "",
    secrets_to: SecretsArchive = "",
    proof: ProofKind = "read",
    fleet: FleetName = "",
) -> State[Any]:
    """Copy a file or folder to an archive, and prove the copy. Nothing is replaced or deleted."""

    def steps(run: ActiveRun) -> None:
        pod, path = pod_and_path(run.lab.fleet, source)
        base = as_path.rstrip("/") if as_path else None
        request = Request(
            retire=False, patterns=[path], to=to, base=base, secrets_to=secrets_to or None, proof=proof
        )
        archive_all(run, gate(run, lambda shown: plan_archiving(run, request, [pod], shown)))
        run.fail_on_findings()

    return recorded(source, fleet, steps)
