"""Carry out an approved cleaning. A thing goes only if the approval has it, and it can still be spared now."""

import secrets
from dataclasses import dataclass

from podgate.agent import archived_litter, litter
from podgate.agent.files import within
from podgate.agent.findings import Finding, examples
from podgate.archive.access import reach, scratch_folder
from podgate.archive.tables import size
from podgate.cleaning.archives import in_ledger
from podgate.cleaning.guards import guard, places_on
from podgate.cleaning.holds import Holds, require_alone
from podgate.cleaning.items import Found, Inputs, Item, Part
from podgate.errors import PodError
from podgate.fleet.context import RunContext
from podgate.fleet.volumes import Volumes
from podgate.ledger.gates import Operation
from podgate.report.document import Section, count
from podgate.report.outcome import Outcome, contained
from podgate.training.ancestry import HASH_SECONDS


@dataclass(frozen=True)
class Removal:
    title: str
    approved: Part
    now: Part | None  # As this pass of the flow has judged it.
    discard: list[str]


def removals(run: RunContext, operation: Operation, found: Found) -> list[Removal]:
    require_alone(run)
    inputs = Inputs.model_validate(operation.plan.inputs)
    return [Removal(t, part, found.parts.get(t), inputs.request.discard) for t, part in inputs.parts.items()]


@contained
def remove(run: RunContext, removal: Removal, volumes: Volumes) -> Outcome:
    part, now = removal.approved.model_copy(deep=True), removal.now
    if now is None or now.settings != part.settings:
        message = f"{removal.title} cannot be asked, or is another one now, so nothing more goes from it"
        raise PodError("clean.failed", message, "Run `podgate clean` again.")
    judged = {name: item for item in now.items for name in item.stamps}
    for item in part.items:
        for fresh in (judged[name] for name in item.stamps if name in judged):
            if not fresh.goes or fresh.only_copy > item.only_copy:
                item.keep(fresh.why)
    holds = Holds(run, removal.discard)
    _from_archive(run, part, now, holds) if part.archive else _from_pod(run, part, now, holds, volumes)
    stayed = [f"{item.shown} ({item.why})" for item in part.items if not item.goes]
    message, fix = examples(f"These stay in {removal.title}", stayed), "Run `podgate clean` again."
    return Outcome(
        {"removed": {removal.title: {"items": [item.shown for item in part.going], "bytes": part.bytes}}},
        [Section(lines=[f"{removal.title}: {count(len(part.going), 'item')} removed, {size(part.bytes)}."])],
        [Finding("clean.stayed", "error", message, fix)] * bool(stayed),
    )


def _from_pod(run: RunContext, part: Part, now: Part, holds: Holds, volumes: Volumes) -> None:
    """The ledger gives up a place before its files go. `lineage` and others take back one that is still whole."""
    pod = run.fleet.pod(part.pod)
    link, places = run.link(pod), places_on(run, pod, holds.models, volumes)
    guard(run, pod, part.going, holds, volumes)
    for item in part.going:
        run.report(f"removing {item.shown}", pod.name)
        lost = [
            (m, p) for m, p, path in places if not p.gone and any(within(path, one) for one in item.stamps)
        ]
        for model, place in lost:
            run.ledger.checkpoints.set_place(
                model.id, place.model_copy(update={"gone": f"cleaned by {run.id}"})
            )
        is_judged = any(item.stamps.keys() & fresh.stamps.keys() for fresh in now.going)
        if why := link.remote(litter.remove, HASH_SECONDS)(link.site, item.root, item.stamps, is_judged):
            item.keep(why)
            for model, place in lost if link.remote(litter.whole, HASH_SECONDS)(min(item.stamps)) else ():
                run.ledger.checkpoints.set_place(model.id, place)


def _from_archive(run: RunContext, part: Part, now: Part, holds: Holds) -> None:
    """First the ledger's receipt, then the archive's, then the files: at no point is one listed that is gone."""
    held, name, pod = holds.of_archive(part.archive), part.archive, run.fleet.pod(now.pod)
    for item in part.going:
        if why := held or (holds.of_run(item.name.partition(".")[0]) if item.kind == "checkpoint" else ""):
            item.keep(why)
    if not part.going:
        part.files = {}
        return
    checkpoints = [item for item in part.going if item.kind == "checkpoint"]
    needed = in_ledger(run, part.files, checkpoints)
    files = {file: one for file, one in part.files.items() if file not in needed}
    folder = f"{scratch_folder(run, pod)}/remove-{secrets.token_hex(3)}"
    with reach(run, pod, {name: run.fleet.archive(name)}, folder) as access:
        for item in checkpoints:
            run.ledger.receipts.forget(item.name, item.root)
        receipts = {file: sha256 for item in checkpoints for file, sha256 in item.stamps.items()}
        unfinished = [item.name for item in part.going if item.kind == "unfinished"]
        stayed = access.job(folder, archived_litter.remove)(access.specs[name], receipts, files, unfinished)
    for item in checkpoints:
        if min(item.stamps) in stayed:
            item.keep("its receipt has changed, or the archive did not remove it")
    part.items += [
        Item(
            kind="file", name=file, shown=file, stamps={}, why="a receipt refers to it, or it was not removed"
        )
        for file in sorted(part.files.keys() & {*needed, *stayed})
    ]
    part.files = {file: one for file, one in files.items() if file not in stayed}
