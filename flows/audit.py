"""The audit flow."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from podgate.fleet.tables import version_matrix
from podgate.flows.parameters import AllowedCodes, FleetName, PodNames
from podgate.tasks.active import ActiveRun
from podgate.tasks.pods import audit_elsewhere, audit_pods, merge_audits, report_changes
from podgate.tasks.recording import recorded


@flow(name="audit", persist_result=False)
def audit(pods: PodNames = (), allow: AllowedCodes = (), fleet: FleetName = "") -> State[Any]:
    """Judge every pod by the policy, and say what changed. Changes nothing. Fails if any pod is not healthy."""

    def steps(run: ActiveRun) -> None:
        here, answered = audit_elsewhere(run, run.lab.fleet.select(pods))
        examined = audit_pods(run, here)
        run.sections.append(version_matrix(examined, run.lab.fleet.policy))
        report_changes(run, examined)
        merge_audits(run, answered)
        run.fail_on_findings()

    return recorded(", ".join(pods or ["all pods"]), fleet, steps, allow)
