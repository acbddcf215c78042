"""Pods' health as tables."""

from collections.abc import Sequence

from podgate.agent.findings import by_severity
from podgate.fleet.health import PodHealth
from podgate.report.document import Section

# A column, and the first part of the codes that it sums up.
CHECKS = {"Venv": ("venv",), "Disk": ("disk",), "GPUs": ("gpu",)}


def check_table(pods: Sequence[PodHealth]) -> Section:
    rows = [[health.pod.name, _verdict(health), *_cells(health)] for health in pods]
    return Section(columns=["Pod", "Health", "Reach", *CHECKS], rows=rows)


def _verdict(health: PodHealth) -> str:
    if health.healthy:
        return "healthy"
    return "unhealthy" if any(finding.severity == "error" for finding in health.findings) else "unknown"


def _cells(health: PodHealth) -> list[str]:
    if health.facts is None:
        return [health.findings[0].severity, *["-"] * len(CHECKS)]
    disk = health.facts.get("disk")
    passed = {"Disk": f"{disk['free_bytes'] / 1e9:,.0f} GB" if disk else "-", "GPUs": str(len(health.gpus))}
    cells = ["ok"]
    for column, subjects in CHECKS.items():
        worst = by_severity(f for f in health.findings if f.code.partition(".")[0] in subjects)
        cells.append(worst[0].severity if worst else passed.get(column, "ok"))
    return cells
