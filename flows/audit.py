"""The audit flow."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from podgate.fleet.tables import check_table
from podgate.flows.parameters import FleetName, PodNames
from podgate.tasks.pods import examine_pods
from podgate.tasks.recording import ActiveRun, Ended, recorded


@flow(name="audit", persist_result=False)
def audit(pods: PodNames = None, fleet: FleetName = "") -> State[Any]:
    """Judge every pod by the policy. Changes nothing. Fails if any pod is not healthy."""

    def steps(run: ActiveRun) -> None:
        examined = examine_pods(run, run.lab.fleet.select(pods))
        run.findings += [finding for health in examined for finding in health.findings]
        run.result["pods"] = {health.pod.name: health.as_json() for health in examined}
        run.sections.append(check_table(examined))
        if not all(health.healthy for health in examined):
            raise Ended("failed")

    return recorded(", ".join(pods or ["all pods"]), fleet, steps)
