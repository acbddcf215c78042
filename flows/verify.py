"""The verify flow."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from podgate.archive.places import place_of, pod_and_path
from podgate.flows.parameters import FleetName, PodPath, ProofKind
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.tasks.archive import compare


@podgate_flow(subject="{source} against {against}".format_map)
def verify(
    source: PodPath,
    against: Annotated[str, Field(description="ARCHIVE, ARCHIVE/PATH or hf://REPO[@REV][/PATH].")],
    ignore: Annotated[Sequence[str], Field(description="Names or globs on the pod to leave out.")] = (),
    proof: ProofKind = "read",
    fleet: FleetName = "",
) -> Outcome:
    """Compare a folder on a pod with a place in an archive, by content. Fails unless the archive has every file."""
    run = this_run()
    pod, path = pod_and_path(run.fleet, source)
    return compare(run, pod, path, place_of(run.fleet, against), list(ignore), proof).judged()
