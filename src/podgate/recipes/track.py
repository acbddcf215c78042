"""What a recipe says of its track. A template need say no more than this."""

import re
from dataclasses import dataclass
from pathlib import Path

from podgate.data.methods import EXPORTED
from podgate.errors import Blocked
from podgate.recipes.source import invalid, lowered, read_recipe_file
from podgate.workspace.documents import Written
from podgate.workspace.folder import resolve


@dataclass(frozen=True)
class Track:
    name: str
    status: str
    blocked_reason: str | None
    captures: tuple[Path, ...] = ()
    dataset: str | None = None
    is_recipe: bool = True  # It says how to train, as some other program's YAML file would not.


def read_track(path: Path) -> Track:
    return track_of(read_recipe_file(path), path)


def track_of(written: Written, path: Path) -> Track:
    status = str(written.get("status") or "active").strip().lower()
    if status not in ("active", "template"):
        if "job_id" not in written:  # A job manifest has no track status, so the key is its writer's own.
            raise invalid(path, f"`status` should be active or template, not {status!r}", "Correct it.")
        status = "active"
    gates = lowered(written["gates"], path) if isinstance(written.get("gates"), dict) else {}
    why = written.get("blocked_reason") or gates.get("blocked_reason")
    reason = str(why).strip() if why else None
    folders = written.get("captures") or []
    captures = tuple(resolve(str(one), path) for one in (folders if isinstance(folders, list) else [folders]))
    data = lowered(written["data"], path) if isinstance(written.get("data"), dict) else {}
    dataset = str(data["dataset"]).partition("@")[0] if data.get("dataset") else None
    trains = status == "template" or bool({"base_model", "command", "stages", "job_id"} & written.keys())
    return Track(_name(written, path), status, reason, captures, dataset, trains)


def refuse_template(track: Track) -> None:
    if track.status == "template":
        message = f"{track.name} is a template: {track.blocked_reason or 'no reason is given'}"
        raise Blocked("recipe.template", message, "Deal with that, then set `status: active` in the file.")


def _name(written: Written, path: Path) -> str:
    if "job_id" in written:
        # An exported manifest's id is DATASET-MODE-VERSION-RANDOM, and a dataset's jobs are one track.
        given = re.sub(
            rf"-(?:{'|'.join(EXPORTED)})-\w+-[0-9a-f]{{8}}$", "", str(written["job_id"] or path.stem)
        )
    elif written.get("foundry_track"):
        given = str(written["foundry_track"])
    else:
        return str(written.get("name") or path.stem)
    return re.sub(r"[^\w.-]+", "-", given).strip(".-")[:63] or "job"
