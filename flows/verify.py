"""The verify flow."""

from collections.abc import Sequence
from typing import Annotated, Any

from prefect import flow
from prefect.client.schemas.objects import State
from pydantic import Field

from podgate.archive.places import place_of, pod_and_path
from podgate.flows.parameters import FleetName, PodPath, ProofKind
from podgate.tasks.active import ActiveRun
from podgate.tasks.recording import on_cancellation, recorded
from podgate.tasks.verifying import compare, report_comparison


@flow(name="verify", persist_result=False, on_cancellation=[on_cancellation])
def verify(
    source: PodPath,
    against: Annotated[str, Field(description="ARCHIVE, ARCHIVE/PATH or hf://REPO[@REV][/PATH].")],
    ignore: Annotated[Sequence[str], Field(description="Names or globs on the pod to leave out.")] = (),
    proof: ProofKind = "read",
    fleet: FleetName = "",
) -> State[Any]:
    """Compare a folder on a pod with a place in an archive, by content. Fails unless the archive has every file."""

    def steps(run: ActiveRun) -> None:
        (pod, path), place = pod_and_path(run.lab.fleet, source), place_of(run.lab.fleet, against)
        report_comparison(run, pod, place, proof, compare(run, pod, path, place, list(ignore), proof))
        run.fail_on_findings()

    return recorded(f"{source} against {against}", fleet, steps)
