"""Find a recipe's data, wherever it lies, and put it through the data gate."""

from __future__ import annotations

import contextlib
import difflib
import glob
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from podgate.agent import files
from podgate.agent.findings import Finding, demote
from podgate.data import checking, hub_sets, tables
from podgate.data.origins import Origin, divide
from podgate.data.settings import DataChecks
from podgate.data.sides import SIDES, Side
from podgate.errors import UsageError
from podgate.recipes.recipe import Data
from podgate.report.outcome import Outcome
from podgate.workspace.folder import resolve, state_folder

if TYPE_CHECKING:  # Each worker of `data check` imports this module, and has no use for SSH or the ledger.
    from podgate.fleet.lab import Lab
    from podgate.fleet.pods import Fleet
    from podgate.recipes.pipeline import Pipeline


def data_store(fleet: Fleet) -> Path:
    return state_folder(fleet.root) / "data"


def check_data(lab: Lab, data: Data, rules: DataChecks, beside: Path, freeze: bool) -> checking.Report:
    """Relative paths start at the folder of the file `beside`."""
    tools = rules.tool_schema_path and str(resolve(rules.tool_schema_path, beside))
    paths: dict[str, Path | Origin] = {**origins_of(data, rules, beside, lab)} if data.train else {}
    sidecar, unknown = resolve(data.meta, beside) if data.meta else None, []
    if data.dataset:
        from podgate.data import places, versions

        version = versions.find_version(lab.fleet.root, lab.ledger, data.dataset)
        sidecar, sources = version.sidecar, places.recall(version)
        paths = {
            side: Origin(checking.shown(file), [file], data.columns, exported_from=sources.get(side))
            for side, file in version.files().items()
        }
        exported = next(
            e for e in lab.ledger.datasets.all() if (e.name, e.version) == (version.name, version.id)
        )
        if exported.inventory and not tools and not rules.tool_schema_hash:
            tools = exported.inventory
            if not Path(tools).exists():
                message, tools = f"The tool inventory {tools} is gone, so a change of it cannot be seen", None
                unknown = [
                    Finding(
                        "data.inventory_changed", "unknown", message, "Name it with gates.tool_schema_path."
                    )
                ]
    rules = rules.model_copy(
        update={"tool_schema_path": tools, "benchmarks": benchmark_files(rules, beside, lab)}
    )
    report = checking.check(
        paths, rules, lab.fleet.policy.allow, sidecar, data_store(lab.fleet) if freeze else None
    )
    report.findings += demote(unknown, lab.fleet.policy.allow)
    report.dataset = str(version) if data.dataset else None
    return report


def require_files(pipeline: Pipeline) -> None:
    """Those that should be on this machine. It reads none, so a command can ask before it starts a server."""
    named = (stage.recipe.data for cell in pipeline.cells for stage in cell.stages)
    for data in {one.model_dump_json(): one for one in named if one}.values():
        for side in SIDES:
            if isinstance(place := getattr(data, side), str) and _is_local(place, pipeline.path):
                _files(place, side, data, pipeline.path, None, f"data.{side}")


def missing(place: str, beside: Path, key: str = "") -> UsageError:
    """For a path in a command, or with `key`, in the recipe `beside`. It names the file that may be meant."""
    path, meant = resolve(place, beside), [Path(place)] * os.path.exists(place)
    with contextlib.suppress(OSError):
        meant += [
            path.parent / name
            for name in difflib.get_close_matches(path.name, os.listdir(path.parent), 1, 0.7)
        ]
    written = meant and (meant[0] if os.path.isabs(place) else os.path.relpath(meant[0], beside.parent))
    fix = f"Did you mean {written}?" if written else "Correct the path."
    if not key:
        return UsageError("file.missing", f"{checking.shown(path)} does not exist", fix)
    message = f"{checking.shown(beside)}: `{key}` names {path}, which does not exist"
    hint = " A relative path starts at the recipe's folder." * (not os.path.isabs(place))
    return UsageError("file.missing", message, fix + hint)


def report_of(report: checking.Report) -> Outcome:
    data = report.as_json()
    return Outcome({**data}, tables.check_sections(data), report.findings)


def origins_of(data: Data, rules: DataChecks, beside: Path, lab: Lab | None = None) -> dict[str, Origin]:
    """Only a file on a pod needs the lab."""
    given: dict[Side, str | float | None] = {"train": data.train, "dev": data.dev, "eval": data.eval}
    found = {
        side: Origin(*_files(place, side, data, beside, lab), data.columns)
        for side, place in given.items()
        if isinstance(place, str)
    }
    if shares := {side: share for side, share in given.items() if isinstance(share, float)}:
        found.update(divide(found["train"], shares, rules.similarity))
    return {side: found[side] for side in SIDES if side in found}


def benchmark_files(rules: DataChecks, beside: Path, lab: Lab | None = None) -> list[str]:
    return [
        str(file)
        for place in rules.benchmarks
        for file in _files(place, "eval", Data(train=place), beside, lab)[1]
    ]


def local_files(lab: Lab, places: Sequence[str]) -> list[Path]:
    """Paths from the workspace's folder, and copies of what is in a bucket."""
    from podgate.training.bucket_files import fetch

    found = (
        fetch(one, lab, None) if one.startswith("s3://") else [resolve(one, lab.fleet.config)]
        for one in places
    )
    return [path for some in found for path in some]


def is_on_a_pod(place: str, beside: Path) -> bool:
    return bool(re.match(r"(?!hf:|s3://)[^/:]+:", place)) and not resolve(place, beside).exists()


def _files(
    place: str, side: str, data: Data, beside: Path, lab: Lab | None, key: str = ""
) -> tuple[str, list[Path]]:
    """What to call a place, and its files."""
    path = resolve(place, beside)
    if lab and is_on_a_pod(place, beside):
        return place, [_from_pod(lab, place)]
    if place.startswith("s3://"):
        from podgate.training import bucket_files

        return place, bucket_files.fetch(place, lab, side, data.split if side == "train" else None)
    if path.is_dir():
        names = sorted(
            filter(hub_sets.is_data_file, (str(file.relative_to(path)) for file in path.rglob("*")))
        )
        name, found = (
            checking.shown(path),
            [path / one for one in hub_sets.of_side(names, side, data.split if side == "train" else None)],
        )
    elif not path.exists() and (place.startswith("hf:") or _is_hub_name(place, path)):
        name, found = hub_sets.fetch(place, side, data.config, data.split if side == "train" else None)
    elif not path.exists() and re.search(r"[*?\[]", place):
        matches = glob.glob(os.path.expanduser(place), root_dir=beside.parent, recursive=True)
        name, found = (
            place,
            sorted(file for file in (beside.parent / one for one in matches) if file.is_file()),
        )
    elif not os.path.lexists(path):
        raise missing(place, beside, key)
    else:
        return checking.shown(path), [path]
    if not found:
        fix = "Name the files, as in data/train-*.parquet. Of files named after splits, only its own count."
        raise UsageError("file.missing", f"{place} has no file of {side} rows", fix)
    return checking.shown(found[0]) if len(found) == 1 and not name.startswith("hf:") else name, found


def _is_local(place: str, beside: Path) -> bool:
    """It can only mean something on this machine."""
    path = resolve(place, beside)
    return os.path.lexists(path) or not (re.match(r"[^/:]+:", place) or _is_hub_name(place, path))


def _is_hub_name(place: str, path: Path) -> bool:
    """A mistyped path is not sent to the Hub: it has a file's ending, or starts in a folder that is here."""
    match = hub_sets.NAME.fullmatch(place)
    return (
        bool(match and not match["file"])
        and not hub_sets.DATA_FILE.fullmatch(place)
        and not path.parent.is_dir()
    )


def _from_pod(lab: Lab, place: str) -> Path:
    name, _, path = place.partition(":")
    pod = lab.fleet.pod(name)
    copy = (
        data_store(lab.fleet) / "fetched" / hashlib.sha256(place.encode()).hexdigest()[:16] / Path(path).name
    )
    files.write_atomically(str(copy), lab.link(pod).remote(files.read)(str(Path(pod.workspace, path))))
    return copy
