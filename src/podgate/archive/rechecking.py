"""Compare the archives with the receipts."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from podgate.agent.archive import rechecking
from podgate.agent.findings import Finding, examples
from podgate.archive.access import put_receipt, reach, scratch_folder
from podgate.archive.planning import Proof
from podgate.archive.repairing import send_again
from podgate.errors import PodgateError, PodLost
from podgate.fleet.context import RunContext
from podgate.fleet.lab import Lab
from podgate.report.document import Section, count
from podgate.report.outcome import Outcome


@dataclass(frozen=True)
class Batch:
    """One pod's receipts in one archive. They are read one after another."""

    archive: str
    owner: str
    runs: list[str]


@dataclass(frozen=True)
class Rechecked:
    receipt: str
    pod: str
    archive: str
    files: int | None  # None if it could not be checked, as is `lost`.
    lost: int | None
    findings: list[Finding]
    repaired: int = 0


def batches(lab: Lab, only: str) -> list[Batch]:
    if only:
        lab.fleet.archive(only)
    runs: dict[tuple[str, str], list[str]] = {}
    for made_by, owner in lab.ledger.receipts.names():
        for name in lab.ledger.receipts.of_run(made_by, owner)[owner].head["archives"]:
            runs.setdefault((name, owner), []).append(made_by)
    return [Batch(name, owner, made_by) for (name, owner), made_by in runs.items() if only in ("", name)]


def recheck_batch(run: RunContext, batch: Batch, proof: Proof, repair: bool) -> list[Rechecked]:
    checked, silent = [], dict[str, PodLost]()
    for made_by in batch.runs:
        try:
            found = _read(run, batch, made_by, proof, silent)
            repaired, unasked = 0, list[Finding]()
            if repair and found["lost"]:
                repaired, unasked = send_again(run, batch.archive, made_by, batch.owner, found["lost"])
                found = _read(run, batch, made_by, proof, silent)
        except PodgateError as error:
            message = f"The files of {made_by} in {batch.archive} could not be checked: {error}"
            unchecked = Finding("archive.unchecked", "unknown", message, error.findings[0].fix)
            checked.append(Rechecked(made_by, batch.owner, batch.archive, None, None, [unchecked]))
            continue
        message = examples(
            f"{batch.archive} no longer has these files of {made_by} as they were", found["lost"]
        )
        fix = f"`podgate recheck {batch.archive} --repair` sends them again from any pod or archive that has them."
        if repair:
            fix = "No pod or archive that answers has them. Put a copy at its old path, and repair again."
        findings = [Finding("archive.lost", "error", message, fix)] * bool(found["lost"])
        findings += [damage(batch.archive, found["damaged"])] * bool(found["damaged"] and not found["lost"])
        checked.append(
            Rechecked(
                made_by,
                batch.owner,
                batch.archive,
                found["files"],
                len(found["lost"]),
                findings + unasked,
                repaired,
            )
        )
    return checked


def damage(archive: str, names: list[str]) -> Finding:
    message = examples(
        f"These files in {archive} are damaged. What they should hold is there in another copy", names
    )
    return Finding(
        "archive.damaged",
        "warning",
        message,
        f"`podgate recheck {archive} --proof read` shows whether more is.",
    )


def report(lab: Lab, by_batch: Sequence[list[Rechecked]], proof: Proof) -> Outcome:
    place = {name: number for number, name in enumerate(lab.ledger.receipts.names())}
    checked = sorted(
        (one for batch in by_batch for one in batch), key=lambda one: place[one.receipt, one.pod]
    )
    listed = [{key: value for key, value in vars(one).items() if key != "findings"} for one in checked]
    whole = sum(one.lost == 0 for one in checked)
    line = f"Receipts with every file in its archive: {whole} of {len(checked)}."
    repaired = sum(one.repaired for one in checked)
    line += f" {count(repaired, 'lost file')} sent again, and read back." * bool(repaired)
    return Outcome(
        {"receipts": listed, "proof": proof},
        [Section(lines=[line if checked else "There are no receipts yet."])],
        list(dict.fromkeys(finding for one in checked for finding in one.findings)),
    )


def _read(
    run: RunContext, batch: Batch, made_by: str, proof: Proof, silent: dict[str, PodLost]
) -> rechecking.Rechecked:
    """A folder is read by its own pod, and any other archive by any pod that answers."""
    name, archive = batch.archive, run.fleet.archive(batch.archive)
    receipt = run.ledger.receipts.of_run(made_by, batch.owner)[batch.owner]
    anyone = sorted(run.fleet.pods, key=lambda pod: pod != batch.owner)
    readers = [archive.pod or batch.owner] if archive.folder else anyone
    for pod in (run.fleet.pod(reader) for reader in readers if reader not in silent):
        try:
            folder = f"{scratch_folder(run, pod)}/recheck-{secrets.token_hex(3)}"
            put_receipt(run, pod, folder, receipt)
            with reach(run, pod, {name: archive}, folder) as access:
                job = access.job(f"{folder}/recheck", rechecking.recheck)
                return job(access.specs[name], name, folder, proof == "listing")
        except PodLost as lost:
            silent[pod.name] = lost
    raise silent[readers[0]]
