"""Start a stage on its pods. The first pod's job is the attempt; the others' start before it, or not at all."""

import dataclasses
import json
import posixpath
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from podgate.agent import claims, jobs, ports
from podgate.agent.messages import Node
from podgate.agent.watchdog import Stop
from podgate.errors import Blocked, PodError, tolerated
from podgate.fleet.addresses import resolve
from podgate.fleet.context import RunContext
from podgate.fleet.jobs import Job, how_it_ended, look_at, patiently, start
from podgate.fleet.lab import Lab
from podgate.fleet.link import Link
from podgate.fleet.pods import Pod
from podgate.training import launching
from podgate.training.endings import PROGRESS
from podgate.training.launching import Launch, Points, pod_of

# Another pod's part ends by itself within moments of the first's.
PARTING_SECONDS = 15
CONSEQUENCES = ("nodes.lost", "nodes.unreachable")


class Part(NamedTuple):
    link: Link
    launch: Launch
    job: Job


def pods_of(lab: Lab, launch: Launch) -> list[Pod]:
    return [pod_of(lab, part.setup) for part in (launch, *_peers(launch))]


def start_in_turn(run: RunContext, launch: Launch, points: Mapping[str, Points], lane: str) -> None:
    """Send each pod its files, wait until all have room, and start their jobs."""
    parts = [
        Part(run.link(pod_of(run, one.setup)), one, launching.prepare(run, one, points[one.setup.pod]))
        for one in (launch, *_peers(launch))
    ]
    run.add_job(parts[0].link.pod, parts[0].job.folder)
    while obstacle := patiently(_start_if_free, run, parts):
        run.report(f"queued: {obstacle}", lane)
        time.sleep(1)


def conclude(lab: Lab, launch: Launch, status: jobs.Status) -> jobs.Status:
    """Once the first pod's job has ended: leave no other, and where it ended for another's fault, name that."""
    deadline, told = time.monotonic() + PARTING_SECONDS, status["files"].get(PROGRESS) or {}
    for link, folder in _started(lab, launch):
        with tolerated(f"end the part on {link.pod.name}"):  # A pod that is gone has lost its part with it.
            while (part := link.remote(jobs.status)(folder, (PROGRESS,)))["state"] == "running":
                if time.monotonic() > deadline:
                    link.remote(jobs.cancel)(folder)
                time.sleep(0.2)
            theirs = part["files"][PROGRESS] or {}
            cause = part["stop"] or Stop(
                code=theirs.get("code") or "rank.died", message=theirs.get("error") or how_it_ended(part)
            )
            is_cause = part["state"] in ("lost", "exited") and not cause["code"].startswith("nodes.")
            if told.get("code") in CONSEQUENCES and part["exit_status"] != 0 and is_cause:
                named = Stop(code=cause["code"], message=f"on {link.pod.name}: {cause['message']}")
                status = {**status, "stop": status["stop"] or named}
    return status


def _start_if_free(run: RunContext, parts: Sequence[Part]) -> str | None:
    """Every pod's queue is in the same order, so two runs that want the same pods cannot block each other."""
    first = parts[0]
    if look_at(first.link, first.job.folder)["state"] != "absent":
        return None
    asked = [(part, part.link.remote(claims.obstacle)(part.link.site, part.launch.claim)) for part in parts]
    if obstacles := [f"{part.link.pod.name}: {why}" for part, why in asked if why]:
        return "; ".join(obstacles)
    try:
        for part in parts:
            launching.preflight(run, part.launch, part.job)
    except (Blocked, PodError):
        for part in parts:
            part.link.remote(claims.withdraw)(part.link.site, part.launch.claim)
        raise
    begun: list[Part] = []
    # If the controller dies on the way, the others give up waiting for the first pod within minutes.
    for part in reversed(_joined(run, parts) if parts[1:] else parts):
        status = start(part.link, part.job)
        if status["state"] in ("queued", "cancelled"):
            for other in begun:
                other.link.remote(jobs.cancel)(other.job.folder)
            return f"{part.link.pod.name}: {status['detail'] or status['state']}"
        begun.append(part)
    return None


def _joined(run: RunContext, parts: Sequence[Part]) -> list[Part]:
    """Each told where to find the first. The others' jobs are new at every try."""
    first, token, joined = parts[0].link, secrets.token_hex(8), []
    address, port = _address(first.pod), first.remote(ports.free_port)()
    for rank, part in enumerate(parts):
        node = json.dumps(Node(rank=rank, address=address, port=port, token=token))
        folder = f"{part.job.folder}.{token}" if rank else part.job.folder
        run.add_job(part.link.pod, folder)
        job = dataclasses.replace(part.job, folder=folder, work=[*part.job.work, "--node", node])
        joined.append(part._replace(job=job))
    return joined


def _peers(launch: Launch) -> list[Launch]:
    """Each has a folder of its own, so it makes no difference whether the pods share a volume."""
    inside = posixpath.relpath(launch.folder, launch.setup.workspace)
    return [
        dataclasses.replace(
            launch, setup=peer, folder=posixpath.join(peer.workspace, inside, "nodes", str(rank)), mirror=None
        )
        for rank, peer in enumerate(launch.setup.peers_for(launch.stage.recipe), 1)
    ]


def _started(lab: Lab, launch: Launch) -> list[tuple[Link, str]]:
    return [
        (lab.link(pod_of(lab, part.setup)), folder)
        for part in _peers(launch)
        for pod, folder in lab.ledger.runs.jobs(launch.manifest["run"])
        if pod == part.setup.pod and folder.startswith(f"{launching.job_folder(part.folder, part.number)}.")
    ]


def _address(pod: Pod) -> str:
    return pod.private_address or (resolve(pod.address)[-1].host if pod.address else "127.0.0.1")
