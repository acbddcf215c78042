"""A change to one key of a recipe, from `--set` or from a sweep."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from podgate.errors import UsageError
from podgate.recipes.source import parse_value
from podgate.workspace.documents import Written

Keys = tuple[str, ...]
# Below these, keys are the user's own names and keep their letter case.
OWN_NAMES = ("env", "floors")
# Keys that people also write in another place: the section and name there, and ours.
ELSEWHERE: dict[Keys, Keys] = {
    ("train", "report_to"): ("report_to",),
    ("adapter", "merge"): ("merge",),
    ("adapter", "use_rslora"): ("adapter", "rslora"),
    ("nodes",): ("resources", "nodes"),
}


@dataclass(frozen=True)
class Override:
    keys: Keys
    value: Any

    def apply(self, written: Written) -> None:
        *parents, last = self.keys
        for key in parents:
            if isinstance(written.get(key), list):
                message = f"{'.'.join(self.keys)} reaches into the list `{key}`"
                raise UsageError("call.invalid", message, "Give the whole list, as in [a, b].")
            if not isinstance(written.get(key), dict):
                written[key] = {}
            written = written[key]
        written[last] = copy.deepcopy(self.value)


def parse_override(text: str) -> Override:
    dotted, equals, value = text.partition("=")
    if not equals or not dotted:
        raise UsageError("call.invalid", f"--set {text} has no `=`", "Write it as --set train.epochs=2.")
    keys = keys_of(dotted)
    # A placeholder at the start, as in {output}/logs, is not YAML.
    is_text = keys[-2:] == ("command", "output") or keys[-3:-1] == ("command", "env")
    parsed = value if is_text and value else parse_value(value, f"--set {dotted}")
    if isinstance(parsed, dict) and keys[0] != "sweep" and keys[-1] not in OWN_NAMES:
        parsed = {str(key).lower(): inner for key, inner in parsed.items()}
    return Override(keys, parsed)


def keys_of(dotted: str) -> Keys:
    parts = [part.strip() for part in dotted.split(".")]
    own = next((place for place, part in enumerate(parts[:-1], 1) if part.lower() in OWN_NAMES), len(parts))
    keys = (*(part.lower() for part in parts[:own]), *([".".join(parts[own:])] if parts[own:] else []))
    for theirs, ours in ELSEWHERE.items():
        if keys[-len(theirs) :] == theirs and keys[-2:] != ("resources", "nodes"):
            return (*keys[: -len(theirs)], *ours)
    return keys


def nested(dotted: Written) -> Written:
    written: Written = {}
    for key, value in dotted.items():
        Override(keys_of(key), value).apply(written)
    return written


def flattened(section: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
