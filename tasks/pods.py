"""Tasks that look at pods."""

import logging
from collections.abc import Sequence

from prefect import get_run_logger

from podgate.agent.facts import Depth
from podgate.fleet.health import PodHealth, examine
from podgate.fleet.history import record_audit
from podgate.fleet.inventory import Pod
from podgate.fleet.tables import check_table, versions
from podgate.report.document import Section, count, printable
from podgate.tasks.recording import ActiveRun
from podgate.tasks.step import step


@step("examine {pod.name}")
def examine_pod(run: ActiveRun, pod: Pod, depth: Depth) -> PodHealth:
    health = examine(run.lab, pod, depth)
    for finding in health.findings:
        level = logging.ERROR if finding.severity == "error" else logging.WARNING
        get_run_logger().log(level, "%s: %s", finding.code, printable(finding.message))
    return health


def examine_pods(run: ActiveRun, pods: Sequence[Pod], depth: Depth = "full") -> list[PodHealth]:
    run.report(f"examining {count(len(pods), 'pod')}")
    futures = [examine_pod.submit(run, pod, depth) for pod in pods]
    return [future.result() for future in futures]


def audit_pods(run: ActiveRun, pods: Sequence[Pod]) -> list[PodHealth]:
    """Examine the pods, and put what was found on the run's record."""
    examined = examine_pods(run, pods)
    run.findings += [finding for health in examined for finding in health.findings]
    run.result["pods"] = {health.pod.name: health.as_json() for health in examined}
    run.result["versions"] = {health.pod.name: versions(health, run.lab.fleet.policy) for health in examined}
    run.sections.append(check_table(examined))
    return examined


def report_changes(run: ActiveRun, examined: Sequence[PodHealth]) -> None:
    run.result["changes"] = changes = record_audit(run.lab, run.id, examined)
    lines = [f"{pod}: {'; '.join(changed)}" for pod, changed in changes.items()]
    run.sections.append(Section(heading="Since the last audit", lines=lines or ["Nothing has changed."]))
