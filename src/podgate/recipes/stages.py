"""From a recipe's top level, its `stages:` and some overrides to one resolved recipe a stage."""

import copy
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from podgate.agent.findings import Finding
from podgate.errors import UsageError
from podgate.recipes.kinds import KINDS, owners
from podgate.recipes.overrides import ELSEWHERE, Override
from podgate.recipes.recipe import FROM_STAGE, Recipe, Train
from podgate.recipes.settings import passed_through
from podgate.recipes.source import Spelt, invalid, lowered, plain
from podgate.workspace.documents import Section, Written, suggestion, validate

STRUCTURE = {"stages", "sweep"}
KEYS = {*Recipe.model_fields, *STRUCTURE}
TOP_ONLY = {
    "name",
    "status",
    "blocked_reason",
    "captures",
    "limits",
    "archive",
    "promotion",
    "export",
    *STRUCTURE,
}
STAGE_KEYS = KEYS - TOP_ONLY | {"enabled"}
REPLACED_WHOLE = ("data", "command", "reward")
SLUG = r"[A-Za-z0-9][A-Za-z0-9._-]{0,39}"


@dataclass(frozen=True)
class Stage:
    name: str
    recipe: Recipe


class _Switches(Section):
    enabled: bool = True
    prune: bool = False


def tidied(written: Written, known: Iterable[str], where: str) -> Written:
    """With one spelling for each key, so that merging and overriding find it."""
    tidy = {
        key: lowered(value, where) if isinstance(value, dict) and key not in STRUCTURE else value
        for key, value in lowered(written, where).items()
    }
    for theirs, ours in ELSEWHERE.items():
        if theirs[-1] in _holder(tidy, theirs):
            if ours[-1] in _holder(tidy, ours):
                problem = f"`{'.'.join(ours)}` is also given as `{'.'.join(theirs)}`"
                raise invalid(where, problem, "Keep one of the two.")
            Override(ours, _holder(tidy, theirs).pop(theirs[-1])).apply(tidy)
    for key in tidy:
        check_key(key, known, where)
    return tidy


def check_key(key: str, known: Iterable[str], where: str) -> None:
    if key in TOP_ONLY and key not in known:
        raise invalid(where, f"`{key}` holds for the whole recipe", "Set it at the top level.")
    if key not in known:
        raise UsageError("config.unknown_key", f"{where}: unknown key `{key}`", suggestion(key, known))


def read_stages(listed: Any, top: Written, where: str) -> dict[str, Written]:
    """Each stage's own keys, by its name. A recipe without `stages:` has one stage, with no name.

    An export is no training, so its stage becomes the key `export` of `top`.
    """
    if listed is None:
        return {"": {}}
    if not isinstance(listed, list) or not listed:
        raise invalid(where, "`stages` should be a list with at least one stage", "Write it as [sft, dpo].")
    stages: dict[str, Written] = {}
    for place, entry in enumerate(listed):
        here = f"{where}, stages.{place}"
        if not isinstance(entry, str | dict):
            raise invalid(here, "a stage is a method's name or `key: value` pairs", "Correct it.")
        own = lowered({"method": entry} if isinstance(entry, str) else entry, here)
        if _method(own) == "export":
            if entry is not listed[-1] or not stages:
                raise invalid(here, "an export is the last stage, after one that trains", "Move it there.")
            top["export"] = {key: own[key] for key in own if key != "method"} or top.get("export") or "gguf"
            break
        own = tidied(own, {*STAGE_KEYS, "name"}, here)
        name = str(own.pop("name", None) or _method(own if own.get("method") else top)).strip()
        if not re.fullmatch(SLUG, name) or name.isdigit():
            fix = "Use up to 40 letters, digits, dots, hyphens and underscores, and not only digits."
            raise invalid(here, f"{name!r} will not do as a stage's name", fix)
        if name.lower() in map(str.lower, stages):
            raise invalid(here, f"two stages are called {name}", "Give each its own `name`.")
        stages[name] = own
    return stages


def resolve_stages(
    top: Written, stages: dict[str, Written], overrides: Sequence[Override], where: str
) -> tuple[list[Stage], list[Finding]]:
    """The stages that are switched on, and warnings about them."""
    aimed = [aim(override, list(stages), where) for override in overrides]
    merged = {name: _merged(top, own) for name, own in stages.items()}
    # What each stage says itself, or is told by name, as against what it inherits.
    said = copy.deepcopy(stages)
    for target, override in aimed:
        for name in [target] if target else merged:
            override.apply(merged[name])
        if target:
            override.apply(said[target])
    _leave_to_their_owners(merged, said)

    places = {name: f"{where}, stage {name}" if name else where for name in merged}
    switches = {name: _take_switches(written, places[name]) for name, written in merged.items()}
    on = [name for name in merged if switches[name].enabled]
    if not on:
        raise invalid(where, "every stage is switched off", "Set `enabled: true` on one.")

    resolved: list[Stage] = []
    findings: list[Finding] = []
    for name in on:
        written = merged[name]
        if isinstance(written.get("train"), dict):
            written["train"] = passed_through(written["train"], Train.model_fields, places[name])
        if resolved:
            _follow(resolved[-1], written, said[name], places[name])
        _name_judge(written, list(merged), resolved, places[name])
        recipe = validate(Recipe, {**_typed(written), "prune": switches[name].prune}, places[name])
        if name == on[-1] and recipe.export and recipe.kind.scores:
            raise invalid(places[name], "a reward model cannot be exported", "Remove the export.")
        if name == on[-1] and recipe.prune:
            recipe = recipe.model_copy(update={"prune": False})
            if len(on) == 1 or said[name].get("prune"):
                label = name or recipe.name
                message = f"`prune` has no effect on {label}: the last stage's output is the result"
                findings.append(Finding("recipe.prune", "warning", message, "Remove it."))
        told = [override for target, override in aimed if target in ("", name)]
        findings += _masked_epochs(name, recipe, said[name], told)
        resolved.append(Stage(name, recipe))
    return resolved, findings


def aim(override: Override, names: Sequence[str], where: str) -> tuple[str, Override]:
    """The stage that an override names, or "" for all of them, and the override within that stage."""
    if override.keys[0] != "stages":
        check_key(override.keys[0], KEYS, where)
        return "", override
    dotted, rest = ".".join(override.keys), override.keys[1:]
    if names == [""]:
        problem = f"{dotted} names a stage, and the recipe has no `stages:`"
        raise invalid(where, problem, "Name the key alone.")
    labels = {str(place): name for place, name in enumerate(names)} | {name.lower(): name for name in names}
    for length in range(len(rest) - 1, 0, -1):  # A stage's name may have dots.
        if target := labels.get(".".join(rest[:length])):
            check_key(rest[length], STAGE_KEYS, f"{where}, {dotted}")
            return target, Override(rest[length:], override.value)
    fix = f"Write stages.NAME.KEY, where NAME is one of {', '.join(names)}, or a position from 0."
    raise invalid(where, f"{dotted} does not name a key of a stage", fix)


def _holder(written: Written, keys: tuple[str, ...]) -> Written:
    section = written.get(keys[0]) if keys[1:] else written
    return section if isinstance(section, dict) else {}


def _method(written: Written) -> str:
    return str(written.get("method") or "sft").strip().lower()


def _merged(top: Written, own: Written) -> Written:
    merged = copy.deepcopy(top)
    for key, value in copy.deepcopy(own).items():
        if key in REPLACED_WHOLE or not isinstance(merged.get(key), dict):
            merged[key] = value
        elif value is not None:  # A section left empty, as when its lines are commented out, changes nothing.
            merged[key] = merged[key] | value if isinstance(value, dict) else value
    return merged


def _leave_to_their_owners(merged: dict[str, Written], said: dict[str, Written]) -> None:
    """An inherited `command` or `reward` is for the stages that take one. Where none does, it stays to be refused."""
    for key, methods in owners().items():
        others = [name for name, written in merged.items() if _method(written) not in methods]
        for name in others if len(others) < len(merged) else ():
            if not said[name].get(key):
                merged[name].pop(key, None)


def _take_switches(written: Written, where: str) -> _Switches:
    return validate(_Switches, plain({key: written.pop(key, None) for key in _Switches.model_fields}), where)


def _follow(previous: Stage, written: Written, said: Written, where: str) -> None:
    if said.get("base_model"):
        problem = (
            f"only the first stage can have a `base_model`; this one starts from {previous.name}'s output"
        )
        raise invalid(where, problem, "Remove it, or move it to the top level.")
    kind = KINDS.get(_method(written))
    stand_in = FROM_STAGE + previous.name if kind and "base_model" in kind.needs else None
    written["base_model"] = previous.recipe.base_model or stand_in
    written["resume_from"] = said.get("resume_from")


def _name_judge(written: Written, names: Sequence[str], earlier: Sequence[Stage], where: str) -> None:
    """A `reward`, or its `model`, may be the name of a stage."""
    given = written.get("reward")
    word = str((given.get("model") if isinstance(given, dict) else given) or "").strip()
    name = word.removeprefix(FROM_STAGE)
    if not name or (name == word and name.lower() not in map(str.lower, names)):
        return
    judges = {stage.name.lower(): stage.name for stage in earlier if stage.recipe.kind.scores}
    if name.lower() not in judges:
        problem = f"`reward` names the stage {name}, which makes no reward model before this one"
        raise invalid(where, problem, "Name an earlier stage that is on and has `method: reward`.")
    written["reward"] = {
        **(given if isinstance(given, dict) else {}),
        "model": FROM_STAGE + judges[name.lower()],
    }


def _typed(written: Written) -> Written:
    """Numbers as numbers, but for a command and for names, which keep their spelling."""
    names = ("name", "job_name", "base_model", "archive", "resume_from")
    return {
        key: value if key == "command" else str(value) if key in names and _is_number(value) else plain(value)
        for key, value in written.items()
        if value is not None  # A key left empty takes its default, `adapter` too.
    }


def _is_number(value: Any) -> bool:
    return isinstance(value, Spelt) and not isinstance(value.value, bool)


def _masked_epochs(name: str, recipe: Recipe, said: Written, told: Sequence[Override]) -> list[Finding]:
    given = {*(said.get("train") or ()), *(o.keys[-1] for o in told if o.keys[0] == "train")}
    if recipe.command or not recipe.train.max_steps or "epochs" not in given or "max_steps" in given:
        return []
    message = f"train.epochs has no effect on {name or recipe.name}, since train.max_steps is set"
    return [Finding("recipe.masked", "warning", message, "Set train.max_steps to nothing there.")]
