"""The tasks of a restore."""

import dataclasses
import hashlib
import json
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from podgate.agent import files
from podgate.agent.archive import restoring, sending
from podgate.agent.findings import Finding, as_text, examples
from podgate.archive import tables
from podgate.archive.access import reach
from podgate.errors import PodgateError, PodLost, UsageError
from podgate.fleet.pods import Pod
from podgate.report.document import Section, count
from podgate.tasks.active import ActiveRun
from podgate.tasks.archiving import archive_job, scratch_folder
from podgate.tasks.step import step
from podgate.workspace.config import Archive


@dataclass(frozen=True)
class Receipts:
    by_pod: dict[str, bytes]
    source: str | None  # The archive that they came from, which may have another name than it had then.


@step("find the receipts")
def find_receipts(
    run: ActiveRun, retired: str, source: str | None, pods: Sequence[str] | None, onto: str | None
) -> Receipts:
    """From the ledger, or else from the archives."""
    found = {} if source else run.lab.ledger.receipts.of_run(retired)
    for name in [source] if source else run.lab.fleet.archives:
        if not found:
            source, found = name, _search(run, name, retired, onto)
    if not found:
        fix = "`podgate runs` lists the runs. In an archive, they are the folders in podgate-receipts."
        raise UsageError("run.unknown", f"There is no receipt of `{retired}`", fix)
    if unknown := set(pods or ()) - set(found):
        raise UsageError(
            "pod.unknown",
            f"{retired} has no receipt for {', '.join(unknown)}",
            f"It has: {', '.join(found)}.",
        )
    return Receipts({pod: text for pod, text in found.items() if not pods or pod in pods}, source)


def _search(run: ActiveRun, name: str, retired: str, onto: str | None) -> dict[str, bytes]:
    """A folder with no pod of its own is a different one on each pod. Any other archive needs one reader."""
    fleet, found = run.lab.fleet, {}
    archive = fleet.archive(name)
    on_each_pod, reader = archive.folder and not archive.pod, archive.pod or onto
    for pod in [fleet.pod(reader)] if reader and not on_each_pod else fleet.select(None):
        try:
            found.update(_fetch(run, pod, name, archive, retired))
        except PodLost as lost:
            run.findings += [
                dataclasses.replace(f, severity="unknown" if on_each_pod else "warning")
                for f in lost.findings
            ]
            continue
        if not on_each_pod:
            break
    return found


def _fetch(run: ActiveRun, pod: Pod, name: str, archive: Archive, retired: str) -> dict[str, bytes]:
    folder = scratch_folder(run, pod)
    with reach(run.lab, pod, {name: archive}, run.id) as access:
        job = archive_job(run, pod, access, f"{folder}/find-{name}", restoring.fetch_receipts)
        paths = job(access.specs[name], retired, f"{folder}/{name}")
    return {owner: b"".join(run.lab.link(pod).remote(files.read)(path)) for owner, path in paths.items()}


def restore_all(run: ActiveRun, found: Receipts, onto: str | None, into: str | None) -> None:
    receipts, source = found.by_pod, found.source
    if onto and len(receipts) > 1 and not into:
        fix = "Choose one with --pods, or give --into, which gets a folder for each."
        raise UsageError("call.invalid", f"The files of {len(receipts)} pods would mix on {onto}", fix)
    for owner, text in receipts.items():
        if not onto and owner not in run.lab.fleet.pods:
            raise UsageError(
                "pod.unknown", f"{owner} is no longer in the fleet", "Name another pod with --onto."
            )
        pod = run.lab.fleet.pod(onto or owner)
        below = into and posixpath.join(pod.workspace, into, owner if len(receipts) > 1 else "")
        restore_pod(run, owner, text, pod, source, below)


@step("restore {owner} onto {pod.name}")
def restore_pod(
    run: ActiveRun, owner: str, text: bytes, pod: Pod, source: str | None, into: str | None
) -> None:
    back = bring_back(run, owner, text, pod, source, into, f"{scratch_folder(run, pod)}/from-{owner}")
    roots = [as_text(root) for root in back["roots"]]
    run.result.setdefault("pods", {})[owner] = {
        "onto": pod.name,
        "paths": roots,
        "files": back["files"],
        "bytes": back["bytes"],
    }
    line = (
        f"{pod.name}: {count(back['files'], 'file')} in place, {tables.size(back['bytes'])}, checked by hash"
    )
    run.sections.append(Section(lines=examples(line, roots).split("\n")))
    if back["failed"]:
        message = examples(
            "These were not restored", [f"{path} ({why})" for path, why in back["failed"].items()]
        )
        fix = "Nothing was replaced. With --into FOLDER they go beside what is there."
        run.findings.append(Finding("restore.incomplete", "error", message, fix, pod.name))


def bring_back(
    run: ActiveRun, owner: str, text: bytes, pod: Pod, source: str | None, into: str | None, folder: str
) -> restoring.Restored:
    receipt, link = _parse(text, owner), run.lab.link(pod)
    archives = {name: _archive_today(run, receipt, name, source, owner) for name in receipt["archives"]}
    link.ensure(sending.receipt_file(folder), hashlib.sha256(text).hexdigest(), lambda: [text])
    with reach(
        run.lab, pod, {name: archive for name, archive in archives.items() if archive}, folder
    ) as access:
        for name, spec in access.specs.items():
            # A history that was squashed has lost the commit. The hashes still decide.
            spec.update({"revision": receipt["archives"][name].get("revision"), "or_latest": True})
        job = archive_job(run, pod, access, f"{folder}/restore", restoring.restore)
        return job(link.site, access.specs, folder, into)


def _parse(text: bytes, owner: str) -> dict[str, Any]:
    try:
        receipt = dict(json.loads(text))
    except (ValueError, TypeError):
        raise PodgateError(
            "restore.failed", f"The receipt for {owner} is damaged", "Try its other copy, with --from."
        ) from None
    if receipt.get("format") != 1:
        raise PodgateError(
            "restore.failed", f"The receipt for {owner} is of a newer format", "Upgrade podgate."
        )
    return receipt


def _archive_today(
    run: ActiveRun, receipt: dict[str, Any], name: str, source: str | None, owner: str
) -> Archive | None:
    """Only podgate.yaml says where an archive is: a receipt must not be able to send a token elsewhere."""
    fleet = run.lab.fleet
    if name == receipt["to"]:
        archive = fleet.archive(source or name)
    elif name in fleet.archives:
        archive = fleet.archives[name]
    else:
        return None
    # A folder with no pod of its own is on the pod that the files came from, while that pod exists.
    return (
        archive.model_copy(update={"pod": owner})
        if archive.folder and not archive.pod and owner in fleet.pods
        else archive
    )
