"""Take sealed folders to an archive, back from it, and off the pod."""

import posixpath
import secrets
import shlex
from dataclasses import dataclass

from podgate.agent.archive import catalog, deleting, receipts
from podgate.agent.findings import Finding, errors, examples, faults
from podgate.archive.access import described, put_receipt, reach, scratch_folder
from podgate.archive.planning import Request, Scope, in_use, take_inventory
from podgate.archive.registered import part_of
from podgate.archive.restoring import Restoration, bring_back
from podgate.archive.sending import send
from podgate.errors import Blocked, PodError
from podgate.fleet.context import RunContext
from podgate.fleet.pods import Pod
from podgate.fleet.volumes import Volumes
from podgate.ledger.checkpoints import Checkpoint, Place
from podgate.ledger.ledger import Ledger
from podgate.training.ancestry import copy_sealed, is_whole, whole_places
from podgate.workspace.config import Archive


@dataclass(frozen=True)
class Destination:
    name: str
    archive: Archive
    approved_by: str


def keep(
    run: RunContext, pod: Pod, path: str, hashes: dict[str, str], to: Destination, base: str, name: str
) -> Place:
    """Upload a sealed folder to `base`, and read it back. `name` is its receipt's, which `restore` takes."""
    receipt = next(iter(run.ledger.receipts.of_run(name).values()), None) or _send(
        run, pod, path, to, base, name
    )
    (root,) = receipt.head["roots"]
    proven = {
        posixpath.relpath(entry.path, root["path"]): entry.sha256 for entry in receipt if entry.fate != "keep"
    }
    if wrong := [file for file, sha256 in hashes.items() if proven.get(file) != sha256]:
        message = examples(f"These files of {path} did not reach {to.name} as they were sealed", wrong)
        raise PodError(
            "archive.incomplete", message, "They have changed, are links, or look like secrets.", pod.name
        )
    run.ledger.receipts.store(name, receipt)
    revision = receipt.head["archives"][to.name].get("revision")
    return Place(kind="archive", name=to.name, path=root["base"], receipt=name, revision=revision)


def receipt_name(run_id: str, key: str) -> str:
    return ".".join(filter(None, [run_id, *key.split("/")]))


def archived_checkpoints(ledger: Ledger, run_id: str, key: str) -> list[str]:
    """The names of their receipts, newest first."""
    return ledger.receipts.starting_with(f"{receipt_name(run_id, key)}.checkpoint-")[::-1]


def fetch(run: RunContext, receipt: str, pod: Pod, source: str | None = None) -> str:
    """Restore a receipt's one folder, or its POD:PATH `source`, among podgate's own, and say where."""
    owner, _, path = (source or "").partition(":")
    ((owner, stored),) = run.ledger.receipts.of_run(receipt, owner or None).items()
    stored = part_of(stored, [path]) if path else stored
    folder = f"{scratch_folder(run, pod)}/fetch-{secrets.token_hex(3)}"
    back = bring_back(run, Restoration(owner, stored, pod, None, pod.own("restored", receipt)), folder)
    if back["failed"]:
        message = examples(
            f"{receipt} could not be restored", [f"{p} ({why})" for p, why in back["failed"].items()]
        )
        raise PodError(
            "restore.incomplete",
            message,
            "Run `podgate recheck --proof read --repair`, and try again.",
            pod.name,
        )
    return back["roots"][0]


def bring(run: RunContext, checkpoint: Checkpoint, pod: Pod) -> str:
    """Have a registered model on the pod, whole, from wherever it is."""
    checkpoint = run.ledger.checkpoints.get(checkpoint.id)
    source = next(whole_places(run, checkpoint, first=pod.name), None)
    if source and source.name == pod.name:
        return source.path
    archived, path = checkpoint.held("archive"), pod.own("models", checkpoint.id)
    if source:
        copy_sealed(run, run.fleet.pod(source.name), source.path, pod, path)
    elif archived:
        path = fetch(run, str(archived[0].receipt), pod, archived[0].source)
    place = Place(kind="pod", name=pod.name, path=path)
    if not (source or archived) or not is_whole(run, checkpoint, place):
        message = f"No pod that answers has {checkpoint.id} whole, and no archive does"
        raise Blocked("model.missing", message, f"`podgate lineage {checkpoint.id}` says where it was.")
    run.ledger.checkpoints.set_place(checkpoint.id, place)
    return path


def prune(run: RunContext, checkpoint: Checkpoint, archived: Place, archive: Archive) -> list[Finding]:
    """Delete from its pod what a stored receipt proves, by the steps of `retire`. Returns why any of it stays."""
    ((owner, stored),) = run.ledger.receipts.of_run(str(archived.receipt)).items()
    place = next((place for place in checkpoint.held("pod") if place.name == owner), None)
    if place is None:
        return []
    pod, roots = run.fleet.pod(owner), [root["path"] for root in stored.head["roots"]]
    users = in_use(run, Volumes(run), pod, roots, run.id)
    if faults(users):
        return users
    folder = f"{scratch_folder(run, pod)}/prune-{archived.receipt}"
    sha256 = put_receipt(run, pod, folder, stored)
    with reach(run, pod, {archived.name: archive}, folder) as access:
        job = access.job(f"{folder}/delete", deleting.delete)
        stayed = job(run.fleet.site(pod), access.specs, folder, sha256)["stayed"]
    run.ledger.checkpoints.set_place(checkpoint.id, place.model_copy(update={"gone": f"pruned by {run.id}"}))
    message = examples("These stay", [f"{path} ({why})" for path, why in stayed.items()])
    fix = (
        f"If they can go, run `podgate retire {shlex.quote(place.path)} --to {archived.name} --pods {owner}`."
    )
    return [Finding("retire.changed", "error", message, fix, owner)] if stayed else []


def require_private(run: RunContext, pod: Pod, name: str, archive: Archive) -> None:
    """Shows before the gate, and not after the training, that an archive cannot be used."""
    folder = f"{scratch_folder(run, pod)}/about-{secrets.token_hex(3)}"
    with reach(run, pod, {name: archive}, folder, writing=True) as access:
        about = access.job(folder, catalog.about)(access.specs[name])
    _refuse_public(about["public"], archive)


def _send(run: RunContext, pod: Pod, path: str, to: Destination, base: str, name: str) -> receipts.Receipt:
    archives, folder = {to.name: to.archive}, f"{scratch_folder(run, pod)}/keep-{name}"
    request = Request(retire=False, patterns=[path], to=to.name, base=base)
    part = take_inventory(run, pod, Scope(request, archives, None, None, [pod], [pod], []), folder)
    if refusals := errors(part.findings):
        raise PodError.by(refusals)
    if not part.roots:
        raise PodError("model.missing", f"{path} is gone", "", pod.name)
    _refuse_public(part.summary["archives"][to.name]["public"], to.archive)
    heading = receipts.Heading(
        run=name, to=to.name, proof="read", approved_by=to.approved_by, archives=described(archives)
    )
    return send(run, pod, archives, folder, part.summary["digest"], heading)[1]


def _refuse_public(public: bool, archive: Archive) -> None:
    if public and archive.private:
        fix = "Make it private, or give the archive `private: false`."
        raise Blocked(
            "archive.public", f"{archive.repo or archive.s3} is PUBLIC: anyone could read the model", fix
        )
