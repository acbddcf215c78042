"""The audit flow."""

from podgate.fleet import history
from podgate.fleet.tables import health_report, version_report
from podgate.flows.parameters import AllowedCodes, FleetName, PodNames, pods_named
from podgate.report.document import count
from podgate.report.outcome import Outcome
from podgate.runtime import events
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.routing import audit_elsewhere
from podgate.tasks.pods import examine


@podgate_flow(subject=pods_named)
def audit(pods: PodNames = (), allow: AllowedCodes = (), fleet: FleetName = "") -> Outcome:
    """Judge every pod by the policy, and say what changed. Changes nothing."""
    run = this_run()
    selected = run.fleet.select(pods)
    elsewhere = audit_elsewhere(run, selected)
    here = [pod for pod in selected if pod.name not in elsewhere.data["pods"]]
    run.report(f"examining {count(len(here), 'pod')}")
    examined = examine.map(run, here, owners=True)
    for turn in history.turns(run, examined):
        events.pod_turned(run, turn)
    found = health_report(examined) + version_report(examined, run.fleet.policy)
    return (found + history.record_audit(run, examined) + elsewhere).judged()
