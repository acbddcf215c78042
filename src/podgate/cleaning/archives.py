"""Which archived checkpoints can be spared, and which files go with them."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from podgate.agent import archived_litter
from podgate.agent.archived_litter import CHECKPOINT, Archived, File, Look
from podgate.agent.findings import Finding
from podgate.agent.grouping import grouped
from podgate.archive.access import described, reach, scratch_folder
from podgate.cleaning.copies import Judge
from podgate.cleaning.holds import Holds
from podgate.cleaning.items import Item, Part, unknown
from podgate.cleaning.proofs import Proofs
from podgate.errors import PodError, PodgateError
from podgate.fleet.context import RunContext
from podgate.fleet.pods import Pod
from podgate.training.keeping import receipt_name

# A job waits for a day for a controller that has gone away, and then goes on with its upload.
UNFINISHED_SECONDS = 2 * 86400


@dataclass
class Shelf:
    """An archive, as one pod sees it."""

    title: str
    name: str
    pod: Pod
    look: Look | None = None
    findings: list[Finding] = field(default_factory=list)


def shelves(run: RunContext, names: Sequence[str], pods: Sequence[Pod], proofs: Proofs) -> list[Shelf]:
    """A folder with no pod of its own is another one on each pod."""
    found = []
    for name in names:
        if (archive := run.fleet.archive(name)).folder and not archive.pod:
            found += [Shelf(f"archive {name} on {p.name}", name, p) for p in pods or run.fleet.select(None)]
        else:
            found.append(Shelf(f"archive {name}", name, proofs.reader(name)))
    return found


def survey_archive(run: RunContext, shelf: Shelf) -> Shelf:
    name, pod = shelf.name, shelf.pod
    try:
        folder, archive = f"{scratch_folder(run, pod)}/look-{secrets.token_hex(3)}", run.fleet.archive(name)
        with reach(run, pod, {name: archive}, folder) as access:
            look = access.job(folder, archived_litter.look)(access.specs[name])
        owners = [pod.name] if archive.folder and not archive.pod else run.fleet.pods
        if not look["exists"] and any(
            s["to"] == name for o in owners for s in run.ledger.receipts.summaries(o)
        ):
            raise PodError(
                "clean.failed", "it is gone, or is not open to this token", "Run `podgate recheck`."
            )
    except PodgateError as error:
        return Shelf(shelf.title, name, pod, None, [unknown(f"Nothing goes from the {shelf.title}", error)])
    return Shelf(shelf.title, name, pod, look)


def judge_archive(
    run: RunContext, shelf: Shelf, look: Look, holds: Holds, proofs: Proofs, judge: Judge
) -> Part:
    own = {file: one for file, one in look["checkpoints"].items() if one["to"] == shelf.name}
    held, items = holds.of_archive(shelf.name), []
    for stage in grouped(own, lambda file: own[file]["receipt"].rpartition(".checkpoint-")[0]).values():
        pairs = [(own[file], _item(file, own[file])) for file in stage]
        _judge_stage(run, shelf, sorted(pairs, key=lambda pair: _rank(pair[0])), held, holds, proofs, judge)
        items += [item for _, item in pairs]
    for name, at in sorted(look["unfinished"].items()):
        items.append(item := Item(kind="unfinished", name=name, shown=name, stamps={name: repr(at)}))
        item.drop("left by a broken upload")
        judge.spare_young(item, at)
        if held or at > run.created_at - UNFINISHED_SECONDS:
            item.keep(held or "its upload may still go on")
    going = {file for item in items if item.goes and item.kind == "checkpoint" for file in item.stamps}
    needed = {name for receipt, names in look["claims"].items() if receipt not in going for name in names}
    files = {name: look["files"][name] for file in sorted(going) for name in own[file]["files"]}
    needed |= in_ledger(run, files, [item for item in items if item.goes])
    for item in items:
        if item.goes and (
            shared := [n for f in item.stamps if f in own for n in own[f]["files"] if n in needed]
        ):
            item.why += f"; {len(shared)} of its files stay for other receipts"
    return Part(
        pod=shelf.pod.name,
        archive=shelf.name,
        settings=described({shelf.name: run.fleet.archive(shelf.name)})[shelf.name],
        items=items,
        files={name: file for name, file in files.items() if name not in needed},
    )


def in_ledger(run: RunContext, files: dict[str, File], going: Iterable[Item]) -> set[str]:
    """The files that the ledger's other receipts refer to. Such a receipt may lie in another archive."""
    receipts, gone = run.ledger.receipts, {(item.name, item.root) for item in going}
    others = (one for key in receipts.names() if key not in gone for one in receipts.of_run(*key).values())
    return archived_litter.claimed(others, files)


def _item(file: str, one: Archived) -> Item:
    name, stamps = one["receipt"], {file: one["sha256"]}
    item = Item(kind="checkpoint", name=name, shown=name, bytes=one["bytes"], stamps=stamps, root=one["pod"])
    item.drop("a later checkpoint is whole")
    return item


def _rank(one: Archived) -> tuple[int, int]:
    match = CHECKPOINT.fullmatch(one["receipt"])
    assert match
    return int(match["attempt"] or 0), int(match["step"])


def _judge_stage(
    run: RunContext,
    shelf: Shelf,
    pairs: Sequence[tuple[Archived, Item]],
    held: str,
    holds: Holds,
    proofs: Proofs,
    judge: Judge,
) -> None:
    """`pairs` are oldest first."""
    stem = pairs[0][1].name.rpartition(".checkpoint-")[0]
    run_id = stem.partition(".")[0]
    stages = run.ledger.attempts.of_run(run_id)
    attempt = next((tried[0] for key, tried in stages.items() if receipt_name(run_id, key) == stem), None)
    stored = {item.name: run.ledger.receipts.of_run(item.name, item.root).get(item.root) for _, item in pairs}
    for one, item in pairs:
        if why := holds.of_run(run_id) or held or ("" if attempt else "its stage is not in this ledger"):
            item.keep(why)
        elif (receipt := stored[item.name]) and receipt.sha256() != one["sha256"]:
            item.keep("the ledger has another receipt of that name")
        elif not judge.named_run(run_id):
            judge.spare_young(item, one["created"])
    if not attempt or not any(item.goes for _, item in pairs):
        return
    last, is_needed = list[Item](), not proofs.result_of(attempt)
    rest = list(pairs)
    while rest:
        one, item = rest.pop()
        last.append(item)
        if is_needed and (receipt := stored[item.name]) and proofs.in_archive(shelf.name, receipt):
            last += [item for other, item in rest if _rank(other)[1] > _rank(one)[1]]
            break
    judge.last_checkpoints(attempt, last)
