"""A model's chain of stages, with its hashes checked."""

from dataclasses import dataclass, field
from typing import Any

from podgate.agent.findings import Finding
from podgate.errors import PodgateError
from podgate.fleet.lab import Lab
from podgate.ledger.checkpoints import Checkpoint, Place
from podgate.report.document import Section, facts
from podgate.runs.ancestry import ancestors, is_whole
from podgate.runs.endings import health_of


@dataclass
class Lineage:
    links: list[dict[str, Any]] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def trace(lab: Lab, checkpoint: Checkpoint) -> Lineage:
    """The oldest first."""
    found = Lineage()
    for one in reversed(list(ancestors(lab.ledger, checkpoint))):
        found.findings += [finding for place in one.held("pod") for finding in _check(lab, one, place)]
        _describe(lab, lab.ledger.checkpoints.get(one.id), found)
    return found


def _check(lab: Lab, checkpoint: Checkpoint, place: Place) -> list[Finding]:
    try:
        if is_whole(lab, checkpoint, place):
            return []
    except PodgateError as error:
        return [
            Finding(
                "model.unchecked", "unknown", f"{checkpoint.id} could not be checked: {error}", "", place.name
            )
        ]
    message = f"{place.path} is missing, or is no longer what was sealed as {checkpoint.id}"
    return [Finding("model.changed", "error", message, "Restore it from an archive.", place.name)]


def _describe(lab: Lab, checkpoint: Checkpoint, found: Lineage) -> None:
    manifest, notes = checkpoint.manifest, lab.ledger.runs.notes(checkpoint.run_id)
    ending = lab.ledger.attempts.of_stage(checkpoint.run_id, checkpoint.stage)[-1].ending
    health, base, approval = ending and health_of(ending), manifest["base_model"], manifest["approval"]
    found.links.append(
        {
            **checkpoint.model_dump(exclude={"manifest"}),
            **{key: manifest[key] for key in ("base_model", "data", "approval", "allowed", "git")},
            "status": checkpoint.status,
            "health": health,
            "notes": [note.model_dump() for note in notes],
        }
    )
    told = {
        "From": checkpoint.parent
        or (base and f"{base['name']} {(base['revision'] or base['digest'] or '')[:10]}"),
        "Dataset": checkpoint.dataset,
        "Data": ", ".join(f"{n} {f['sha256'][:10]} ({f['rows']:,} rows)" for n, f in manifest["data"].items())
        or None,
        "Run": f"{checkpoint.run_id}, by {manifest['recipe']['method']}, on {manifest['pod']}",
        "Approved": f"by {approval['by']} at {approval['at']}",
        "Allowed": ", ".join(manifest["allowed"]) or None,
        "Health": None if health is None else f"{health:.2f}",
        "Notes": " ".join(f"{note.text} ({note.by})" for note in notes) or None,
        "Places": "; ".join(
            f"{place} ({place.gone})" if place.gone else str(place) for place in checkpoint.places
        ),
    }
    found.sections.append(facts(f"{checkpoint.id}: {checkpoint.status}", told))
