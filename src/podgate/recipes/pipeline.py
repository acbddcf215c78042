"""Read a recipe file into cells of stages, each with a fully resolved recipe."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from podgate.agent import files
from podgate.agent.findings import Finding
from podgate.errors import UsageError
from podgate.recipes import foreign, other_trainers, sweep
from podgate.recipes.overrides import Override, parse_override
from podgate.recipes.placeholders import names_in
from podgate.recipes.source import in_cell, invalid, read_recipe_file
from podgate.recipes.stages import KEYS, Stage, aim, read_stages, resolve_stages, tidied
from podgate.recipes.track import refuse_template, track_of
from podgate.workspace.documents import Written, suggestion


@dataclass(frozen=True)
class Cell:
    name: str
    condition: str
    values: dict[str, str]
    stages: list[Stage]


@dataclass(frozen=True)
class Pipeline:
    path: Path
    sha256: str
    name: str
    cells: list[Cell]
    reuses: bool
    off: list[str]
    findings: list[Finding]
    # The keys of a JSON recipe or a job manifest that podgate does not act on, by dotted name.
    extra: Written = field(default_factory=dict)


def load_pipeline(path: Path, overrides: Sequence[str] = (), cwd: Path | None = None) -> Pipeline:
    written, where = read_recipe_file(path), str(path)
    other_trainers.refuse(written, path)
    refuse_template(track_of(written, path))
    changes = [parse_override(text) for text in overrides]
    translated = foreign.translate(written, path, cwd or Path.cwd())
    top = tidied(translated.recipe, KEYS, where)
    for change in changes:
        if change.keys in (("status",), ("blocked_reason",)):
            change.apply(top)
    refuse_template(track_of(top, path))

    listed, axes, changes = _structure(top, changes, where)
    own = read_stages(listed, top, where)
    points = sweep.cross(axes, where)
    cells, findings = [], list(translated.findings)
    for point in points:
        _refuse_masked(changes, point, list(own), where)
        stages, warnings = resolve_stages(top, own, [*changes, *point.overrides], in_cell(where, point.name))
        values = {"condition": point.condition, **point.values}
        cells.append(Cell(point.name, point.condition, values, stages))
        findings += warnings
    _refuse_unused([name for point in points for name in point.free], cells, where)
    _refuse_twins(cells, where)
    on = {stage.name for cell in cells for stage in cell.stages}
    return Pipeline(
        path=path,
        sha256=files.sha256_of(str(path)),
        name=cells[0].stages[0].recipe.name,
        cells=cells,
        reuses=listed is not None or bool(axes),
        off=[name for name in own if name not in on],
        findings=list(dict.fromkeys([*findings, *_sweep_warnings(cells)])),
        extra=translated.extra,
    )


def _structure(top: Written, changes: Sequence[Override], where: str) -> tuple[Any, Written, list[Override]]:
    """Take the stages and the sweep out of `top`. The overrides that are left are for the stages."""
    listed, axes = top.pop("stages", None), sweep.read_axes(top.pop("sweep", None), where)
    if isinstance(top.get("method"), list):
        if listed is not None:
            raise invalid(where, "both `method` and `stages` list stages", "Keep one of the two.")
        listed = top.pop("method")
    left = []
    for change in changes:
        if change.keys == ("stages",) or (change.keys == ("method",) and isinstance(change.value, list)):
            listed = change.value
        elif change.keys == ("sweep",):
            axes = sweep.read_axes(change.value, where)
        elif change.keys[0] == "sweep":
            name = sweep.axis_name(".".join(change.keys[1:]))
            if name.startswith("conditions."):
                raise invalid(where, f"--set cannot reach into sweep.{name}", "Set all of sweep.conditions.")
            name = next((known for known in axes if known.lower() == name.lower()), name)
            axes[name] = change.value
            if change.value is None:
                del axes[name]
        else:
            left.append(change)
    return listed, axes, left


def _refuse_masked(changes: Sequence[Override], point: sweep.Point, names: list[str], where: str) -> None:
    for stage, change in (aim(change, names, where) for change in changes):
        for target, swept in (aim(override, names, where) for override in point.overrides):
            is_inside = swept.keys[: len(change.keys)] == change.keys
            opens = swept.keys != change.keys and isinstance(change.value, dict | None)
            if is_inside and not opens and (stage == target or not (stage and target)):
                dotted = ".".join(swept.keys)
                message = f"--set changes {'.'.join(change.keys)}, and the sweep of {where} sets {dotted}"
                fix = f"Change the sweep, as in --set 'sweep.{dotted}=[VALUE]', or drop it with --set sweep=."
                raise UsageError("call.invalid", message, fix)


def _used(cells: Sequence[Cell]) -> set[str]:
    commands = [stage.recipe.command for cell in cells for stage in cell.stages]
    return {name for command in commands if command for text in command.texts() for name in names_in(text)}


def _refuse_unused(free: Sequence[str], cells: Sequence[Cell], where: str) -> None:
    used = _used(cells)
    for name in (name for name in free if name not in used):
        sections = cells[0].stages[0].recipe.model_dump().items()
        dotted = {f"{key}.{inner}" for key, value in sections if isinstance(value, dict) for inner in value}
        meant = f"train.{'learning_rate' if name == 'lr' else name}"
        known = {*KEYS, *dotted, *used, "seeds", "conditions"} - {"seed", "sweep"}
        message = f"{where}: the sweep's `{name}` is not a key of a recipe, and no command uses {{{name}}}"
        raise UsageError("config.unknown_key", message, suggestion(meant if meant in known else name, known))


def _refuse_twins(cells: Sequence[Cell], where: str) -> None:
    seen: dict[str, str] = {}
    outputs: dict[str, str] = {}
    for cell in cells:
        effects = []
        for recipe in (stage.recipe for stage in cell.stages):
            effects.append(recipe.kind.effect(recipe, cell, where))
            output = recipe.kind.fixed_output(recipe, cell, where)
            if output and (other := outputs.setdefault(str(Path(output)), cell.name)) != cell.name:
                problem = f"the cells {other} and {cell.name} would both write to {output}"
                raise invalid(where, problem, "Put {seed} and the sweep's values in command.output.")
        if (twin := seen.setdefault(json.dumps(effects, sort_keys=True), cell.name)) != cell.name:
            fix = "Remove one, or make them differ. A command sees a value only through its {placeholder}."
            raise invalid(where, f"the cells {twin} and {cell.name} would run the same thing", fix)


def _sweep_warnings(cells: Sequence[Cell]) -> Iterator[Finding]:
    recipes = [stage.recipe for cell in cells for stage in cell.stages]
    seeds = {cell.stages[0].recipe.seed for cell in cells}
    if len(seeds) > 1 and all(recipe.command for recipe in recipes) and "seed" not in _used(cells):
        message = "The sweep varies the seed, and no command uses {seed}, so the script may not see it"
        yield Finding("recipe.seed_unused", "warning", message, "Pass {seed} in command.args or command.env.")
    for key in ("output_dir", "telemetry_sink"):
        places = [place for cell in cells for place in {getattr(s.recipe, key) for s in cell.stages} if place]
        if len(places) > len(set(places)):
            message = f"Cells of the sweep share their `{key}`, so it shows only the one that wrote last"
            yield Finding("recipe.shared_output", "warning", message, "Read each run's own folder.")
