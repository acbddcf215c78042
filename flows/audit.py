"""The audit flow."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from podgate.fleet.tables import version_matrix
from podgate.flows.parameters import AllowedCodes, FleetName, PodNames
from podgate.tasks.pods import audit_pods, report_changes
from podgate.tasks.recording import ActiveRun, Ended, recorded


@flow(name="audit", persist_result=False)
def audit(pods: PodNames = None, allow: AllowedCodes = None, fleet: FleetName = "") -> State[Any]:
    """Judge every pod by the policy, and say what changed. Changes nothing. Fails if any pod is not healthy."""

    def steps(run: ActiveRun) -> None:
        examined = audit_pods(run, run.lab.fleet.select(pods))
        run.sections.append(version_matrix(examined, run.lab.fleet.policy))
        report_changes(run, examined)
        if not all(health.healthy for health in examined):
            raise Ended("failed")

    return recorded(", ".join(pods or ["all pods"]), fleet, steps, allow)
