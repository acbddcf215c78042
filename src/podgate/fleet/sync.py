"""Plan a sync of the fleet."""

import dataclasses
import hashlib
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from podgate.agent import files
from podgate.agent.findings import Finding, faults
from podgate.agent.site import MANAGED
from podgate.agent.sync import code, steps
from podgate.errors import Blocked, PodgateError
from podgate.fleet import sync_tables
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod
from podgate.fleet.tooling import provide_uv
from podgate.fleet.volumes import Volumes
from podgate.ledger.gates import Operation
from podgate.ledger.plan import Plan


@dataclass(frozen=True)
class Part:
    """One pod's share of a sync: a plan, or the findings that keep it out."""

    pod: Pod
    plan: steps.PodPlan | None
    findings: list[Finding]
    done_by: str | None = None  # The pod that does the work, where both have the same files.


def by_volume(volumes: Volumes, pods: Sequence[Pod]) -> list[list[Pod]]:
    """Pods of one volume go one after another, since git and uv would get in each other's way."""
    groups: dict[str, list[Pod]] = {}
    for pod in pods:
        groups.setdefault(
            pod.name if pod.name in volumes.failures else volumes.of(pod).pods[0].name, []
        ).append(pod)
    return list(groups.values())


def plan_group(lab: Lab, volumes: Volumes, pods: Sequence[Pod], ref: str | None, exact: bool) -> list[Part]:
    parts: list[Part] = []
    for pod in pods:
        twin = next(
            (part for part in parts if _shared_files(part.pod) == _shared_files(pod) is not None), None
        )
        if twin is None:
            parts.append(_plan_pod(lab, volumes, pod, ref, exact))
        elif (set(twin.pod.extras), set(twin.pod.secrets)) == (set(pod.extras), set(pod.secrets)):
            parts.append(Part(pod, None, [], done_by=twin.pod.name))
        else:
            message = (
                f"It shares its venv and .env with {twin.pod.name}, and declares other extras or secrets"
            )
            conflict = Finding(
                "sync.conflict", "error", message, "Make them agree in podgate.yaml.", pod.name
            )
            parts = [Part(part.pod, None, part.findings) if part is twin else part for part in parts]
            parts.append(Part(pod, None, [conflict]))
    return parts


def fleet_plan(lab: Lab, parts: Sequence[Part], exact: bool, run_id: str) -> Plan:
    """A pod that is refused is left out and named, and the others go ahead."""
    findings = [finding for part in parts for finding in part.findings]
    planned = {part.pod.name: part.plan for part in parts if part.plan}
    if not planned:
        raise Blocked.by(findings)
    pods = {
        name: {"plan": plan, "settings": _settings(lab, lab.fleet.pod(name), run_id)}
        for name, plan in planned.items()
    }
    twins = {part.pod.name: part.done_by for part in parts if part.done_by in planned}
    return Plan(
        title=f"Sync {', '.join(planned)}",
        choices=["approve"],
        inputs={"pods": pods, "exact": exact},
        sections=sync_tables.sections(
            planned, twins, [p.pod.name for p in parts if p.pod.trainer_venv == MANAGED]
        ),
        findings=findings,
        only_adds=all(map(_only_adds, planned.values())),
    )


def frozen_part(lab: Lab, operation: Operation, name: str) -> tuple[Pod, steps.PodPlan, dict[str, str]]:
    """A pod's part of an operation. A retry must find the settings and secrets that were planned with."""
    pod, frozen = lab.fleet.pod(name), operation.plan.inputs["pods"][name]
    if _settings(lab, pod, operation.run_id) != frozen["settings"]:
        raise Blocked(
            "gate.void", "Its settings or secrets have changed since the plan", "Run sync again.", name
        )
    return pod, frozen["plan"], _secrets_of(lab, pod)


def _settings(lab: Lab, pod: Pod, run_id: str) -> dict[str, object]:
    return {
        **pod.model_dump(include={"project", "venv", "extras"}),
        "secrets": _fingerprint(_secrets_of(lab, pod), run_id),
    }


def _secrets_of(lab: Lab, pod: Pod) -> dict[str, str]:
    if missing := [name for name in pod.secrets if name not in lab.secrets]:
        fix = f"Export them, or put them in {lab.fleet.root / '.env'}."
        raise Blocked("env.missing", f"There is no value here for {', '.join(missing)}", fix, pod.name)
    return {name: lab.secrets[name] for name in pod.secrets}


def _fingerprint(values: dict[str, str], salt: str) -> str:
    """Shows a change of the secrets, and is too slow to guess them from."""
    if not values:
        return ""
    return hashlib.scrypt(repr(sorted(values.items())).encode(), salt=salt.encode(), n=2**14, r=8, p=1).hex()[
        :32
    ]


def _plan_pod(lab: Lab, volumes: Volumes, pod: Pod, ref: str | None, exact: bool) -> Part:
    if pod.name in volumes.failures:
        return Part(pod, None, volumes.failures[pod.name].findings)
    link = lab.link(pod)
    try:
        values = _secrets_of(lab, pod)
        if pod.project:
            provide_uv(link)
        answer = link.remote(steps.plan, 2 * code.SECONDS)(link.site, pod.repo, ref, exact, values)
        if answer["plan"] is None:
            return Part(pod, None, [Finding(**answer["refusal"], pod=pod.name)])  # type: ignore[arg-type]
        users = (
            volumes.in_use(pod, [pod.venv], "venv.in_use") if steps.disturbs_the_venv(answer["plan"]) else []
        )
    except PodgateError as error:
        return Part(pod, None, [dataclasses.replace(finding, pod=pod.name) for finding in error.findings])
    return Part(pod, None if faults(users) else answer["plan"], users)


def _shared_files(pod: Pod) -> list[str] | None:
    """Project and venv as paths on the volume, if both are on it."""
    paths = [pod.project or pod.workspace, pod.venv]
    if all(files.within(path, pod.workspace) for path in paths):
        return [posixpath.relpath(path, pod.workspace) for path in paths]
    return None


def _only_adds(plan: steps.PodPlan) -> bool:
    move, build = plan["code"], plan["venv"]
    return not (
        (move and move["action"] == "switch")
        or (
            build
            and (
                build["action"] == "replace"
                or any(change["before"] is not None for change in build["changes"])
            )
        )
        or "change" in plan["secrets"].values()
    )
