"""Tasks that look at pods."""

import logging
from collections.abc import Sequence

from prefect import get_run_logger

from podgate.fleet.health import PodHealth, examine
from podgate.fleet.inventory import Pod
from podgate.report.document import count, printable
from podgate.tasks.recording import ActiveRun
from podgate.tasks.step import step


@step("examine {pod.name}")
def examine_pod(run: ActiveRun, pod: Pod) -> PodHealth:
    health = examine(run.lab, pod)
    for finding in health.findings:
        level = logging.ERROR if finding.severity == "error" else logging.WARNING
        get_run_logger().log(level, "%s: %s", finding.code, printable(finding.message))
    return health


def examine_pods(run: ActiveRun, pods: Sequence[Pod]) -> list[PodHealth]:
    run.report(f"examining {count(len(pods), 'pod')}")
    futures = [examine_pod.submit(run, pod) for pod in pods]
    return [future.result() for future in futures]
