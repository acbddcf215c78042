"""Tasks that look at pods."""

import logging
from collections.abc import Sequence

from prefect import get_run_logger, runtime

from podgate.agent.facts import Depth
from podgate.agent.findings import faults
from podgate.fleet.health import PodHealth, examine
from podgate.fleet.history import record_audit
from podgate.fleet.pods import Pod
from podgate.fleet.tables import check_table, versions
from podgate.ledger.runs import Run
from podgate.report.document import Section, count, printable
from podgate.tasks.active import ActiveRun
from podgate.tasks.notices import lines_of, tell
from podgate.tasks.routing import ended_run, forward
from podgate.tasks.step import step

ELSEWHERE_SECONDS = 180


@step("examine {pod.name}")
def examine_pod(run: ActiveRun, pod: Pod, depth: Depth) -> PodHealth:
    health = examine(run.lab, pod, depth, owners=run.kind == "audit")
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
    for health in examined if run.lab.fleet.notify else ():
        _tell_of_turn(run, health)
    run.result["changes"] = changes = record_audit(run.lab, run.id, examined)
    lines = [f"{pod}: {'; '.join(changed)}" for pod, changed in changes.items()]
    run.sections.append(Section(heading="Since the last audit", lines=lines or ["Nothing has changed."]))


def audit_elsewhere(run: ActiveRun, pods: Sequence[Pod]) -> tuple[list[Pod], list[Run]]:
    """Have other machines' workers audit their own local pods. Returns the pods that are left, and the audits."""
    asked = []
    for machine in sorted({str(pod.machine) for pod in pods if pod.is_elsewhere}):
        names = [pod.name for pod in pods if pod.machine == machine]
        asked.append(forward(machine, {**runtime.flow_run.parameters, "pods": names}))
    ended = (ended_run(run.lab, run.kind, other, ELSEWHERE_SECONDS) for other in asked if other)
    answered = [audit for audit in ended if audit and "pods" in audit.result]
    return [pod for pod in pods if all(pod.name not in audit.result["pods"] for audit in answered)], answered


def merge_audits(run: ActiveRun, others: Sequence[Run]) -> None:
    for audit in others:
        run.findings += audit.findings
        run.sections += [Section(**section) for section in audit.result["report"]]
        for key in ("pods", "versions", "changes"):
            run.result[key].update(audit.result.get(key, {}))


def _tell_of_turn(run: ActiveRun, health: PodHealth) -> None:
    """Keyed by the audit before, so that two which see the same turn tell of it once."""
    name, before = health.pod.name, run.lab.ledger.pods.audited(health.pod.name) or {}
    causes = faults(health.findings)
    idle = [finding for finding in health.findings if finding.code == "pod.idle"]
    for state, findings, was in (
        ("is unhealthy", causes, not before.get("healthy", True)),
        ("sits idle", idle, "pod.idle" in before.get("findings", ())),
    ):
        if findings and not was:
            key, subject = f"{name} {state} after {before.get('run')}", f"The pod {name} {state}"
            tell(run.lab, key, subject, [subject, *lines_of(findings)])
