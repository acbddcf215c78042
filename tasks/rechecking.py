"""The tasks that compare the archives with the receipts."""

import hashlib
import json

from podgate.agent.archive import rechecking, sending
from podgate.agent.findings import Finding, examples
from podgate.archive.access import reach
from podgate.archive.planning import Proof
from podgate.errors import PodgateError, PodLost
from podgate.fleet.pods import Pod
from podgate.report.document import Section, count
from podgate.tasks.active import ActiveRun
from podgate.tasks.archiving import archive_job, scratch_folder
from podgate.tasks.step import step
from podgate.workspace.config import Archive


def recheck_all(run: ActiveRun, only: str | None, proof: Proof) -> None:
    ledger, silent = run.lab.ledger, dict[str, PodLost]()
    if only:
        run.lab.fleet.archive(only)
    checked: list[dict[str, object]] = []
    for made_by, owner in ledger.receipts.names():
        text = ledger.receipts.of_run(made_by, owner)[owner]
        for name in (name for name in json.loads(text)["archives"] if only in (None, name)):
            told = {"receipt": made_by, "pod": owner, "archive": name}
            try:
                found = recheck_receipt(run, made_by, owner, text, name, proof, silent)
            except PodgateError as error:
                message = f"The files of {made_by} in {name} could not be checked: {error}"
                run.findings.append(Finding("archive.unchecked", "unknown", message, error.findings[0].fix))
                checked.append({**told, "files": None, "lost": None})
                continue
            checked.append({**told, "files": found["files"], "lost": len(found["lost"])})
            if found["lost"]:
                message = examples(
                    f"{name} no longer has these files of {made_by} as they were", found["lost"]
                )
                fix = "Upload them again from any other copy. On the Hub, the repo's history may still have them."
                run.findings.append(Finding("archive.lost", "error", message, fix))
    run.result.update(receipts=checked, proof=proof)
    whole = [one for one in checked if one["lost"] == 0]
    line = f"{len(whole)} of {count(len(checked), 'receipt')} hold: every file is in its archive."
    run.sections.append(Section(lines=[line if checked else "There are no receipts yet."]))


@step("recheck {made_by} in {name}")
def recheck_receipt(
    run: ActiveRun, made_by: str, owner: str, text: bytes, name: str, proof: Proof, silent: dict[str, PodLost]
) -> rechecking.Rechecked:
    """A folder is read by its own pod, and the Hub by any that answers."""
    fleet, archive = run.lab.fleet, run.lab.fleet.archive(name)
    anyone = sorted(fleet.pods, key=lambda pod: pod != owner)
    for reader in (readers := anyone if archive.repo else [archive.pod or owner]):
        try:
            if reader not in silent:
                return _read(run, fleet.pod(reader), text, name, archive, proof)
        except PodLost as lost:
            silent[reader] = lost
    raise silent[readers[0]]


def _read(
    run: ActiveRun, pod: Pod, text: bytes, name: str, archive: Archive, proof: Proof
) -> rechecking.Rechecked:
    sha256 = hashlib.sha256(text).hexdigest()
    folder = f"{scratch_folder(run, pod)}/{sha256[:12]}-{name}"
    run.lab.link(pod).ensure(sending.receipt_file(folder), sha256, lambda: [text])
    with reach(run.lab, pod, {name: archive}, folder) as access:
        job = archive_job(run, pod, access, f"{folder}/recheck", rechecking.recheck)
        return job(access.specs[name], name, folder, proof == "listing")
