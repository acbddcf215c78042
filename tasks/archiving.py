"""The tasks of a retirement and of an upload: plan, send and prove, store the receipt, delete."""

import dataclasses
import hashlib
import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from podgate.agent import files, tooling
from podgate.agent.archive import deleting, planning, sending
from podgate.agent.findings import Finding, as_text, errors, examples, faults
from podgate.archive import registered, tables
from podgate.archive.access import Access, described, reach
from podgate.archive.planning import Part, Request, archive_plan, in_use, refuse_changes, wish_for
from podgate.errors import Blocked, PodError, UsageError
from podgate.fleet.pods import Pod
from podgate.fleet.volumes import Volumes
from podgate.ledger.gates import Operation
from podgate.ledger.plan import Plan
from podgate.report.document import Section, count
from podgate.tasks.active import ActiveRun
from podgate.tasks.step import step
from podgate.workspace.config import Archive

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Receipt:
    """It exists only once its files are proven, and it has been read back from the archive and the ledger."""

    pod: Pod
    folder: str
    sha256: str
    roots: list[str]


def scratch_folder(run: ActiveRun, pod: Pod) -> str:
    link = run.lab.link(pod)
    return f"{link.remote(tooling.scratch)(link.site)}/runs/{run.id}/{pod.name}"


def archive_job(
    run: ActiveRun, pod: Pod, access: Access, stem: str, function: Callable[P, R]
) -> Callable[P, R]:
    return run.work(pod, stem, function, access.via, access.check)


def plan_archiving(run: ActiveRun, request: Request, pods: Sequence[Pod], shown: Plan | None) -> Plan:
    """A refusal on any pod stops the whole run. A pod that cannot be reached is only left out."""
    request.archives(run.lab.fleet)
    volumes = Volumes(run.lab) if request.retire else None
    absent = [
        volumes.failures[pod.name].findings[0] for pod in pods if volumes and pod.name in volumes.failures
    ]
    present = [pod for pod in pods if not volumes or pod.name not in volumes.failures]
    planned = [pod for pod in present if not shown or pod.name in shown.inputs["inventories"]]
    futures = [take_inventory.submit(run, request, pod, present, volumes, shown) for pod in planned]
    parts = [future.result() for future in futures]
    findings = [finding for part in parts for finding in part.findings]
    if not errors(findings):
        refuse_changes(parts)
    parts = [part for part in parts if part.roots]
    for part in parts:
        findings += in_use(run.lab, volumes, part.pod, part.roots, run.id) if volumes else []
    if faults(findings) or (absent and not parts):
        raise Blocked.by(faults([*findings, *absent]))
    if not request.retire and len([root for part in parts for root in part.roots]) != 1:
        message = f"{request.patterns[0]} must name one file or folder that exists"
        raise UsageError(
            "file.missing", message, "A relative path starts at the pod's workspace.", pods[0].name
        )
    if volumes:
        findings += registered.only_copies(run.lab, volumes, {part.pod.name: part.roots for part in parts})
    return archive_plan(run.lab, request, parts, [*findings, *absent])


@step("inventory of {pod.name}")
def take_inventory(
    run: ActiveRun,
    request: Request,
    pod: Pod,
    selected: Sequence[Pod],
    volumes: Volumes | None,
    shown: Plan | None,
) -> Part:
    folder = shown.context["folders"][pod.name] if shown else scratch_folder(run, pod)
    earlier = shown.inputs["inventories"][pod.name] if shown else None
    wish = wish_for(run.lab, request, pod, selected, volumes)
    return inventory(run, pod, wish, request.archives(run.lab.fleet), folder, earlier)


def inventory(
    run: ActiveRun,
    pod: Pod,
    wish: planning.Wish,
    archives: dict[str, Archive],
    folder: str,
    earlier: str | None,
) -> Part:
    with reach(run.lab, pod, archives, folder, writing=True) as access:
        # Always a new job: an earlier inventory says nothing about now.
        job = archive_job(run, pod, access, f"{folder}/plan-{secrets.token_hex(3)}", planning.plan)
        return Part(pod, folder, job(run.lab.fleet.site(pod), wish, access.specs, folder, earlier))


def archive_all(run: ActiveRun, operation: Operation) -> list[Receipt]:
    """A pod whose proof fails gets no receipt, so nothing on it can be deleted."""
    run.sections += operation.plan.sections
    futures = [send_and_prove.submit(run, operation, name) for name in operation.plan.inputs["inventories"]]
    return [receipt for future in futures if (receipt := future.result())]


@step("archive and prove {name}")
def send_and_prove(run: ActiveRun, operation: Operation, name: str) -> Receipt | None:
    pod, folder = run.lab.fleet.pod(name), operation.plan.context["folders"][name]
    request = Request(**operation.plan.inputs["request"])
    archives = _frozen_archives(operation)
    heading = sending.Heading(
        run=run.id,
        to=request.to,
        proof=request.proof,
        approved_by=operation.decision.by,
        archives=described(archives),
    )
    try:
        sent, text = send(run, pod, archives, folder, operation.plan.inputs["inventories"][name], heading)
    except PodError as error:
        nothing = " Nothing on this pod was deleted." * request.retire
        run.findings += [dataclasses.replace(found, fix=f"{found.fix}{nothing}") for found in error.findings]
        return None
    content = json.loads(text)
    bases = {root["path"]: root["base"] for root in content["roots"]}
    sha256 = run.lab.ledger.receipts.store(run.id, name, text, {"to": request.to, "bases": bases})
    if holders := run.lab.ledger.checkpoints.holders() & run.lab.fleet.pods.keys():
        registered.note_archived(run.lab, Volumes(run.lab, [name, *holders]), pod, text)
    revision = content["archives"][request.to].get("revision")
    _note(
        run, name, files=sent["files"], sent_bytes=sent["sent_bytes"], proof=request.proof, revision=revision
    )
    _note(run, name, receipt=sent["receipt_name"], places=[as_text(base) for base in bases.values()])
    line = f"{name}: {count(sent['files'], 'file')} proven, {tables.size(sent['sent_bytes'])} sent."
    run.sections.append(Section(lines=[f"{line} Receipt: {sent['receipt_name']}"]))
    if sent["changed"]:
        message = examples(
            "These changed since the plan, so they were not archived, and stay", sent["changed"]
        )
        run.findings.append(Finding("retire.changed", "error", message, "Run it again for them.", name))
    return Receipt(pod, folder, sha256, list(bases))


def send(
    run: ActiveRun, pod: Pod, archives: dict[str, Archive], folder: str, digest: str, heading: sending.Heading
) -> tuple[sending.Sent, bytes]:
    """Returns the receipt too, as the archive has it."""
    link = run.lab.link(pod)
    with reach(run.lab, pod, archives, folder, writing=True) as access:
        job = archive_job(run, pod, access, f"{folder}/send", sending.send)
        sent = job(link.site, access.specs, folder, digest, heading)
    text = b"".join(link.remote(files.read)(sending.receipt_file(folder)))
    if hashlib.sha256(text).hexdigest() != sent["receipt_sha256"]:
        message = "The receipt on the pod is not the one in the archive"
        raise PodError(f"{run.kind}.failed", message, "Run it again.", pod.name)
    return sent, text


def delete_all(run: ActiveRun, operation: Operation, receipts: Sequence[Receipt]) -> None:
    """Archiving can take hours, so the pods are asked once more what is in use."""
    volumes = Volumes(run.lab)
    for future in [delete_proven.submit(run, operation, receipt, volumes) for receipt in receipts]:
        future.result()


@step("delete from {receipt.pod.name}")
def delete_proven(run: ActiveRun, operation: Operation, receipt: Receipt, volumes: Volumes) -> None:
    pod, stem = receipt.pod, f"{receipt.folder}/delete"
    try:
        if not run.has_begun(pod, stem):
            users = in_use(run.lab, volumes, pod, receipt.roots, run.id)
            if faults(users):
                raise Blocked.by(users)
        with reach(run.lab, pod, _frozen_archives(operation), run.id) as access:
            job = archive_job(run, pod, access, stem, deleting.delete)
            deleted = job(run.lab.fleet.site(pod), access.specs, receipt.folder, receipt.sha256)
    except (PodError, Blocked) as error:
        run.findings += error.findings
        return
    registered.note_deleted(run.lab, volumes, pod, receipt.roots, run.id)
    _note(run, pod.name, deleted=deleted["files"], deleted_bytes=deleted["bytes"])
    line = f"{pod.name}: {count(deleted['files'], 'file')} deleted, {tables.size(deleted['bytes'])}."
    run.sections.append(Section(lines=[f"{line} `podgate restore {run.id}` brings back what was archived."]))
    if deleted["stayed"]:
        message = examples(
            "These stay, with their folders", [f"{path} ({why})" for path, why in deleted["stayed"].items()]
        )
        run.findings.append(
            Finding("retire.changed", "error", message, "Look at them, and retire again.", pod.name)
        )


def _frozen_archives(operation: Operation) -> dict[str, Archive]:
    return {name: Archive(**archive) for name, archive in operation.plan.inputs["archives"].items()}


def _note(run: ActiveRun, pod: str, **values: Any) -> None:
    run.result.setdefault("pods", {}).setdefault(pod, {}).update(values)
