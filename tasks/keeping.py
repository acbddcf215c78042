"""Take sealed folders to an archive, back from it, and off the pod."""

import hashlib
import json
import posixpath
import secrets
from dataclasses import dataclass

from podgate.agent import seals
from podgate.agent.archive import catalog, deleting, sending
from podgate.agent.findings import Finding, errors, examples, faults
from podgate.archive.access import described, reach
from podgate.archive.planning import Request, in_use, wish_for
from podgate.archive.registered import part_of
from podgate.errors import Blocked, PodError
from podgate.fleet.pods import Pod
from podgate.fleet.volumes import Volumes
from podgate.ledger.checkpoints import Checkpoint, Place
from podgate.tasks.active import ActiveRun
from podgate.tasks.archiving import archive_job, inventory, scratch_folder, send
from podgate.tasks.restoring import bring_back
from podgate.training.ancestry import copy_sealed, is_whole, whole_places
from podgate.workspace.config import Archive


@dataclass(frozen=True)
class Destination:
    name: str
    archive: Archive
    approved_by: str


def keep(
    run: ActiveRun, pod: Pod, path: str, hashes: dict[str, str], to: Destination, base: str, name: str
) -> Place:
    """Upload a sealed folder to `base`, and read it back. `name` is its receipt's, which `restore` takes."""
    receipts = run.lab.ledger.receipts
    text = next(iter(receipts.of_run(name).values()), None) or _send(run, pod, path, to, base, name)
    receipt = json.loads(text)
    (root,) = receipt["roots"]
    proven = {
        posixpath.relpath(entry["path"], root["path"]): entry.get("sha256")
        for entry in receipt["entries"]
        if entry["fate"] != "keep"
    }
    if wrong := [file for file, sha256 in hashes.items() if proven.get(file) != sha256]:
        message = examples(f"These files of {path} did not reach {to.name} as they were sealed", wrong)
        raise PodError(
            "archive.incomplete", message, "They have changed, are links, or look like secrets.", pod.name
        )
    receipts.store(name, receipt["pod"], text, {"to": to.name, "bases": {root["path"]: root["base"]}})
    revision = receipt["archives"][to.name].get("revision")
    return Place(kind="archive", name=to.name, path=root["base"], receipt=name, revision=revision)


def fetch(run: ActiveRun, receipt: str, pod: Pod, source: str | None = None) -> str:
    """Restore a receipt's one folder, or its POD:PATH `source`, among podgate's own, and say where."""
    owner, _, path = (source or "").partition(":")
    ((owner, text),) = run.lab.ledger.receipts.of_run(receipt, owner or None).items()
    text = part_of(text, path) if path else text
    folder = f"{scratch_folder(run, pod)}/fetch-{secrets.token_hex(3)}"
    back = bring_back(run, owner, text, pod, None, pod.own("restored", receipt), folder)
    if back["failed"]:
        message = examples(
            f"{receipt} could not be restored", [f"{p} ({why})" for p, why in back["failed"].items()]
        )
        raise PodError("restore.incomplete", message, "Check the archive.", pod.name)
    return back["roots"][0]


def bring(run: ActiveRun, checkpoint: Checkpoint, pod: Pod) -> str:
    """Have a registered model on the pod, whole, from wherever it is."""
    checkpoint = run.lab.ledger.checkpoints.get(checkpoint.id)
    source = next(whole_places(run.lab, checkpoint, first=pod.name), None)
    if source and source.name == pod.name:
        return source.path
    archived, path = checkpoint.held("archive"), pod.own("models", checkpoint.id)
    if source:
        copy_sealed(run.lab, run.lab.fleet.pod(source.name), source.path, pod, path)
    elif archived:
        path = fetch(run, str(archived[0].receipt), pod, archived[0].source)
    place = Place(kind="pod", name=pod.name, path=path)
    if not (source or archived) or not is_whole(run.lab, checkpoint, place):
        message = f"No pod that answers has {checkpoint.id} whole, and no archive does"
        raise Blocked("model.missing", message, f"`podgate lineage {checkpoint.id}` says where it was.")
    run.lab.ledger.checkpoints.set_place(checkpoint.id, place)
    return path


def prune(run: ActiveRun, checkpoint: Checkpoint, archived: Place, archive: Archive) -> list[Finding]:
    """Delete from its pod what a stored receipt proves, by the steps of `retire`. Returns why any of it stays."""
    ((owner, text),) = run.lab.ledger.receipts.of_run(str(archived.receipt)).items()
    place = next((place for place in checkpoint.held("pod") if place.name == owner), None)
    if place is None:
        return []
    pod, roots = run.lab.fleet.pod(owner), [root["path"] for root in json.loads(text)["roots"]]
    users = in_use(run.lab, Volumes(run.lab), pod, roots, run.id)
    if faults(users):
        return users
    link, sha256 = run.lab.link(pod), hashlib.sha256(text).hexdigest()
    folder = f"{scratch_folder(run, pod)}/prune-{archived.receipt}"
    link.ensure(sending.receipt_file(folder), sha256, lambda: [text])
    with reach(run.lab, pod, {archived.name: archive}, folder) as access:
        job = archive_job(run, pod, access, f"{folder}/delete", deleting.delete)
        stayed = job(link.site, access.specs, folder, sha256)["stayed"]
    run.lab.ledger.checkpoints.set_place(
        checkpoint.id, place.model_copy(update={"gone": f"pruned by {run.id}"})
    )
    message = examples("These stay", [f"{path} ({why})" for path, why in stayed.items()])
    return [Finding("retire.changed", "error", message, "Look at them.", owner)] if stayed else []


def require_private(run: ActiveRun, pod: Pod, name: str, archive: Archive) -> None:
    """Shows before the gate, and not after the training, that an archive cannot be used."""
    folder = f"{scratch_folder(run, pod)}/about-{secrets.token_hex(3)}"
    with reach(run.lab, pod, {name: archive}, folder, writing=True) as access:
        about = archive_job(run, pod, access, folder, catalog.about)(access.specs[name])
    _refuse_public(about["public"], archive)


def sealed_hashes(run: ActiveRun, pod: Pod, path: str) -> dict[str, str] | None:
    seal = run.lab.link(pod).remote(seals.read)(path)
    return seal["files"] if seal else None


def _send(run: ActiveRun, pod: Pod, path: str, to: Destination, base: str, name: str) -> bytes:
    archives, folder = {to.name: to.archive}, f"{scratch_folder(run, pod)}/keep-{name}"
    request = Request(retire=False, patterns=[path], to=to.name, base=base)
    part = inventory(run, pod, wish_for(run.lab, request, pod, [pod], None), archives, folder, None)
    if refusals := errors(part.findings):
        raise PodError.by(refusals)
    if not part.roots:
        raise PodError("model.missing", f"{path} is gone", "", pod.name)
    _refuse_public(part.summary["archives"][to.name]["public"], to.archive)
    heading = sending.Heading(
        run=name, to=to.name, proof="read", approved_by=to.approved_by, archives=described(archives)
    )
    return send(run, pod, archives, folder, part.summary["digest"], heading)[1]


def _refuse_public(public: bool, archive: Archive) -> None:
    if public and archive.private:
        fix = "Make the repo private, or give the archive `private: false`."
        raise Blocked("archive.public", f"{archive.repo} is PUBLIC: anyone could read the model", fix)
