"""Find other copies of what an archive has lost, and have a pod send them."""

import dataclasses
import secrets
from collections.abc import Collection, Iterator

from podgate.agent.archive import rechecking
from podgate.agent.archive.entries import Entry, is_stored
from podgate.agent.archive.rechecking import Wanted
from podgate.agent.files import within
from podgate.agent.findings import Finding
from podgate.agent.grouping import grouped
from podgate.archive.access import reach, scratch_folder
from podgate.errors import PodgateError
from podgate.fleet.context import RunContext
from podgate.fleet.pods import Pod
from podgate.workspace.config import Archive


@dataclasses.dataclass(frozen=True)
class Sighting:
    """A receipt's entry with the bytes that are wanted."""

    entry: Entry
    pod: str
    workspace: str

    def paths_on(self, pod: Pod) -> list[str]:
        """Also where a restore onto that pod would have put it."""
        path = self.entry.path
        return [path, pod.workspace + path[len(self.workspace) :]] if within(path, self.workspace) else [path]


def send_again(
    run: RunContext, name: str, made_by: str, owner: str, lost: Collection[str]
) -> tuple[int, list[Finding]]:
    """How many the archive has again, and if that is not all, which sources could not be asked."""
    names, receipt = set(lost), run.ledger.receipts.of_run(made_by, owner)[owner]
    wanted = {entry.name: entry for entry in receipt.files_in(name) if entry.name in names}
    seen = grouped(_sightings(run, {entry.sha256 for entry in wanted.values()}), lambda one: one.entry.sha256)
    target, unasked = _held_by(run, name, owner), []
    pods = sorted(run.fleet.pods.values(), key=lambda pod: pod.name != owner)
    copies = dict.fromkeys((one.entry.store, one.pod) for some in seen.values() for one in some)
    # The pods' own disks come first. Then each archive is read by the first pod that answers.
    for source in [None, *(copy for copy in copies if copy[0] in run.fleet.archives)]:
        for pod in pods if wanted else ():
            asked = [_wanted(run, entry, seen[entry.sha256], pod, source) for entry in wanted.values()]
            archives = {name: target}
            if source:
                archives[f"{source[0]}+"] = _held_by(run, *source)
            try:
                for mended in _repair(run, pod, name, archives, asked):
                    del wanted[mended]
            except PodgateError as error:
                unasked.append(
                    Finding(
                        "archive.unchecked", "warning", f"No copy could be looked for: {error}", "", pod.name
                    )
                )
                continue
            if source:
                break
    return len(names) - len(wanted), unasked if wanted else []


def _sightings(run: RunContext, hashes: set[str]) -> Iterator[Sighting]:
    for made_by, pod in run.ledger.receipts.names():
        receipt = run.ledger.receipts.of_run(made_by, pod)[pod]
        for entry in receipt:
            if entry.sha256 in hashes and is_stored(entry):
                yield Sighting(entry, pod, receipt.head["workspace"])


def _held_by(run: RunContext, name: str, owner: str) -> Archive:
    """A folder with no pod of its own is on the pod that the files came from."""
    archive = run.fleet.archive(name)
    return archive.model_copy(update={"pod": owner}) if archive.folder and not archive.pod else archive


def _wanted(
    run: RunContext, entry: Entry, seen: list[Sighting], pod: Pod, source: tuple[str, str] | None
) -> Wanted:
    if source:
        there = (one.entry for one in seen if (one.entry.store, one.pod) == source)
        return Wanted(
            entry=entry.as_json(),
            paths=[],
            copies=[one.but(store=f"{source[0]}+").as_json() for one in there],
        )
    paths = [path for one in seen for path in one.paths_on(pod)]
    return Wanted(entry=entry.as_json(), paths=list(dict.fromkeys(paths)), copies=[])


def _repair(
    run: RunContext, pod: Pod, name: str, archives: dict[str, Archive], asked: list[Wanted]
) -> list[str]:
    folder = f"{scratch_folder(run, pod)}/repair-{secrets.token_hex(3)}"
    with reach(run, pod, archives, folder) as access:
        return access.job(f"{folder}/job", rechecking.repair)(access.specs, name, folder, asked)
