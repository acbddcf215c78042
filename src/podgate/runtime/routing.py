"""Send a flow run to the worker on the one machine that has its local pod."""

import time
from collections.abc import Iterator, Sequence
from typing import Any
from uuid import UUID

from prefect import get_client, runtime

from podgate.blocks.server_setup import CUDA_POOL, queue_status
from podgate.errors import tolerated
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod
from podgate.ledger.runs import OPEN, run_id
from podgate.report.outcome import Outcome

Parameters = dict[str, Any]  # Of a flow, passed on as they are.

FORWARDED = "Forwarded"
ELSEWHERE_SECONDS = 180


def forward_if_elsewhere(lab: Lab, kind: str) -> UUID | None:
    """The flow run that takes this one's place. With no worker there, the flow goes on and finds the pod unknown."""
    parameters = dict(runtime.flow_run.parameters)
    if not any(pod.is_elsewhere for pod in lab.fleet.pods.values()):
        return None
    with tolerated(
        "tell which machine the run is for"
    ):  # The flow itself names what is wrong with its parameters.
        for machine, more in _machines(lab, kind, parameters):
            if other := forward(machine, {**parameters, **more}):
                return other
    return None


def forward(machine: str, parameters: Parameters) -> UUID | None:
    """Asked twice, it makes one run."""
    with get_client(sync_client=True) as client:
        own = client.read_flow_run(UUID(runtime.flow_run.id))
        if own.work_pool_name == CUDA_POOL or queue_status(client, machine) != "READY":
            return None
        made = {
            "flow_id": str(own.flow_id),
            "deployment_id": str(own.deployment_id),
            "parameters": parameters,
            "state": {"type": "SCHEDULED"},
            "work_pool_name": CUDA_POOL,
            "work_queue_name": machine,
            "idempotency_key": f"{own.id} on {machine}",
        }
        # The client's own methods keep a run in its deployment's pool.
        return UUID(client.request("POST", "/flow_runs/", json=made).json()["id"])


def audit_elsewhere(lab: Lab, pods: Sequence[Pod]) -> Outcome:
    """Have other machines' workers audit their own local pods. A pod with no answer in time is not in the outcome."""
    asked, outcome = [], Outcome({"pods": {}})
    for machine in sorted({str(pod.machine) for pod in pods if pod.is_elsewhere}):
        names = [pod.name for pod in pods if pod.machine == machine]
        asked.append(forward(machine, {**runtime.flow_run.parameters, "pods": names}))
    deadline = time.monotonic() + ELSEWHERE_SECONDS
    for name in (run_id("audit", str(flow_run)) for flow_run in asked if flow_run):
        while (
            not (audit := lab.ledger.runs.find(name)) or audit.status in OPEN
        ) and time.monotonic() < deadline:
            time.sleep(0.5)
        if audit and "pods" in audit.result:
            data = {key: audit.result[key] for key in ("pods", "versions", "changes")}
            outcome += Outcome(data, audit.sections, audit.findings)
    return outcome


def _machines(lab: Lab, kind: str, parameters: Parameters) -> Iterator[tuple[str, Parameters]]:
    """In order of preference, each with the parameters that keep the run there."""
    named = _pods_named(lab, kind, parameters)
    pods = lab.fleet.select(named)
    machines = {pod.machine for pod in pods if pod.address is None}
    if not all(pod.is_elsewhere for pod in pods if pod.address is None or not named):
        return
    if len(machines) == 1 and kind != "audit" and (named or kind in ("train", "eval", "sync", "retire")):
        yield str(machines.pop()), {}
    elif kind in ("train", "eval"):
        for pod in sorted((pod for pod in pods if pod.is_elsewhere), key=lambda pod: -_free_slots(lab, pod)):
            yield str(pod.machine), {"pod": pod.name}


def _pods_named(lab: Lab, kind: str, parameters: Parameters) -> list[str]:
    ledger = lab.ledger
    if given := parameters.get("onto") or parameters.get("pod"):
        return str(given).split(",")
    if kind in ("upload", "verify"):
        return [parameters["source"].partition(":")[0]]
    if kind == "resume":
        return ledger.attempts.pods_of(parameters["training"])
    if (
        kind in ("eval", "promote", "convert", "publish")
        and not (lab.fleet.root / parameters["model"]).is_file()
    ):
        return [ledger.model(parameters["model"]).manifest["pod"]]
    if kind == "restore" and not parameters.get("pods"):
        return list(ledger.receipts.of_run(parameters["retired"]))
    return list(parameters.get("pods") or [])


def _free_slots(lab: Lab, pod: Pod) -> int:
    owners = lab.ledger.pods.owners().get(pod.name)
    return list(owners["slots"].values()).count(None) if owners else 0
