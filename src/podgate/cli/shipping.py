"""The commands that take a model out of podgate."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from podgate.cli import context
from podgate.cli.app import USING, Allow, Detach, Model, app
from podgate.report.outcome import Outcome


@app.command(group=USING)
def pull(model: Model, folder: Path, /) -> Outcome:
    """Bring a model or an export here, from its pod or its archive, and check it.

    Args:
        folder: a new or an empty folder; after an interruption, the same one
    """
    from podgate.cli.progress import display
    from podgate.fleet.context import Errand
    from podgate.shipping import pulling

    with display() as show, Errand(context.lab(), "pull", show) as errand:
        return pulling.pull(errand, errand.ledger.model(model), folder.expanduser().absolute())


@app.command(group=USING)
def export(
    model: Model,
    /,
    *,
    to: Annotated[Literal["merged", "gguf", "ollama"], Parameter(name="--as")],
    out: Path | None = None,
    quant: str | None = None,
    pod: str | None = None,
    allow: Allow = None,
) -> Outcome:
    """Convert a model, and prove that the result answers as it was trained.

    Args:
        to: a whole model for transformers, a GGUF, or a GGUF with a Modelfile
        out: a new or an empty folder here (default: it stays on the pod)
        quant: f16 (the default), Q8_0, Q4_K_M, or another of llama.cpp's
        pod: a pod, or `here` (default: where the model is)
    """
    from podgate.recipes.recipe import Export
    from podgate.shipping import hosts, pulling
    from podgate.workspace.documents import validate

    # A mistake is caught before a server is started for it.
    validate(Export, {"format": to, "quant": quant}, "the flags")
    named, folder = hosts.weights_for(context.ledger(), model).id, out and out.expanduser().absolute()
    if folder:
        pulling.require_empty(folder)
    given = {
        "to": to,
        "quant": quant,
        "out": folder and str(folder),
        "pod": pod,
        "allow": context.allowed(allow),
    }
    return context.run_flow("convert", False, model=named, **given)


@app.command(group=USING)
def publish(model: Model, /, *, repo: str, public: bool = False, detach: Detach = False) -> Outcome:
    """Upload a model or an export to the Hub, with a model card, and read it back.

    Args:
        repo: OWNER/NAME
        public: let anyone read it
    """
    return context.run_flow(
        "publish", detach, model=context.ledger().model(model).id, repo=repo, public=public
    )
