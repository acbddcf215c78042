"""Carry out an approved retirement or upload on one pod: send and prove, store the receipt, and only then delete."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from podgate.agent import files
from podgate.agent.archive import deleting, receipts, sending
from podgate.agent.findings import Finding, as_text, examples, faults
from podgate.archive import registered, tables
from podgate.archive.access import described, reach
from podgate.archive.planning import Context, Inputs, in_use
from podgate.archive.rechecking import damage
from podgate.errors import PodError
from podgate.fleet.context import RunContext
from podgate.fleet.jobs import look_at, next_attempt
from podgate.fleet.pods import Pod
from podgate.fleet.volumes import Volumes
from podgate.ledger.gates import Operation
from podgate.report.document import Section, count
from podgate.report.outcome import Outcome, contained
from podgate.workspace.config import Archive


@dataclass
class Proven(Outcome):
    """It exists only once a pod's files are proven, and their receipt is read back from archive and ledger."""

    _: dataclasses.KW_ONLY
    pod: Pod
    folder: str
    sha256: str
    roots: list[str]


def pods_of(run: RunContext, operation: Operation) -> list[Pod]:
    return list(map(run.fleet.pod, Inputs.model_validate(operation.plan.inputs).inventories))


def proven(outcomes: Sequence[Outcome]) -> list[Proven]:
    return [outcome for outcome in outcomes if isinstance(outcome, Proven)]


@contained
def send_and_prove(run: RunContext, pod: Pod, operation: Operation) -> Outcome:
    """A pod whose proof fails gets no receipt, so nothing on it can be deleted."""
    inputs, archives = Inputs.model_validate(operation.plan.inputs), _frozen_archives(operation)
    request, folder = inputs.request, Context.model_validate(operation.plan.context).folders[pod.name]
    heading = receipts.Heading(
        run=run.id,
        to=request.to,
        proof=request.proof if archives[request.to].repo else "read",  # No other archive lists hashes.
        approved_by=operation.decision.by,
        archives=described(archives),
    )
    try:
        sent, receipt = send(run, pod, archives, folder, inputs.inventories[pod.name], heading)
    except PodError as error:
        nothing = " Nothing on this pod was deleted." * request.retire
        raise PodError.by(dataclasses.replace(f, fix=f"{f.fix}{nothing}") for f in error.findings) from None
    sha256 = run.ledger.receipts.store(run.id, receipt)
    if holders := run.ledger.checkpoints.holders() & run.fleet.pods.keys():
        registered.note_archived(run, Volumes(run, [pod.name, *holders]), pod, receipt)
    told = {
        "files": sent["files"],
        "sent_bytes": sent["sent_bytes"],
        "proof": heading["proof"],
        "revision": receipt.head["archives"][request.to].get("revision"),
        "receipt": sent["receipt_name"],
        "places": [as_text(root["base"]) for root in receipt.head["roots"]],
    }
    line = f"{pod.name}: {count(sent['files'], 'file')} proven, {tables.size(sent['sent_bytes'])} sent."
    changed = examples("These changed since the plan, so they were not archived, and stay", sent["changed"])
    findings = [Finding("retire.changed", "error", changed, "Run it again for them.", pod.name)] * bool(
        sent["changed"]
    )
    # A job that an earlier version began does not say.
    findings += [damage(name, names) for name, names in sent.get("damaged", {}).items()]
    return Proven(
        {"pods": {pod.name: told}},
        [Section(lines=[f"{line} Receipt: {sent['receipt_name']}"])],
        findings,
        pod=pod,
        folder=folder,
        sha256=sha256,
        roots=[root["path"] for root in receipt.head["roots"]],
    )


def send(
    run: RunContext,
    pod: Pod,
    archives: dict[str, Archive],
    folder: str,
    digest: str,
    heading: receipts.Heading,
) -> tuple[sending.Sent, receipts.Receipt]:
    """Returns the receipt too, as the archive has it."""
    link = run.link(pod)
    with reach(run, pod, archives, folder, writing=True) as access:
        sent = access.job(f"{folder}/send", sending.send)(link.site, access.specs, folder, digest, heading)
    receipt = receipts.Receipt.of(link.remote(files.read)(receipts.receipt_file(folder)))
    if receipt.sha256() != sent["receipt_sha256"]:
        message = "The receipt on the pod is not the one in the archive"
        raise PodError(f"{run.kind}.failed", message, "Run it again.", pod.name)
    return sent, receipt


@contained
def delete_proven(run: RunContext, proof: Proven, operation: Operation, volumes: Volumes) -> Outcome:
    """Archiving can take hours, so the pods are asked once more what is in use."""
    pod, link, stem = proof.pod, run.link(proof.pod), f"{proof.folder}/delete"
    if look_at(link, next_attempt(link, stem))["state"] == "absent":
        users = in_use(run, volumes, pod, proof.roots, run.id)
        if faults(users):
            return Outcome(findings=users)
    with reach(run, pod, _frozen_archives(operation), run.id) as access:
        deleted = access.job(stem, deleting.delete)(link.site, access.specs, proof.folder, proof.sha256)
    registered.note_deleted(run, volumes, pod, proof.roots, run.id)
    line = f"{pod.name}: {count(deleted['files'], 'file')} deleted, {tables.size(deleted['bytes'])}."
    stayed = [f"{path} ({why})" for path, why in deleted["stayed"].items()]
    message, fix = examples("These stay, with their folders", stayed), "Look at them, and retire again."
    return Outcome(
        {"pods": {pod.name: {"deleted": deleted["files"], "deleted_bytes": deleted["bytes"]}}},
        [Section(lines=[f"{line} `podgate restore {run.id}` brings back what was archived."])],
        [Finding("retire.changed", "error", message, fix, pod.name)] if stayed else [],
    )


def _frozen_archives(operation: Operation) -> dict[str, Archive]:
    return {
        name: Archive(**keys) for name, keys in Inputs.model_validate(operation.plan.inputs).archives.items()
    }
