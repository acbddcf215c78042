"""The tasks of a promotion and of a rollback."""

from podgate.agent import run_folder, seals
from podgate.agent.findings import Finding
from podgate.errors import Blocked, UsageError
from podgate.evaluation.card import model_card
from podgate.evaluation.promotion import overtaken, plan_promotion
from podgate.fleet.health import examine_all
from podgate.fleet.pods import Pod
from podgate.ledger.champions import Move, standing
from podgate.ledger.checkpoints import Checkpoint, Place
from podgate.ledger.gates import Operation
from podgate.ledger.plan import Plan
from podgate.report.document import facts
from podgate.tasks import keeping
from podgate.tasks.active import ActiveRun
from podgate.tasks.step import step
from podgate.training.ancestry import HASH_SECONDS, ancestors, weights_of, whole_places
from podgate.workspace.config import Archive
from podgate.workspace.documents import suggestion


@step("check the evidence")
def check_evidence(run: ActiveRun, named: str, shown: Plan | None) -> Plan:
    run.report("checking the evidence")
    candidate = run.lab.ledger.checkpoints.get(shown.inputs["model"] if shown else named)

    def fetch(model: Checkpoint) -> None:
        keeping.bring(run, model, _pod_for(run, model))

    plan = plan_promotion(run.lab, candidate, fetch)
    run.result.update(plan.context["comparison"])
    if plan.inputs["archive"] and not shown:
        keeping.require_private(run, _pod_for(run, candidate), *_archive(plan))
    return plan


@step("upload and prove")
def publish_model(run: ActiveRun, operation: Operation) -> Place | None:
    """A copy with its card, under a name of its own, since nothing in an archive is ever replaced."""
    ledger, inputs = run.lab.ledger, operation.plan.inputs
    if not inputs["archive"]:
        return None
    candidate = ledger.checkpoints.get(inputs["model"])
    model = next(filter(None, reversed(weights_of(ledger, candidate))))  # A script's report is passed over.
    pod, to = _pod_for(run, model), keeping.Destination(*_archive(operation.plan), operation.decision.by)
    link, copy = run.lab.link(pod), pod.own("promotions", run.id, model.id)
    if not ledger.receipts.of_run(run.id):
        card = model_card(list(ancestors(ledger, model)), operation)
        name = next(name for name in seals.CARDS if name not in model.files)
        link.remote(run_folder.copy_with_card, HASH_SECONDS)(keeping.bring(run, model, pod), copy, name, card)
    place = keeping.keep(run, pod, copy, model.files, to, f"{model.track}/{model.id}.{run.id}", run.id)
    if not model.held("archive"):
        ledger.checkpoints.set_place(model.id, place)
    link.remote(run_folder.remove_copy, 600)(pod.own("promotions", run.id))
    return place


@step("move the champion")
def crown(run: ActiveRun, operation: Operation, place: Place | None) -> None:
    inputs, decision = operation.plan.inputs, operation.decision
    move = Move(
        **{key: inputs[key] for key in ("track", "model", "evaluation")},
        number=inputs["move"],
        run_id=run.id,
        action="promote",
        by=decision.by,
        note=decision.note,
        place=place,
    )
    if not run.lab.ledger.champions.move(move):
        raise Blocked.by([overtaken(inputs["model"], inputs["track"])])
    _report(run, move, inputs["incumbent"])


@step("move the champion back")
def roll_back(run: ActiveRun, track: str, by: str, note: str) -> None:
    ledger = run.lab.ledger
    made = ledger.champions.of(run_id=run.id)
    history = ledger.champions.of(track=track)[: made[0].number - 1 if made else None]
    promotions = standing(history)
    if not promotions:
        if not history and track not in (known := ledger.attempts.tracks()):
            raise UsageError(
                "track.unknown", f"Nothing was trained under `{track}`", suggestion(track, known)
            )
        raise Blocked("rollback.nothing", f"{track} has no champion", "")
    before = promotions[-2] if promotions[1:] else None
    move = Move(
        track=track,
        number=len(history) + 1,
        run_id=run.id,
        action="rollback",
        model=before and before.model,
        by=by,
        note=note,
        place=before and before.place,
    )
    if not ledger.champions.move(move):
        message = f"The champion of {track} changed just now"
        raise Blocked("rollback.stale", message, "Look at `podgate tracks`, and decide again.")
    if move.model and ledger.checkpoints.get(move.model).status == "missing":
        message = f"No pod or archive is known to have {move.model}"
        run.findings.append(
            Finding("model.missing", "warning", message, f"See `podgate lineage {move.model}`.")
        )
    _report(run, move, promotions[-1].model)


def _report(run: ActiveRun, move: Move, previous: str | None) -> None:
    place = move.place
    run.result.update(
        track=move.track, champion=move.model, previous=previous, place=place and place.model_dump()
    )
    told = {
        "Champion": move.model or "none",
        "Before": previous or "none",
        "By": move.by,
        "Published at": place and f"{place}" + (f", commit {place.revision}" if place.revision else ""),
    }
    run.sections.append(facts(move.track, told))


def _archive(plan: Plan) -> tuple[str, Archive]:
    frozen = dict(plan.inputs["archive"])
    return frozen.pop("name"), Archive(**frozen)


def _pod_for(run: ActiveRun, model: Checkpoint) -> Pod:
    """One that has the model, or else any that answers."""
    for place in whole_places(run.lab, run.lab.ledger.checkpoints.get(model.id), first=model.manifest["pod"]):
        return run.lab.fleet.pod(place.name)
    examined = examine_all(run.lab, run.lab.fleet.select(None), "quick")
    for health in (health for health in examined if health.facts):
        return health.pod
    raise Blocked.by(finding for health in examined for finding in health.findings)
