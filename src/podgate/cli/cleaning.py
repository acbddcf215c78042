"""The command that removes what podgate has left."""

from typing import Annotated

from podgate.cli import context
from podgate.cli.app import ARCHIVES, NAMES, Allow, Detach, Pods, app
from podgate.report.outcome import Outcome


@app.command(group=ARCHIVES)
def clean(
    *,
    pods: Pods = None,
    archives: Annotated[list[str] | None, NAMES] = None,
    older_than: str = "7d",
    discard: Annotated[list[str] | None, NAMES] = None,
    allow: Allow = None,
    detach: Detach = False,
) -> Outcome:
    """Remove podgate's old checkpoints, spare copies, venvs and caches.

    Args:
        archives: these archives, as A,B (default: all, or none with --pods)
        older_than: keep what is newer: 12h, 7d, 4w or 0
        discard: also remove the only copy of this model, or the last checkpoint of this run
    """
    from podgate.cleaning.items import Request

    with context.lab() as lab:
        named = [lab.ledger.whole_id(name) or name for name in discard or []]
        request = Request(pods=pods or [], archives=archives or [], older_than=older_than, discard=named)
        request.selected(lab)
    return context.run_flow("clean", detach, allow=context.allowed(allow), **request.model_dump())
