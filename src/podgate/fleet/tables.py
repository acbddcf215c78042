"""Pods' health as tables."""

from collections.abc import Sequence

from podgate.agent.findings import by_severity
from podgate.agent.packages import normal
from podgate.fleet.health import PodHealth
from podgate.report.document import Section
from podgate.report.outcome import Outcome
from podgate.workspace.config import Policy

# For each column: a probe that shows it was checked, and the first parts of the codes that it sums up.
CHECKS = {
    "Venv": ("venv", ("venv", "dir", "process")),
    "Libs": ("venv", ("lib", "lock", "import")),
    "Code": ("checkout", ("git",)),
    "Scripts": ("tracked", ("launcher",)),
    "Env": ("missing_env", ("env", "cache")),
    "Disk": ("disk", ("disk", "write", "workspace")),
    "GPUs": ("gpus", ("gpu",)),
}
TRAINING_STACK = ("torch", "transformers", "trl", "peft", "accelerate")


def health_report(pods: Sequence[PodHealth]) -> Outcome:
    findings = [finding for health in pods for finding in health.findings]
    return Outcome(
        {"pods": {health.pod.name: health.as_json() for health in pods}}, [_checks(pods)], findings
    )


def version_report(pods: Sequence[PodHealth], policy: Policy) -> Outcome:
    found = {health.pod.name: versions(health, policy) for health in pods}
    names = list(dict.fromkeys(name for row in found.values() for name in row))
    rows = [[pod, *(row.get(name, "-" if row else "?") for name in names)] for pod, row in found.items()]
    differing = [name for name in names if len({row.get(name) for row in found.values() if row}) > 1]
    lines = [f"The pods differ in {', '.join(differing)}."] if differing else []
    return Outcome({"versions": found}, [Section("Versions", lines, ["Pod", *names], rows)])


def _checks(pods: Sequence[PodHealth]) -> Section:
    cells = {column: [_cell(health, *CHECKS[column]) for health in pods] for column in CHECKS}
    columns = [column for column in CHECKS if set(cells[column]) != {"-"}]
    rows = [
        [health.pod.name, _verdict(health), *(cells[c][n] for c in columns)] for n, health in enumerate(pods)
    ]
    return Section(columns=["Pod", "Health", *columns], rows=rows)


def versions(health: PodHealth, policy: Policy) -> dict[str, str]:
    """Python and the watched libraries. Where none is watched, the training stack."""
    venv = health.facts.get("venv") if health.facts else None
    if not venv or not venv["python"]:
        return {}
    names = map(normal, [*policy.watch, *policy.watch_if_installed] or TRAINING_STACK)
    return {
        "python": venv["python"],
        **{n: venv["libraries"][n]["build"] for n in names if n in venv["libraries"]},
    }


def _verdict(health: PodHealth) -> str:
    if health.healthy:
        return "healthy"
    if not any(finding.severity == "error" for finding in health.findings):
        return "unknown"
    return "unhealthy" if health.facts else "unreachable"


def _cell(health: PodHealth, probe: str, subjects: tuple[str, ...]) -> str:
    worst = by_severity(finding for finding in health.findings if finding.code.partition(".")[0] in subjects)
    if worst:
        return worst[0].severity
    if health.facts is None or probe not in health.facts:
        return "-"
    if probe == "venv" and not health.facts["venv"]["python"]:  # It has none but the trainer's.
        return "-"
    if probe == "disk":
        return f"{health.facts['disk']['free_bytes'] / 1e9:,.0f} GB"
    return str(len(health.gpus)) if probe == "gpus" else "ok"
