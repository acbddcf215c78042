"""Move a track's champion: on, once its promotion is approved, or back."""

import datetime

from podgate.agent import run_folder, seals
from podgate.agent.findings import Finding
from podgate.errors import Blocked, UsageError
from podgate.evaluation.card import model_card
from podgate.evaluation.promotion import Context, Inputs, overtaken, pod_for
from podgate.fleet.context import RunContext
from podgate.ledger.champions import Move, standing
from podgate.ledger.checkpoints import Place
from podgate.ledger.gates import Operation
from podgate.ledger.ledger import Ledger
from podgate.report.document import facts
from podgate.report.outcome import Outcome
from podgate.training import keeping
from podgate.training.ancestry import HASH_SECONDS, ancestors, weights_of
from podgate.workspace.documents import suggestion


def publish_model(run: RunContext, operation: Operation) -> Place | None:
    """A copy with its card, under a name of its own, since nothing in an archive is ever replaced."""
    ledger, inputs = run.ledger, Inputs.model_validate(operation.plan.inputs)
    if not (to := inputs.destination(operation.decision.by)):
        return None
    candidate = ledger.checkpoints.get(inputs.model)
    model = next(filter(None, reversed(weights_of(ledger, candidate))))  # A script's report is passed over.
    pod = pod_for(run, model)
    link, copy = run.link(pod), pod.own("promotions", run.id, model.id)
    if not ledger.receipts.of_run(run.id):
        day = datetime.datetime.fromtimestamp(operation.decision.decided_at, datetime.UTC).date()
        told = {"Promoted": f"by {operation.decision.by}, on {day}, with a margin of {inputs.rules.margin:g}"}
        compared = Context.model_validate(operation.plan.context).comparison
        card = model_card(list(ancestors(ledger, model)), compared, told, {})
        name = next(name for name in seals.CARDS if name not in model.files)
        link.remote(run_folder.copy_with_card, HASH_SECONDS)(keeping.bring(run, model, pod), copy, name, card)
    place = keeping.keep(run, pod, copy, model.files, to, f"{model.track}/{model.id}.{run.id}", run.id)
    if not model.held("archive"):
        ledger.checkpoints.set_place(model.id, place)
    link.remote(run_folder.remove_copy, 600)(pod.own("promotions", run.id))
    return place


def crown(run: RunContext, operation: Operation, place: Place | None) -> Outcome:
    inputs, decision = Inputs.model_validate(operation.plan.inputs), operation.decision
    move = Move(
        **inputs.model_dump(include={"track", "model", "evaluation"}),
        number=inputs.move,
        run_id=run.id,
        action="promote",
        by=decision.by,
        note=decision.note,
        place=place,
    )
    if not run.ledger.champions.move(move):
        raise Blocked.by([overtaken(inputs.model, inputs.track)])
    return Outcome(Context.model_validate(operation.plan.context).comparison) + _report(
        move, inputs.incumbent
    )


def last_promotions(ledger: Ledger, track: str, history: list[Move]) -> tuple[Move, Move | None]:
    """The one that a rollback undoes, and the one that then stands."""
    if promotions := standing(history):
        return promotions[-1], promotions[-2] if promotions[1:] else None
    if not history and track not in (known := ledger.attempts.tracks()):
        raise UsageError("track.unknown", f"Nothing was trained under `{track}`", suggestion(track, known))
    raise Blocked("rollback.nothing", f"{track} has no champion", "")


def roll_back(run: RunContext, track: str, by: str, note: str, champion: str) -> Outcome:
    ledger = run.ledger
    made = ledger.champions.of(run_id=run.id)
    history = ledger.champions.of(track=track)[: made[0].number - 1 if made else None]
    undone, before = last_promotions(ledger, track, history)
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
    if champion not in ("", undone.model) or not ledger.champions.move(move):
        message = f"The champion of {track} changed just now"
        raise Blocked("rollback.stale", message, "Look at `podgate tracks`, and decide again.")
    outcome = _report(move, undone.model)
    if move.model and ledger.checkpoints.get(move.model).status == "missing":
        message = f"No pod or archive is known to have {move.model}"
        outcome.findings.append(
            Finding("model.missing", "warning", message, f"See `podgate lineage {move.model}`.")
        )
    return outcome


def _report(move: Move, previous: str | None) -> Outcome:
    place = move.place
    data = {
        "track": move.track,
        "champion": move.model,
        "previous": previous,
        "place": place and place.model_dump(),
    }
    told = {
        "Champion": move.model or "none",
        "Before": previous or "none",
        "By": move.by,
        "Published at": place and f"{place}" + (f", commit {place.revision}" if place.revision else ""),
    }
    return Outcome(data, [facts(move.track, told)])
