"""The plan of a promotion, made only if all the evidence stands."""

from collections.abc import Iterator

from pydantic import BaseModel, JsonValue

from podgate.agent.findings import Finding, Severity, errors, faults
from podgate.errors import Blocked
from podgate.evaluation import evidence
from podgate.evaluation.comparison import compare
from podgate.evaluation.sitting import Sitting, sitting_of
from podgate.fleet.context import RunContext
from podgate.fleet.health import examine_all
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.evaluations import Evaluation
from podgate.ledger.ledger import Ledger
from podgate.ledger.plan import Plan
from podgate.recipes.promotion import Promotion
from podgate.report.document import facts
from podgate.report.outcome import Printed
from podgate.training import keeping
from podgate.training.ancestry import ancestors, weights_of, whole_places
from podgate.training.endings import rating_of_model
from podgate.workspace.config import Archive


class Inputs(BaseModel):
    """What an approval to promote covers."""

    track: str
    model: str
    files: dict[str, str]
    incumbent: str | None
    move: int
    evaluation: str
    rules: Promotion
    archive: dict[str, JsonValue] | None  # Its name, and its keys.

    def destination(self, by: str = "") -> keeping.Destination | None:
        keys = dict(self.archive or {})
        return keeping.Destination(str(keys.pop("name")), Archive.model_validate(keys), by) if keys else None


class Context(BaseModel):
    comparison: Printed  # As `eval` prints it.


def unmeasured(ledger: Ledger, named: str) -> str | None:
    """The model's id, if it has never been evaluated."""
    model = ledger.model(named).id
    return None if ledger.evaluations.of(1, candidate=model) else model


def plan_promotion(lab: RunContext, named: str, shown: Plan | None) -> Plan:
    lab.report("checking the evidence")
    candidate = lab.ledger.model(Inputs.model_validate(shown.inputs).model if shown else named)
    ledger, chain = lab.ledger, list(ancestors(lab.ledger, candidate))
    history = ledger.champions.of(track=candidate.track)
    incumbent = history[-1].model if history else None
    if incumbent == candidate.id:
        raise Blocked("promotion.already", f"{candidate.id} is the champion of {candidate.track}", "")
    # An earlier run's files may have moved on since. Its frozen rows are still checked for leaks.
    findings = [f for one in chain if one.run_id == candidate.run_id for f in evidence.changed_data(lab, one)]
    sitting = sitting_of(lab, candidate)
    findings += [
        f for one in chain for f in evidence.leaks(lab, one, sitting.exam.path, sitting.recipe.gates)
    ]
    for part in filter(None, weights_of(ledger, candidate)):
        findings += _artifact(lab, part)
    evaluation = next(iter(ledger.evaluations.of(1, candidate=candidate.id)), None)
    comparison = None
    if stale := list(_not_compared(sitting, evaluation, incumbent)):
        findings += stale
    elif evaluation:
        comparison = compare(ledger, evaluation, sitting.exam, sitting.rules)
        findings += comparison.findings
    if not (comparison and evaluation) or faults(findings):
        raise Blocked.by(dict.fromkeys(findings))
    name, health = sitting.recipe.archive, rating_of_model(ledger, candidate)
    notes = [f"{note.text} ({note.by})" for note in ledger.runs.notes(candidate.run_id)]
    told = {
        "Replaces": incumbent or "nothing: it is the track's first champion",
        "Uploads to": f"{name}, with a model card" if name else "nowhere: the recipe names no archive",
        "Training": f"{candidate.run_id}" + ("" if health is None else f", health {health:.2f}"),
        "Allowed then": ", ".join(candidate.manifest["allowed"]) or None,
        "Notes": " ".join(notes) or None,
    }
    inputs = Inputs(
        track=candidate.track,
        model=candidate.id,
        files=candidate.files,
        incumbent=incumbent,
        move=len(history) + 1,
        evaluation=evaluation.run_id,
        rules=sitting.rules,
        archive={"name": name, **lab.fleet.archive(name).model_dump()} if name else None,
    )
    if not shown and (to := inputs.destination()):
        keeping.require_private(lab, pod_for(lab, candidate), to.name, to.archive)
    return Plan(
        title=f"Promote {candidate.id} to champion of {candidate.track}",
        choices=["approve"],
        inputs=inputs.model_dump(),
        context=Context(comparison=comparison.data).model_dump(mode="json"),
        uses={place.name: [place.path] for place in ledger.checkpoints.get(candidate.id).held("pod")},
        sections=[comparison.sections[0], facts("", told), *comparison.sections[1:]],
        findings=list(dict.fromkeys(findings)),
    )


def pod_for(lab: Lab, model: Checkpoint) -> Pod:
    """One that has the model, or else any that answers."""
    for place in whole_places(lab, lab.ledger.checkpoints.get(model.id), first=model.manifest["pod"]):
        return lab.fleet.pod(place.name)
    examined = examine_all(lab, lab.fleet.select(None) or [lab.fleet.here()], "quick")
    for health in (health for health in examined if health.facts):
        return health.pod
    raise Blocked.by(finding for health in examined for finding in health.findings)


def overtaken(candidate: str, track: str) -> Finding:
    message = f"The champion of {track} has changed since {candidate} was compared"
    return Finding("promotion.stale", "error", message, f"Compare it again: `podgate eval {candidate}`.")


def _not_compared(
    sitting: Sitting, evaluation: Evaluation | None, incumbent: str | None
) -> Iterator[Finding]:
    assert sitting.candidate
    name = sitting.candidate.id
    if evaluation is None:
        message = f"{name} has not been measured against a baseline"
        yield Finding("promotion.no_baseline", "error", message, f"Run `podgate eval {name}`.")
    elif not evaluation.is_current:
        message = (
            f"{evaluation.run_id} was marked by an earlier scorer, which misread native calls and reasoning"
        )
        yield Finding("eval.outdated", "error", message, f"Measure it again: `podgate eval {name}`.")
    elif evaluation.incumbent != incumbent:
        yield overtaken(name, sitting.candidate.track)


def _artifact(lab: RunContext, model: Checkpoint) -> list[Finding]:
    """A changed copy blocks. A pod that does not answer blocks only if no whole copy can be had elsewhere."""
    found = list(evidence.changed_files(lab, model))
    if changed := errors(found):
        return changed
    if len(found) == len(model.held("pod")) and not next(whole_places(lab, model), None):
        if not model.held("archive"):
            message = f"No pod that answers has {model.id} as it was sealed, and no archive does"
            severity: Severity = "unknown" if found else "error"  # A pod that is silent may still have it.
            return [*found, Finding("model.changed", severity, message, f"See `podgate lineage {model.id}`.")]
        keeping.bring(lab, model, pod_for(lab, model))
    return []
