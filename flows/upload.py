"""The upload flow."""

from typing import Annotated

from pydantic import Field

from podgate.archive.places import pod_and_path
from podgate.archive.planning import Request, plan_archiving, scope_of
from podgate.flows.parameters import ArchiveName, FleetName, PodPath, ProofKind, SecretsArchive
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.gates import Gate
from podgate.tasks.archive import send_and_prove, take_inventory


@podgate_flow(subject="source")
def upload(
    source: PodPath,
    to: ArchiveName,
    as_path: Annotated[str, Field(description="Its path in the archive. If empty, POD/FULL/PATH.")] = "",
    secrets_to: SecretsArchive = "",
    proof: ProofKind = "read",
    fleet: FleetName = "",
) -> Outcome:
    """Copy a file or folder to an archive, and prove the copy. Nothing is replaced or deleted."""
    run = this_run()
    gate, (pod, path) = Gate(run), pod_and_path(run.fleet, source)
    if not (operation := gate.operation):
        base = as_path.rstrip("/") if as_path else None
        request = Request(
            retire=False, patterns=[path], to=to, base=base, secrets_to=secrets_to or None, proof=proof
        )
        scope = scope_of(run, request, [pod], gate.shown)
        operation = gate.ask(plan_archiving(run, scope, [take_inventory(run, pod, scope)]))
    return (operation.outcome + send_and_prove(run, pod, operation)).judged()
