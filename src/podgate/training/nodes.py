"""A stage on several pods. The first pod's job is the attempt; the others' jobs start before it, or not at all."""

import contextlib
import dataclasses
import json
import posixpath
import secrets
import time

from podgate.agent import claims, jobs, run_folder
from podgate.agent.watchdog import Stop
from podgate.errors import PodgateError
from podgate.fleet.addresses import resolve
from podgate.fleet.jobs import Job, how_it_ended, start_now
from podgate.fleet.lab import Lab
from podgate.fleet.link import Link
from podgate.fleet.pods import Pod
from podgate.training import launching
from podgate.training.endings import PROGRESS
from podgate.training.launching import Launch, pod_of

# Another pod's part ends by itself within moments of the first's.
PARTING_SECONDS = 15
CONSEQUENCES = ("nodes.lost", "nodes.unreachable")


def prepare(lab: Lab, launch: Launch) -> Job:
    job = launching.prepare(lab, launch)
    return dataclasses.replace(job, peers=_Peers(lab, launch)) if _parts(launch) else job


def conclude(lab: Lab, launch: Launch, status: jobs.Status) -> jobs.Status:
    """Once the first pod's job has ended: leave no other, and where it ended for another's fault, name that."""
    deadline, told = time.monotonic() + PARTING_SECONDS, status["files"].get(PROGRESS) or {}
    for link, folder in _started(lab, launch):
        with contextlib.suppress(PodgateError):  # A pod that is gone has lost its part with it.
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


class _Peers:
    def __init__(self, lab: Lab, launch: Launch) -> None:
        self._lab, self._launch = lab, launch
        self._parts = [
            (lab.link(pod_of(lab, part.setup)), part, launching.prepare(lab, part)) for part in _parts(launch)
        ]
        self._begun: list[tuple[Link, str]] = []
        self.arguments: list[str] = []

    def obstacle(self) -> str | None:
        asked = [(link, link.remote(claims.obstacle)(link.site, part.claim)) for link, part, _ in self._parts]
        return "; ".join(f"{link.pod.name}: {why}" for link, why in asked if why) or None

    def start(self) -> str | None:
        """If the controller dies now, they give up waiting for the first pod within minutes."""
        for _, _, job in self._parts:
            job.before_start()
        first = self._lab.link(pod_of(self._lab, self._launch.setup))
        token, port = secrets.token_hex(8), first.remote(run_folder.free_port)()
        node = {"address": _address(first.pod), "port": port, "token": token}
        self.arguments = ["--node", json.dumps({**node, "rank": 0})]
        for rank, (link, _, job) in enumerate(self._parts, 1):
            work = [*job.work, "--node", json.dumps({**node, "rank": rank})]
            own = dataclasses.replace(job, folder=f"{job.folder}.{token}", work=work)
            self._lab.ledger.runs.add_job(self._launch.manifest["run"], link.pod.name, own.folder)
            self._begun.append((link, own.folder))
            if (status := start_now(link, own))["state"] == "queued":
                return f"{link.pod.name}: {status['detail']}"
        return None

    def stop(self) -> None:
        while self._begun:
            link, folder = self._begun.pop()
            link.remote(jobs.cancel)(folder)


def _parts(launch: Launch) -> list[Launch]:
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
        for part in _parts(launch)
        for pod, folder in lab.ledger.runs.jobs(launch.manifest["run"])
        if pod == part.setup.pod and folder.startswith(f"{launching.job_folder(part.folder, part.number)}.")
    ]


def _address(pod: Pod) -> str:
    return pod.private_address or (resolve(pod.address)[-1].host if pod.address else "127.0.0.1")
