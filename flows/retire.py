"""The retire flow."""

from collections.abc import Sequence
from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.archive.planning import DELETE, Request
from podgate.errors import Blocked, PodgateError
from podgate.flows.parameters import AllowedCodes, ArchiveName, FleetName, PodNames, ProofKind, SecretsArchive
from podgate.tasks.active import ActiveRun
from podgate.tasks.archiving import archive_all, delete_all, plan_archiving
from podgate.tasks.gate import gate
from podgate.tasks.recording import on_cancellation, recorded


@flow(name="retire", persist_result=False, on_cancellation=[on_cancellation])
def retire(
    patterns: Annotated[list[str], Field(description="Paths or globs, whole or from the workspace.")],
    to: ArchiveName,
    pods: PodNames = (),
    discard: Annotated[Sequence[str], Field(description="Names or globs to delete with no copy.")] = (),
    secrets_to: SecretsArchive = "",
    proof: ProofKind = "read",
    allow: AllowedCodes = (),
    fleet: FleetName = "",
) -> State[Any]:
    """Archive files, prove the copy, store a receipt, and only then delete them from the pods."""

    def steps(run: ActiveRun) -> None:
        request = Request(
            retire=True,
            patterns=patterns,
            to=to,
            discard=list(discard),
            secrets_to=secrets_to or None,
            proof=proof,
        )
        try:
            operation = gate(
                run, lambda shown: plan_archiving(run, request, run.lab.fleet.select(pods), shown)
            )
        except Blocked as blocked:
            # A changed file fails the run, whether that is seen at the gate or just before its unlink.
            changed = any(finding.code == "retire.changed" for finding in blocked.findings)
            raise (PodgateError.by(blocked.findings) if changed else blocked) from None
        receipts = archive_all(run, operation)
        if operation.decision.choice == DELETE and receipts:
            delete_all(run, operation, receipts)
        run.fail_on_findings()

    return recorded(" ".join(patterns), fleet, steps, allow)
