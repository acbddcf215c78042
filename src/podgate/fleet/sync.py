"""Plan a sync of the fleet, and carry it out on each pod."""

import dataclasses
import hashlib
import posixpath
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel

from podgate.agent import disk, files
from podgate.agent.findings import Finding, errors, faults
from podgate.agent.site import change
from podgate.agent.sync import code, secrets, steps
from podgate.errors import Blocked, PodError, PodgateError
from podgate.fleet import sync_tables
from podgate.fleet.context import RunContext
from podgate.fleet.health import PodHealth
from podgate.fleet.lab import Lab
from podgate.fleet.managed import trainer_venv
from podgate.fleet.pods import Pod
from podgate.fleet.preflight import install_preflight
from podgate.fleet.tables import health_report, version_report
from podgate.fleet.tooling import provide_uv
from podgate.fleet.volumes import Volumes
from podgate.ledger.plan import AS_IT_IS, Plan
from podgate.report.document import Section
from podgate.report.outcome import Outcome

# What a sync is there to mend. A pod's other findings are reported, and do not fail it.
MENDED = ("pod.unreachable", "venv.missing", "venv.not_active", "git.behind")


class Settings(BaseModel):
    project: str | None
    venv: str
    extras: list[str]
    secrets: str  # Their fingerprint.


class PodInputs(BaseModel):
    plan: Annotated[steps.PodPlan, AS_IT_IS]
    settings: Settings


class Inputs(BaseModel):
    """What an approval to sync covers."""

    pods: dict[str, PodInputs]
    exact: bool


@dataclass(frozen=True)
class Part:
    """One pod's share of a sync: a plan, or the findings that keep it out."""

    pod: Pod
    plan: steps.PodPlan | None
    findings: list[Finding]
    done_by: str | None = None  # The pod that does the work, where both have the same files.
    has_workspace: bool = True


def by_volume(volumes: Volumes, pods: Sequence[Pod]) -> list[list[Pod]]:
    """Pods of one volume go one after another, since git and uv would get in each other's way."""
    groups: dict[str, list[Pod]] = {}
    for pod in pods:
        groups.setdefault(
            pod.name if pod.name in volumes.failures else volumes.of(pod).pods[0].name, []
        ).append(pod)
    return list(groups.values())


def plan_group(lab: Lab, pods: Sequence[Pod], volumes: Volumes, ref: str | None, exact: bool) -> list[Part]:
    lab.report(f"planning for {', '.join(pod.name for pod in pods)}")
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


def still_planned(pods: Sequence[Pod], shown: Plan | None) -> list[Pod]:
    """After the approval, a pod that was left out stays out."""
    return [pod for pod in pods if not shown or pod.name in Inputs.model_validate(shown.inputs).pods]


def fleet_plan(lab: Lab, parts: Sequence[Part], exact: bool, run_id: str, shown: Plan | None = None) -> Plan:
    """A pod that is refused is left out and named, and the others go ahead. Not so one that was approved."""
    findings = [finding for part in parts for finding in part.findings]
    planned = {part.pod.name: part.plan for part in parts if part.plan}
    if not planned or (shown and faults(findings)):
        raise Blocked.by(findings)
    pods = {
        name: PodInputs(plan=plan, settings=_settings(lab, lab.fleet.pod(name), run_id))
        for name, plan in planned.items()
    }
    twins = {part.pod.name: part.done_by for part in parts if part.done_by in planned}
    return Plan(
        title=f"Sync {', '.join(planned)}",
        choices=["approve"],
        inputs=Inputs(pods=pods, exact=exact).model_dump(),
        sections=[
            sync_tables.section(part.pod, part.plan, part.has_workspace, twins) for part in parts if part.plan
        ],
        findings=findings,
        only_adds=all(map(_only_adds, planned.values())),
    )


def turns(lab: Lab, plan: Plan) -> dict[str, threading.Lock]:
    """A lock for each pod. Pods go side by side, but those of one volume take turns."""
    locks = defaultdict[str, threading.Lock](threading.Lock)
    names = Inputs.model_validate(plan.inputs).pods
    return {name: locks[lab.ledger.pods.volume(name) or name] for name in names}


def sync_pod(run: RunContext, name: str, whole: Plan, turns: Mapping[str, threading.Lock]) -> Outcome:
    """A pod that fails stops no other."""
    lines: list[str] = []
    findings: list[Finding] = []
    inputs, pod = Inputs.model_validate(whole.inputs), run.fleet.pod(name)
    link, plan = run.link(pod), inputs.pods[name].plan
    try:
        if _settings(run, pod, run.id) != inputs.pods[name].settings:
            raise Blocked(
                "gate.void", "Its settings or secrets have changed since the plan", "Run sync again.", name
            )
        values = _secrets_of(run, pod)
        if failure := link.remote(disk.make_workspace)(link.site):
            fix = f"Name a folder that you may write to: {change(link.site, '--workspace FOLDER')}."
            raise Blocked("workspace.missing", f"The workspace could not be made: {failure}", fix, name)
        if steps.disturbs_the_venv(plan) or plan["secrets"]:
            with turns[name]:
                apply = run.work(pod, pod.own("runs", run.id, f"sync-{name}"), steps.apply)
                if left := apply(link.site, plan, inputs.exact, values, run.id):
                    lines.append(f"{name}: the old venv is kept at {left}.")
        if values and link.remote(secrets.is_open)(link.site):
            message = "The volume ignores file modes, so whoever can reach it can read the secrets in .env"
            fix = "Share the volume with nobody else, or set the secrets as the pod's variables at the provider."
            findings.append(Finding("env.exposed", "warning", message, fix, name))
        venv, built = trainer_venv(run, pod)
        lines += [f"{name}: the trainer's venv is {venv}, with {built['pins'][0]}."] if built else []
        install_preflight(run, pod)
    except (PodError, Blocked) as error:
        findings += error.findings
    return Outcome(sections=[Section(lines=lines)] if lines else [], findings=findings)


def closing_audit(lab: Lab, examined: Sequence[PodHealth]) -> Outcome:
    found = health_report(examined) + Outcome(version_report(examined, lab.fleet.policy).data)
    unmended = any(finding.code in MENDED for finding in errors(found.findings))
    return dataclasses.replace(found, verdict="failed" if unmended else "done")


def _settings(lab: Lab, pod: Pod, run_id: str) -> Settings:
    fingerprint = _fingerprint(_secrets_of(lab, pod), run_id)
    return Settings(project=pod.project, venv=pod.venv, extras=pod.extras, secrets=fingerprint)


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
    return Part(pod, None if faults(users) else answer["plan"], users, has_workspace=answer["has_workspace"])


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
