"""The tasks of a sync."""

import threading
from collections import defaultdict
from collections.abc import Sequence

from podgate.agent.findings import Finding
from podgate.agent.sync import secrets, steps
from podgate.errors import Blocked, PodError
from podgate.fleet import sync
from podgate.fleet.managed import trainer_venv
from podgate.fleet.pods import Pod
from podgate.fleet.preflight import install_preflight
from podgate.fleet.volumes import Volumes
from podgate.ledger.gates import Operation
from podgate.ledger.plan import Plan
from podgate.report.document import Section, count
from podgate.tasks.active import ActiveRun
from podgate.tasks.step import step


def plan_sync(run: ActiveRun, pods: Sequence[Pod], ref: str | None, exact: bool) -> Plan:
    run.report(f"planning for {count(len(pods), 'pod')}")
    volumes = Volumes(run.lab)
    futures = [plan_group.submit(run, volumes, group, ref, exact) for group in sync.by_volume(volumes, pods)]
    return sync.fleet_plan(run.lab, [part for future in futures for part in future.result()], exact, run.id)


@step("plan {pods[0].name}")
def plan_group(
    run: ActiveRun, volumes: Volumes, pods: list[Pod], ref: str | None, exact: bool
) -> list[sync.Part]:
    return sync.plan_group(run.lab, volumes, pods, ref, exact)


def apply_sync(run: ActiveRun, operation: Operation) -> list[Finding]:
    """Returns the failures. Pods go side by side, but those of one volume take turns."""
    turns: dict[str, threading.Semaphore] = defaultdict(threading.Semaphore)
    futures = [
        apply_pod.submit(run, operation, name, turns[run.lab.ledger.pods.volume(name) or name])
        for name in operation.plan.inputs["pods"]
    ]
    return [failure for future in futures for failure in future.result()]


@step("sync {name}")
def apply_pod(run: ActiveRun, operation: Operation, name: str, turn: threading.Semaphore) -> list[Finding]:
    try:
        pod, plan, values = sync.frozen_part(run.lab, operation, name)
        if steps.disturbs_the_venv(plan) or plan["secrets"]:
            site, exact = run.lab.fleet.site(pod), operation.plan.inputs["exact"]
            with turn:
                left = run.work(pod, pod.own("runs", run.id, f"sync-{name}"), steps.apply)(
                    site, plan, exact, values, run.id
                )
            if left:
                run.sections.append(Section(lines=[f"{name}: the old venv is kept at {left}."]))
        link = run.lab.link(pod)
        if values and link.remote(secrets.is_open)(link.site):
            message = "The volume ignores file modes, so whoever can reach it can read the secrets in .env"
            fix = "Share the volume with nobody else, or set the secrets as the pod's variables at the provider."
            run.findings.append(Finding("env.exposed", "warning", message, fix, name))
        venv, built = trainer_venv(link, tell=run.report_unless_cancelled)
        if built:
            run.sections.append(
                Section(lines=[f"{name}: the trainer's venv is {venv}, with {built['pins'][0]}."])
            )
        install_preflight(run.lab, pod)
    except (PodError, Blocked) as error:
        return error.findings
    return []
