"""The commands for trained models and their tracks."""

import os
from pathlib import Path

from podgate.cli import context
from podgate.cli.app import TRAINING, Allow, By, Detach, Model, Note, Overrides, app
from podgate.cli.output import out, show
from podgate.report.document import Section, facts
from podgate.report.outcome import Outcome


@app.command(group=TRAINING)
def tracks() -> Outcome:
    """Show the board: gates, live runs, champions and GPU owners."""
    from podgate.evaluation.board import read_board

    return read_board(context.fleet(), context.ledger())


@app.command(group=TRAINING)
def models() -> Outcome:
    """List the registered models."""
    found = context.ledger().checkpoints.all()
    rows = [
        [c.id, c.status, c.dataset or "", c.parent or "", ", ".join(p.name for p in c.places if not p.gone)]
        for c in found
    ]
    listed = [{**c.model_dump(exclude={"manifest"}), "run": c.run_id, "status": c.status} for c in found]
    table = Section(
        "", [] if rows else ["No models yet."], ["Model", "Status", "Dataset", "Parent", "Places"], rows
    )
    return Outcome({"models": listed}, [table])


@app.command(group=TRAINING)
def lineage(model: Model, /) -> Outcome:
    """Show what a model came from, and check its hashes."""
    from podgate.evaluation.lineage import trace

    with context.lab() as lab:
        return trace(lab, lab.ledger.model(model))


@app.command(name="eval", group=TRAINING)
def evaluate(
    model: str, /, *, pod: str | None = None, overrides: Overrides = None, allow: Allow = None
) -> Outcome:
    """Measure a model, its base and the champion on the sealed rows.

    Args:
        model: a run, a model or a track; for a baseline, a recipe
        pod: a pod or a tag (default: where it was trained, or any that fits)
    """
    if os.path.isfile(model) or model.endswith((".yaml", ".yml", ".json")):
        from podgate.cli.data_check import require_data
        from podgate.recipes.pipeline import load_pipeline

        model = os.path.abspath(model)
        require_data(load_pipeline(Path(model), overrides or [], context.fleet().root))
    else:
        model = _in_full(model)
    return context.run_flow("eval", model=model, pod=pod, overrides=overrides, allow=context.allowed(allow))


@app.command(group=TRAINING)
def promote(model: Model, /, *, detach: Detach = False) -> Outcome:
    """Make a model its track's champion, if it wins. It is measured first, unless it has been."""
    return context.run_flow("promote", detach, model=_in_full(model))


@app.command(group=TRAINING)
def rollback(track: str, /, *, by: By = None, note: Note = "", yes: bool = False) -> Outcome:
    """Undo a track's last promotion.

    Args:
        yes: on a terminal, do not ask first
    """
    from podgate.evaluation.crowning import last_promotions

    ledger, champion = context.ledger(), None
    if context.is_interactive() and not yes:
        undone, before = last_promotions(ledger, track, ledger.champions.of(track=track))
        champion, then = undone.model, before.model if before else "none"
        told = {
            "Champion now": f"{champion}, promoted by {undone.by}",
            "Champion after": then,
            "Deletes": "nothing",
        }
        show(Outcome(sections=[facts(track, told)]), out)
        if not context.confirms("Roll back?"):
            return Outcome(closing=["Nothing was changed."], verdict="failed")
    return context.run_flow(
        "rollback", track=track, by=by or context.login_name(), note=note, champion=champion
    )


def _in_full(model: str) -> str:
    """A typing mistake is caught before a server is started, and a prefix cannot turn ambiguous later."""
    ledger = context.ledger()
    found = ledger.model(model)
    return model if model in (found.run_id, *ledger.attempts.tracks()) else found.id
