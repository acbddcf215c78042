"""What a retirement or an upload means for the registered models among its files."""

import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence

from podgate.agent import seals
from podgate.agent.archive.entries import ancestors, is_stored
from podgate.agent.archive.receipts import Receipt
from podgate.agent.archive.records import dump
from podgate.agent.files import within
from podgate.agent.findings import Finding
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod
from podgate.fleet.volumes import Volumes
from podgate.ledger.checkpoints import Checkpoint, Place


def touched(
    lab: Lab, volumes: Volumes, pod: Pod, roots: Sequence[str]
) -> list[tuple[Checkpoint, Place, str]]:
    """The copies that lie in the roots, or hold one of them, each with its path as this pod has it."""
    found = []
    for model in lab.ledger.checkpoints.all():
        for place in model.held("pod"):
            path = volumes.seen_from(pod, place.name, place.path)
            if path and any(within(path, root) or within(root, path) for root in roots):
                found.append((model, place, path))
    return found


def only_copies(lab: Lab, volumes: Volumes, roots: Mapping[str, Sequence[str]]) -> Iterator[Finding]:
    planned = [one for name in roots for one in touched(lab, volumes, lab.fleet.pod(name), roots[name])]
    going = {(model.id, place.name) for model, place, _ in planned}
    for model, place, _ in planned:
        if not model.held("archive") and all((model.id, other.name) in going for other in model.held("pod")):
            role = f", the champion of {model.track}" * (
                lab.ledger.champions.current(model.track) == model.id
            )
            message = f"{place.path} is the only copy of the registered model {model.id}{role}"
            fix = "After this the archive has the only one, or none if the plan discards it."
            yield Finding("retire.only_copy", "warning", message, fix, place.name)


def note_archived(lab: Lab, volumes: Volumes, pod: Pod, receipt: Receipt) -> None:
    """A model whose every file the receipt proves has a place in that archive."""
    to, roots = receipt.head["to"], {root["path"]: root["base"] for root in receipt.head["roots"]}
    models = touched(lab, volumes, pod, list(roots))
    folders = {path for *_, path in models}
    proven = {e.path: e.sha256 for e in receipt if is_stored(e) and not folders.isdisjoint(ancestors(e.path))}
    for model, _, path in models:
        whole = all(proven.get(posixpath.join(path, name)) == sha256 for name, sha256 in model.files.items())
        root = next((root for root in roots if within(path, root)), None)
        is_new = all(place.name != to for place in model.held("archive"))
        if root and whole and is_new and posixpath.join(path, seals.NAME) in proven:
            place = Place(
                kind="archive",
                name=to,
                path=roots[root] + path[len(root) :],
                receipt=receipt.head["run"],
                revision=receipt.head["archives"][to].get("revision"),
                source=f"{pod.name}:{path}",
            )
            lab.ledger.checkpoints.set_place(model.id, place)


def note_deleted(lab: Lab, volumes: Volumes, pod: Pod, roots: Sequence[str], run_id: str) -> None:
    for model, place, path in touched(lab, volumes, pod, roots):
        if not lab.link(pod).remote(seals.whole, 3600)(path):
            lab.ledger.checkpoints.set_place(
                model.id, place.model_copy(update={"gone": f"retired by {run_id}"})
            )


def part_of(receipt: Receipt, paths: Collection[str]) -> Receipt:
    """A receipt as if it had been for these alone."""
    entries = (e for e in receipt if e.path in paths or any(folder in paths for folder in ancestors(e.path)))
    return Receipt.of(dump({**receipt.head, "roots": [{"path": path} for path in paths]}, entries))
