"""A model's chain, from its data's sources to its promotion and retirement, with the hashes checked."""

import datetime
import posixpath
from collections.abc import Iterator

from podgate.agent import files
from podgate.agent.findings import Finding
from podgate.data import versions
from podgate.errors import PodgateError
from podgate.evaluation import evidence
from podgate.evaluation.card import export_in_words
from podgate.fleet.lab import Lab
from podgate.ledger.checkpoints import Checkpoint, Place
from podgate.report.document import facts
from podgate.report.outcome import Outcome, Printed
from podgate.training.ancestry import ancestors, whole_places
from podgate.training.endings import rating_of_model
from podgate.training.manifest import recipe_of
from podgate.training.metrics import figures


def trace(lab: Lab, checkpoint: Checkpoint) -> Outcome:
    """The oldest first. `missing` has the links that the last model lacks."""
    found, chain = Outcome(), []
    if checkpoint.is_export:
        found.findings += evidence.changed_files(lab, checkpoint)
        checkpoint = lab.ledger.checkpoints.get(str(checkpoint.parent))
    for one in reversed(list(ancestors(lab.ledger, checkpoint))):
        found.findings += evidence.changed_files(lab, one)
        model = lab.ledger.checkpoints.get(one.id)
        found.findings += _broken(lab, model)
        if one.status == "missing" and not next(whole_places(lab, model), None):
            found.findings.append(
                Finding("model.missing", "error", f"No pod or archive has {model.id} whole")
            )
        link = _link(lab, model, found.findings)
        chain.append(link)
        found.sections.append(facts(f"{model.id}: {model.status}", _told(model, link)))
    last = chain[-1]
    links = {
        "dataset version and captures": any(link["sources"] for link in chain),
        "evaluation": last["evaluations"],
        "promotion": last["promotions"],
        "archive": any(place["kind"] == "archive" for place in last["places"]),
    }
    missing = [name for name, present in links.items() if not present]
    if missing:
        message = f"The chain of {checkpoint.id} has no {', no '.join(missing)}"
        found.findings.append(Finding("lineage.missing", "warning", message))
    return (Outcome({"lineage": chain, "missing": missing}) + found).judged()


def _link(lab: Lab, model: Checkpoint, findings: list[Finding]) -> Printed:
    ledger, sources = lab.ledger, []
    try:
        if model.dataset:
            version = versions.find_version(lab.fleet.root, ledger, model.dataset)
            sources = version.meta()["sources"]
            version.verify()
    except PodgateError as error:
        findings += error.findings
    history = ledger.champions.of(track=model.track)
    return {
        **model.model_dump(exclude={"manifest"}),
        **{key: model.manifest.get(key) for key in ("base_model", "data", "approval", "allowed", "git")},
        "status": model.status,
        "sources": sources,
        "health": rating_of_model(ledger, model),
        "notes": [note.model_dump() for note in ledger.runs.notes(model.run_id)],
        "evaluations": [
            {"run": one.run_id, "metrics": {role: figures(subject) for role, subject in one.subjects.items()}}
            for one in reversed(ledger.evaluations.of(candidate=model.id))
        ],
        "exports": [
            {**one.model_dump(include={"id", "files", "places"}), **one.manifest["export"]}
            for one in ledger.checkpoints.exports_of(model.id)
        ],
        # The moves that made it champion, and those that ended that.
        "promotions": [
            move.model_dump()
            for move, before in zip(history, [None, *(move.model for move in history)], strict=False)
            if model.id in (move.model, before)
        ],
    }


def _broken(lab: Lab, model: Checkpoint) -> Iterator[Finding]:
    def broken(message: str, fix: str = "Restore it from a backup.") -> Finding:
        return Finding("lineage.broken", "error", message, fix)

    for split in model.manifest["data"]:
        if not files.holds(str(frozen := evidence.frozen_file(lab, model, split)), frozen.stem):
            yield broken(f"The frozen {split} rows of {model.id}, {frozen}, are missing or have changed")
    operation = lab.ledger.gates.operation(model.run_id)
    if operation is None or operation.plan.digest != model.manifest["approval"]["digest"]:
        yield broken(f"The ledger does not have the plan that was approved for {model.run_id}")
    published = [move.place for move in lab.ledger.champions.of(model=model.id) if move.place]
    for place in [*model.held("archive"), *published]:
        if not _receipt_proves(lab, model, place):
            yield broken(f"The receipt {place.receipt} does not list the files of {model.id}")


def _receipt_proves(lab: Lab, model: Checkpoint, place: Place) -> bool:
    """`recheck` compares the receipts with the archives."""
    for receipt in lab.ledger.receipts.of_run(str(place.receipt)).values():
        root = place.source.partition(":")[2] if place.source else receipt.head["roots"][0]["path"]
        listed = {entry.path: entry.sha256 for entry in receipt if entry.path.startswith(root)}
        if all(listed.get(posixpath.join(root, name)) == sha256 for name, sha256 in model.files.items()):
            return True
    return False


def _told(model: Checkpoint, link: Printed) -> dict[str, str | None]:
    manifest, base, approval = model.manifest, link["base_model"], link["approval"]
    rules = recipe_of(manifest).promotion
    lists = {
        "Sources": [f"{one['name']} ({one['rows']:,} rows, {one['digest']})" for one in link["sources"]],
        "Dataset": [model.dataset],
        "Data": [
            f"{name} {file['sha256'][:10]} ({file['rows']:,} rows)" for name, file in link["data"].items()
        ],
        "From": [
            model.parent or (base and f"{base['name']} {(base['revision'] or base['digest'] or '')[:10]}")
        ],
        "Run": [f"{model.run_id}, by {manifest['recipe']['method']}, on {manifest['pod']}"],
        "Approved": [f"by {approval['by']} at {approval['at']}"],
        "Allowed": link["allowed"],
        "Health": [link["health"] is not None and f"{link['health']:.2f}"],
        "Notes": [f"{note['text']} ({note['by']})" for note in link["notes"]],
        "Evaluated": [_evaluated(one, rules.metric if rules else None) for one in link["evaluations"]],
        "Champion": [_moved(model, move) for move in link["promotions"]],
        "Exports": [f"{one['id']}: {export_in_words(one)}" for one in link["exports"]],
        "Places": map(_placed, model.places),
    }
    return {name: "; ".join(filter(None, parts)) or None for name, parts in lists.items()}


def _evaluated(evaluation: Printed, metric: str | None) -> str:
    values = [
        f"{role} {found[metric]:.3f}" for role, found in evaluation["metrics"].items() if metric in found
    ]
    return str(evaluation["run"]) + (f", {metric}: {', '.join(values)}" if values else "")


def _moved(model: Checkpoint, move: Printed) -> str:
    day = datetime.datetime.fromtimestamp(move["created_at"], datetime.UTC).date()
    is_its = move["model"] == model.id
    where = f", published at {_placed(Place(**move['place']))}" if is_its and move["place"] else ""
    return f"{'from' if is_its else 'until'} {day}, by {move['by']} in {move['run_id']}{where}"


def _placed(place: Place) -> str:
    details = filter(None, [place.revision and f"commit {place.revision}", place.receipt, place.gone])
    return f"{place} ({told})" if (told := ", ".join(details)) else str(place)
