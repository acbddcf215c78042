"""The retire flow."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from podgate.archive.planning import DELETE, Request, plan_archiving, scope_of
from podgate.archive.sending import pods_of, proven
from podgate.fleet.volumes import Volumes
from podgate.flows.parameters import AllowedCodes, ArchiveName, FleetName, PodNames, ProofKind, SecretsArchive
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.gates import Gate
from podgate.tasks.archive import delete_proven, send_and_prove, take_inventory


@podgate_flow(subject=lambda given: " ".join(given["patterns"]))
def retire(
    patterns: Annotated[list[str], Field(description="Paths or globs, whole or from the workspace.")],
    to: ArchiveName,
    pods: PodNames = (),
    discard: Annotated[Sequence[str], Field(description="Names or globs to delete with no copy.")] = (),
    secrets_to: SecretsArchive = "",
    proof: ProofKind = "read",
    allow: AllowedCodes = (),
    fleet: FleetName = "",
) -> Outcome:
    """Archive files, prove the copy, store a receipt, and only then delete them from the pods."""
    run = this_run()
    gate = Gate(run)
    if not (operation := gate.operation):
        request = Request(
            retire=True,
            patterns=patterns,
            to=to,
            discard=list(discard),
            secrets_to=secrets_to or None,
            proof=proof,
        )
        scope = scope_of(run, request, run.fleet.select(pods), gate.shown)
        operation = gate.ask(plan_archiving(run, scope, take_inventory.map(run, scope.planned, scope)))
    outcomes = send_and_prove.map(run, pods_of(run, operation), operation)
    if operation.decision.choice == DELETE and (proofs := proven(outcomes)):
        outcomes += delete_proven.map(run, proofs, operation, Volumes(run))
    return Outcome.total([operation.outcome, *outcomes]).judged()
