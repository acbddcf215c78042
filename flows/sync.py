"""The sync flow."""

from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.agent.findings import faults
from podgate.flows.parameters import AllowedCodes, FleetName, PodNames
from podgate.ledger.plan import Plan
from podgate.tasks.active import ActiveRun, Ended
from podgate.tasks.gate import gate
from podgate.tasks.pods import audit_pods
from podgate.tasks.recording import on_cancellation, recorded
from podgate.tasks.syncing import apply_sync, plan_sync

# What a sync is there to mend. A pod's other findings are reported, and do not fail it.
MENDED = ("pod.unreachable", "venv.missing", "venv.not_active", "git.behind")


@flow(name="sync", persist_result=False, on_cancellation=[on_cancellation])
def sync(
    pods: PodNames = (),
    ref: Annotated[str, Field(description="A branch, tag or commit. If empty, fast-forward.")] = "",
    exact: Annotated[bool, Field(description="Also remove what the lock does not ask for.")] = False,
    allow: AllowedCodes = (),
    fleet: FleetName = "",
) -> State[Any]:
    """Bring code, venv and secrets to the pods. A plan that removes or replaces anything waits for approval."""

    def steps(run: ActiveRun) -> None:
        selected = run.lab.fleet.select(pods)

        def make_plan(shown: Plan | None) -> Plan:
            return plan_sync(
                run,
                [pod for pod in selected if not shown or pod.name in shown.inputs["pods"]],
                ref or None,
                exact,
            )

        operation = gate(run, make_plan)
        run.sections += operation.plan.sections
        run.findings += apply_sync(run, operation)
        failed = faults(run.findings)
        after = [finding for health in audit_pods(run, selected) for finding in health.findings]
        if failed or any(finding.code in MENDED and finding.severity == "error" for finding in after):
            raise Ended("failed")

    return recorded(", ".join(pods or ["all pods"]), fleet, steps, allow)
