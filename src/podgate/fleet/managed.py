"""Have the trainer's venv on a pod."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator

from podgate.agent import jobs, managed
from podgate.agent.site import MANAGED
from podgate.agent.work import PROGRESS, RESULT
from podgate.errors import PodError
from podgate.fleet.jobs import Job, how_it_ended, look_at, run_job
from podgate.fleet.link import Link, call_of
from podgate.fleet.tooling import provide_uv
from podgate.ledger.runs import Progress

Tell = Callable[[Progress], None]
FIX = "Check the pod's disk and package index, and try again. Or name a venv with `trainer_venv:` in podgate.yaml."


def trainer_venv(
    link: Link, extras: Iterable[str] = (), tell: Tell | None = None
) -> tuple[str, managed.Managed | None]:
    """Its path, and its record if it is podgate's own. That one is built if need be."""
    pod, wanted = link.pod, sorted(set(extras))
    if pod.trainer_venv != MANAGED:
        return pod.trainer_venv or pod.venv, None
    with _as_build_failure(pod.name):
        found = link.remote(managed.look)(link.site, wanted)
        if not found["packages"]:
            provide_uv(link)
            _build(link, found["path"], wanted, tell)
            found = link.remote(managed.look)(link.site, wanted)
    return found["path"], found


def _build(link: Link, path: str, extras: list[str], tell: Tell | None) -> None:
    """The job belongs to no run. Whoever needs the venv watches the build that is under way, or starts one."""

    def watch(status: jobs.Status) -> None:
        told = Progress(**(status["files"].get(PROGRESS) or {"doing": "starting"}))
        if tell:
            tell(
                told.model_copy(
                    update={"doing": f"building the trainer's venv on {link.pod.name}: {told.doing}"}
                )
            )

    folders = (f"{path}.builds/{link.pod.name}-{number}" for number in itertools.count(1))
    folder = next(folder for folder in folders if look_at(link, folder)["state"] in ("absent", "running"))
    status = run_job(link, Job(folder, call_of(managed.build, link.site, extras)), (PROGRESS, RESULT), watch)
    result = status["files"].get(RESULT) or {"error": how_it_ended(status)}
    if "error" in result:
        raise PodError("pod.failed", f"{result['error']} (the log is {folder}/log)", "")


@contextlib.contextmanager
def _as_build_failure(pod: str) -> Iterator[None]:
    try:
        yield
    except PodError as error:
        message = f"The trainer's venv could not be built: {error.findings[0].message}"
        raise PodError("venv.build_failed", message, FIX, pod) from None
