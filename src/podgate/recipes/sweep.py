"""Cross a `sweep:` into points, each with a name, its overrides and its values for a command."""

import hashlib
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from podgate.recipes.command import KEEP_SECRETS, is_credential
from podgate.recipes.overrides import Override, flattened, keys_of
from podgate.recipes.source import invalid, plain
from podgate.recipes.stages import KEYS, TOP_ONLY
from podgate.workspace.documents import Written

MOST_CELLS = 1000
LONGEST_NAME = 60
ALIASES = {"seeds": "seed", "condition": "conditions"}
SET_BY_THE_RUN = ("input", "output", "gpus", "condition")


@dataclass(frozen=True)
class Point:
    name: str = ""
    condition: str = ""
    overrides: list[Override] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    free: list[str] = field(default_factory=list)


def read_axes(sweep: Any, where: str) -> Written:
    """The values of each dotted key."""
    if sweep is None:
        return {}
    if not isinstance(sweep, dict) or not sweep:
        raise invalid(where, "`sweep` should be keys with lists of values", "Write it as {seeds: [1, 2]}.")
    axes: Written = {}
    for key, given in sweep.items():
        whole = axis_name(str(key)) == "conditions" or given == {}
        for dotted, values in [(str(key), given)] if whole else flattened({key: given}):
            if (name := axis_name(dotted)) in axes:
                raise invalid(where, f"sweep.{name} is given twice", "Keep one of the two.")
            if not name.startswith("_"):
                axes[name] = values
    return axes


def axis_name(dotted: str) -> str:
    """A free variable keeps its letter case, as its placeholder does."""
    keys = keys_of(dotted)
    name = ".".join(keys) if keys[0] in {*KEYS, *ALIASES, "conditions"} else dotted.strip()
    return ALIASES.get(name, name)


def cross(axes: Written, where: str) -> list[Point]:
    """Conditions come first and seeds last, so that the seeds of a condition are neighbours."""
    order = sorted(axes, key=lambda name: (name != "conditions") + (name == "seed"))
    choices = [_choices(name, axes[name], where) for name in order]
    if (cells := math.prod(map(len, choices))) > MOST_CELLS:
        raise invalid(where, f"the sweep has {cells:,} cells, and {MOST_CELLS:,} is the most", "Split it up.")
    points = [_joined(parts, where) for parts in itertools.product(*choices)]
    taken = Counter(_slug(point.name).lower() for point in points)
    return [replace(point, name=_unique(point, taken)) for point in points] if axes else points


def _choices(name: str, given: Any, where: str) -> list[Point]:
    is_named = name == "conditions" and isinstance(given, dict)
    if not given or not (isinstance(given, list) or is_named):
        problem = f"sweep.{name} should be a list with at least one value"
        raise invalid(where, problem, "Write its values in brackets, as in [1, 2].")
    if name == "conditions":
        entries = given.items() if is_named else map(_named, given)
        choices = [_condition(label, settings, where) for label, settings in entries]
    else:
        choices = [_value(name, value, where) for value in given]
    for label, times in Counter(choice.name for choice in choices).items():
        if times > 1:
            raise invalid(where, f"sweep.{name} has the same value twice ({label})", "Remove one.")
    return choices


def _named(entry: Any) -> tuple[Any, Any]:
    if not isinstance(entry, dict):
        return entry, None
    settings = {key: value for key, value in entry.items() if str(key).lower() != "name"}
    return next((value for key, value in entry.items() if str(key).lower() == "name"), None), settings


def _condition(label: Any, settings: Any, where: str) -> Point:
    if not isinstance(settings, dict | None) or isinstance(label, dict | list):
        fix = "Write it as low: {train.learning_rate: 1e-5}."
        raise invalid(where, "a condition is a name, with `key: value` pairs if it changes any", fix)
    point = _setting(settings or {}, where)
    described = ", ".join(f"{key}={value}" for key, value in point.values.items())
    name = (described or "base") if label in (None, "") else _text(label)
    return replace(point, name=name, condition=name, values={**point.values, "condition": name})


def _value(name: str, value: Any, where: str) -> Point:
    is_free = name.split(".")[0] not in KEYS
    point = _setting({name: _text(value) if is_free else value}, where)
    text = _text(value)
    if name == "seed":
        return replace(point, name=f"seed{text}")
    short, values = name.split(".")[-1], {**point.values, name: text}
    return replace(point, name=f"{short}-{text}", condition=f"{name}={text}", values=values)


def _setting(nested: dict[Any, Any], where: str) -> Point:
    point = Point()
    for dotted, value in flattened(nested):
        name, keys = axis_name(dotted), keys_of(axis_name(dotted))
        if is_credential(name, _text(value)):
            fix = f"Remove it: {KEEP_SECRETS}."
            raise invalid(where, f"a value of sweep.{name} looks like a credential", fix)
        if keys[0] in TOP_ONLY and (keys[0] != "stages" or len(keys) == 1):
            raise invalid(where, f"`{name}` holds for the whole recipe, so it cannot be swept", "Remove it.")
        if name in SET_BY_THE_RUN:
            raise invalid(where, f"{{{name}}} is set by the run, so it cannot be swept", "Use another name.")
        if keys[0] in KEYS:
            point.overrides.append(Override(keys, value))
        else:
            point.free.append(name)
        point.values[name] = _text(value)
    return point


def _joined(parts: Sequence[Point], where: str) -> Point:
    for one, other in itertools.permutations(parts, 2):
        for key, inner in itertools.product(one.values, other.values):
            if inner == key or inner.startswith(f"{key}."):
                problem = f"{one.name} and {other.name} of the sweep both set `{key}`"
                raise invalid(where, problem, "Set it in one place, or list the combinations as conditions.")
    return Point(
        name="-".join(part.name for part in parts),
        condition=", ".join(part.condition for part in parts if part.condition),
        overrides=[override for part in parts for override in part.overrides],
        values={key: value for part in parts for key, value in part.values.items()},
        free=[name for part in parts for name in part.free],
    )


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str) else json.dumps(plain(value), default=str, ensure_ascii=False)


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+|\.{2,}", "-", name).strip("._-")


def _unique(point: Point, taken: Counter[str]) -> str:
    """Shortened by a hash of the values and not by position, so that a name stays when the sweep grows."""
    slug = _slug(point.name)
    if slug and taken[slug.lower()] == 1 and len(slug) <= LONGEST_NAME:
        return slug
    mark = hashlib.sha256(json.dumps(point.values, sort_keys=True).encode()).hexdigest()[:8]
    return f"{slug[: LONGEST_NAME - 9] or 'cell'}-{mark}"
