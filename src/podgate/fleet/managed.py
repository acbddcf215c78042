"""Have the trainer's venv on a pod."""

import itertools
from collections.abc import Iterable

from podgate.agent import managed
from podgate.agent.site import MANAGED
from podgate.agent.work import PROGRESS, RESULT
from podgate.errors import PodError
from podgate.fleet.jobs import Job, follow, how_it_ended, look_at, patiently, start
from podgate.fleet.lab import Lab
from podgate.fleet.link import call_of
from podgate.fleet.pods import Pod
from podgate.fleet.tooling import provide_uv
from podgate.ledger.runs import Progress

FIX = "Check the pod's disk and package index, and try again. Or name a venv with `trainer_venv:` in podgate.yaml."


def trainer_venv(lab: Lab, pod: Pod, extras: Iterable[str] = ()) -> tuple[str, managed.Managed | None]:
    """Its path, and its record if it is podgate's own. That one is built if need be."""
    link, wanted = lab.link(pod), sorted(set(extras))
    if pod.trainer_venv != MANAGED:
        return pod.trainer_venv or pod.venv, None
    try:
        found = link.remote(managed.look)(link.site, wanted)
        if not found["packages"]:
            provide_uv(link)
            _build(lab, pod, found["path"], wanted)
            found = link.remote(managed.look)(link.site, wanted)
    except PodError as error:
        message = f"The trainer's venv could not be built: {error.findings[0].message}"
        raise PodError("venv.build_failed", message, FIX, pod.name) from None
    return found["path"], found


def _build(lab: Lab, pod: Pod, path: str, extras: list[str]) -> None:
    """The job belongs to no run. Whoever needs the venv watches the build that is under way, or starts one."""
    link, folders = lab.link(pod), (f"{path}.builds/{pod.name}-{number}" for number in itertools.count(1))
    folder = next(folder for folder in folders if look_at(link, folder)["state"] in ("absent", "running"))
    patiently(start, link, Job(folder, call_of(managed.build, link.site, extras)))
    for status in follow(link, folder, (PROGRESS, RESULT)):
        told = status["files"].get(PROGRESS) or {"doing": "starting"}
        lab.report(
            Progress(**{**told, "doing": f"building the trainer's venv on {pod.name}: {told['doing']}"})
        )
    result = status["files"].get(RESULT) or {"error": how_it_ended(status)}
    if "error" in result:
        raise PodError("pod.failed", f"{result['error']} (the log is {folder}/log)", "")
