"""Bring a registered result to a folder on this machine, from a pod or an archive."""

import contextlib
import errno
import os
import shutil
from pathlib import Path

import humanize

from podgate.agent import files, seals
from podgate.errors import Blocked, PodgateError, PodLost, UsageError
from podgate.fleet.context import RunContext
from podgate.ledger.checkpoints import Checkpoint, Place
from podgate.ledger.runs import Progress
from podgate.report.document import count
from podgate.report.outcome import Outcome
from podgate.training import keeping
from podgate.training.ancestry import whole_places

PARTIAL = ".podgate-partial"


def require_empty(folder: Path) -> None:
    if folder.is_file() or (folder.exists() and set(os.listdir(folder)) - {PARTIAL}):
        message = f"{folder} is a file" if folder.is_file() else f"{folder} has files already"
        raise UsageError("file.exists", message, "Name a new or an empty folder. Nothing is replaced.")


def pull(run: RunContext, model: Checkpoint, folder: Path) -> Outcome:
    """The files gather in a hidden folder, where a second try finds them, and leave it once they match the seal."""
    source, partial = "this folder", folder / PARTIAL
    if partial.exists() or not _is_whole(folder, model):
        require_empty(folder)
        try:
            source = _gather(run, model, partial)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            _discard(partial)
            raise _no_room(folder, "It filled up") from None
        run.report("checking it against its seal")
        if not _is_whole(partial, model):
            _discard(partial)
            raise PodgateError("model.changed", f"What came from {source} is not {model.id}", "Run it again.")
        for entry in sorted(partial.iterdir(), key=lambda entry: entry.name == seals.NAME):
            entry.rename(folder / entry.name)
        partial.rmdir()
        files.sync_folder(str(folder))
    lines = [
        f"{model.id} is in {folder}: {count(len(model.files), 'file')} from {source}, as they were sealed."
    ]
    if model.kind == "adapter":
        lines.append(
            f"It is an adapter. `podgate export {model.id} --as merged --out DIR` makes a whole model."
        )
    return Outcome({"dir": str(folder), "model": model.id, "files": list(model.files)}) + Outcome.saying(
        *lines
    )


def _gather(run: RunContext, model: Checkpoint, partial: Path) -> str:
    run.report("looking for a whole copy")
    if place := next(whole_places(run, model, first=run.fleet.here().name), None):
        try:
            _copy(run, model, place, partial)
        except PodLost as lost:
            raise PodLost(
                lost.findings[0].code, lost.findings[0].message, "Run it again, and it goes on.", place.name
            ) from None
        return place.name
    for place in model.held("archive"):
        restored = keeping.fetch(run, str(place.receipt), run.fleet.here(), place.source)
        shutil.rmtree(partial, ignore_errors=True)
        partial.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(restored, partial)
        return place.name
    message = f"No pod that answers has {model.id} whole, and no archive does"
    raise Blocked("model.missing", message, f"`podgate lineage {model.id}` says where it was.")


def _copy(run: RunContext, model: Checkpoint, place: Place, partial: Path) -> None:
    link = run.link(run.fleet.pod(place.name))
    seal = link.remote(seals.read)(place.path)
    paths = {name: partial / name for name in model.files}
    if not seal or not all(files.within(os.path.normpath(path), str(partial)) for path in paths.values()):
        raise PodgateError("model.changed", f"{place} is not as it was sealed", "", place.name)
    if (begun := seals.read(str(partial))) and begun["files"] != model.files:  # Left by another model's pull.
        shutil.rmtree(partial)
    done = sum(path.stat().st_size for path in paths.values() if path.exists())
    if (free := shutil.disk_usage(files.nearest_existing(str(partial))).free) < seal["bytes"] - done:
        size, room = humanize.naturalsize(seal["bytes"]), humanize.naturalsize(free)
        raise _no_room(partial.parent, f"It has {room} free, and the files are {size}")
    files.write_json(str(partial / seals.NAME), seal)
    for name, path in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as out:
            for chunk in link.remote(files.read)(f"{place.path}/{name}", out.tell()):
                done += out.write(chunk)
                run.report(
                    Progress(doing=f"copying from {place.name}", done=done, total=seal["bytes"], unit="bytes")
                )
            out.flush()
            files.sync(out.fileno())


def _is_whole(folder: Path, model: Checkpoint) -> bool:
    return bool((seal := seals.whole(str(folder))) and seal["files"] == model.files)


def _discard(partial: Path) -> None:
    shutil.rmtree(partial, ignore_errors=True)
    with contextlib.suppress(OSError):
        partial.parent.rmdir()


def _no_room(folder: Path, why: str) -> Blocked:
    return Blocked(
        "model.no_room", f"There is no room in {folder}. {why}", "Free some, or name another disk."
    )
