"""Bring back what receipts list. Nothing is overwritten."""

import dataclasses
import fnmatch
import posixpath
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from podgate.agent import files
from podgate.agent.archive import receipts, records, restoring
from podgate.agent.archive.entries import ancestors, is_stored
from podgate.agent.archive.receipts import Receipt
from podgate.agent.findings import Finding, as_text, examples
from podgate.archive import tables
from podgate.archive.access import put_receipt, reach, scratch_folder
from podgate.archive.registered import part_of
from podgate.errors import PodgateError, PodLost, UsageError
from podgate.fleet.context import RunContext
from podgate.fleet.pods import Fleet, Pod
from podgate.report.document import Section, count
from podgate.report.outcome import Outcome, contained
from podgate.workspace.config import Archive


@dataclass(frozen=True)
class Found:
    by_pod: dict[str, Receipt]
    source: str | None  # The archive that they came from, which may have another name than it had then.
    findings: list[Finding]


@dataclass(frozen=True)
class Restoration:
    owner: str  # The pod that the files came from.
    receipt: Receipt
    pod: Pod
    source: str | None
    into: str | None


def find_receipts(run: RunContext, retired: str, source: str | None, pods: Sequence[str], onto: str) -> Found:
    """From the ledger, or else from the archives."""
    found, findings = {} if source else run.ledger.receipts.of_run(retired), list[Finding]()
    for name in [source] if source else run.fleet.archives:
        if not found:
            source, (found, unreached) = name, _search(run, name, retired, onto)
            findings += unreached
    if not found:
        fix = "`podgate runs` lists the runs. In an archive, they are the folders in podgate-receipts."
        raise UsageError.by(
            [*findings, Finding("run.unknown", "error", f"There is no receipt of `{retired}`", fix)]
        )
    if unknown := set(pods) - set(found):
        message = f"{retired} has no receipt for {', '.join(unknown)}"
        raise UsageError("pod.unknown", message, f"It has: {', '.join(found)}.")
    return Found({pod: text for pod, text in found.items() if not pods or pod in pods}, source, findings)


def only_these(found: Found, patterns: Sequence[str]) -> Found:
    """Each is a path or a glob as it was on the pod, whole or from its workspace. A folder comes with its contents."""
    by_pod, matched = {}, set[str]()
    for pod, receipt in found.by_pod.items():
        whole = {
            given: posixpath.normpath(posixpath.join(receipt.head["workspace"], given)) for given in patterns
        }
        paths = set[str]()
        for path in (entry.path for entry in receipt if is_stored(entry)):
            for given, wanted in whole.items():
                if files.within(path, wanted) or fnmatch.fnmatchcase(path, wanted):
                    matched.add(given)
                    paths.update([path] if paths.isdisjoint(ancestors(path)) else [])
        if paths:
            by_pod[pod] = part_of(receipt, paths)
    if unmatched := [given for given in patterns if given not in matched]:
        name = shlex.quote(posixpath.basename(unmatched[0].rstrip("/")))
        fix = f"A relative path starts at the pod's workspace. `podgate archive find {name}` says where a name is."
        raise UsageError("file.missing", f"That run archived nothing at {', '.join(unmatched)}", fix)
    return dataclasses.replace(found, by_pod=by_pod)


def restorations(fleet: Fleet, found: Found, onto: str, into: str) -> list[Restoration]:
    several, planned = len(found.by_pod) > 1, []
    if onto and several and not into:
        fix = "Choose one with --pods, or give --into, which gets a folder for each."
        raise UsageError("call.invalid", f"The files of {len(found.by_pod)} pods would mix on {onto}", fix)
    for owner, text in found.by_pod.items():
        if not onto and owner not in fleet.pods:
            raise UsageError(
                "pod.unknown", f"{owner} is no longer in the fleet", "Name another pod with --onto."
            )
        pod = fleet.pod(onto or owner)
        below = posixpath.join(pod.workspace, into, owner if several else "") if into else None
        planned.append(Restoration(owner, text, pod, found.source, below))
    return planned


@contained
def restore_pod(run: RunContext, wanted: Restoration) -> Outcome:
    name = wanted.pod.name
    back = bring_back(run, wanted, f"{scratch_folder(run, wanted.pod)}/from-{wanted.owner}")
    roots, failed = (
        list(map(as_text, back["roots"])),
        [f"{path} ({why})" for path, why in back["failed"].items()],
    )
    line = f"{name}: {count(back['files'], 'file')} in place, {tables.size(back['bytes'])}, checked by hash"
    message = examples("These were not restored", failed)
    fix = "Nothing was replaced. With --into FOLDER they go beside what is there."
    return Outcome(
        {
            "pods": {
                wanted.owner: {"onto": name, "paths": roots, "files": back["files"], "bytes": back["bytes"]}
            }
        },
        [Section(lines=examples(line, roots).split("\n"))],
        [Finding("restore.incomplete", "error", message, fix, name)] if failed else [],
    )


def bring_back(run: RunContext, wanted: Restoration, folder: str) -> restoring.Restored:
    try:
        receipt = wanted.receipt.head
    except records.Damaged:
        message = f"The receipt for {wanted.owner} is damaged"
        raise PodgateError(
            "restore.failed", message, "Take the archive's copy: add --from ARCHIVE."
        ) from None
    except receipts.TooNew:
        message = f"The receipt for {wanted.owner} is of a newer format"
        raise PodgateError("restore.failed", message, "Upgrade podgate.") from None
    put_receipt(run, wanted.pod, folder, wanted.receipt)
    with reach(run, wanted.pod, _archives_today(run.fleet, receipt, wanted), folder) as access:
        for name, spec in access.specs.items():
            # A history that was squashed has lost the commit. The hashes still decide.
            spec.update({"revision": receipt["archives"][name].get("revision"), "or_latest": True})
        job = access.job(f"{folder}/restore", restoring.restore)
        return job(run.fleet.site(wanted.pod), access.specs, folder, wanted.into)


def _search(run: RunContext, name: str, retired: str, onto: str) -> tuple[dict[str, Receipt], list[Finding]]:
    """A folder with no pod of its own is a different one on each pod. Any other archive needs one reader."""
    archive, found, unreached = run.fleet.archive(name), {}, []
    on_each_pod, reader = archive.folder and not archive.pod, archive.pod or onto
    for pod in [run.fleet.pod(reader)] if reader and not on_each_pod else run.fleet.select(None):
        try:
            found.update(_fetch(run, pod, name, archive, retired))
        except PodLost as lost:
            unreached += [
                dataclasses.replace(f, severity="unknown" if on_each_pod else "warning")
                for f in lost.findings
            ]
            continue
        if not on_each_pod:
            break
    return found, unreached


def _fetch(run: RunContext, pod: Pod, name: str, archive: Archive, retired: str) -> dict[str, Receipt]:
    folder = scratch_folder(run, pod)
    with reach(run, pod, {name: archive}, run.id) as access:
        job = access.job(f"{folder}/find-{name}", restoring.fetch_receipts)
        paths = job(access.specs[name], retired, f"{folder}/{name}")
    return {owner: Receipt.of(run.link(pod).remote(files.read)(path)) for owner, path in paths.items()}


def _archives_today(fleet: Fleet, receipt: receipts.Head, wanted: Restoration) -> dict[str, Archive]:
    """Only podgate.yaml says where an archive is: a receipt must not be able to send a token elsewhere."""
    found = {name: fleet.archives[name] for name in receipt["archives"] if name in fleet.archives}
    found[receipt["to"]] = fleet.archive(wanted.source or receipt["to"])
    for name, archive in found.items():
        # A folder with no pod of its own is on the pod that the files came from, while that pod exists.
        if archive.folder and not archive.pod and wanted.owner in fleet.pods:
            found[name] = archive.model_copy(update={"pod": wanted.owner})
    return found
