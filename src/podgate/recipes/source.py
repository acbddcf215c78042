"""A recipe's file as plain values, with the spelling of its numbers kept for commands."""

import json
import re
from pathlib import Path
from typing import Any, Self

from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import ScalarNode

from podgate.errors import UsageError
from podgate.workspace.documents import Written, parse_yaml, within_limit
from podgate.workspace.text import read_text

LOOKS_LIKE_JSON = re.compile(r'\s*(?:\{\s*["/]|/[/*])')
TRAILING_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|,(?=\s*[]}])')


class Spelt(str):
    """A number or boolean as it was typed. A script must get 3.10 and 007, not 3.1 and 7."""

    value: Any

    @classmethod
    def of(cls, text: str, value: Any) -> Self:
        spelt = cls(text)
        spelt.value = value
        return spelt


class _Spelling(SafeConstructor):
    def spelt(self, node: ScalarNode) -> Spelt:
        return Spelt.of(node.value, SafeConstructor.yaml_constructors[node.tag](self, node))


for _kind in ("int", "float", "bool"):
    _Spelling.add_constructor(f"tag:yaml.org,2002:{_kind}", _Spelling.spelt)
_Spelling.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read_recipe_file(path: Path) -> Written:
    text = within_limit(read_text(path, "recipe"), path)
    written = _parse_json(text, path) if LOOKS_LIKE_JSON.match(text) else parse_value(text, str(path))
    if not isinstance(written, dict) or not written:
        raise invalid(path, "the recipe must be `key: value` lines or a JSON object", "See docs/recipes.md.")
    try:
        json.dumps(written, default=str, skipkeys=True)
    except (ValueError, RecursionError):
        raise invalid(path, "an anchor is used inside itself", "Write the value out.") from None
    return lowered(written, path)


def parse_value(text: str, source: str) -> Any:
    return parse_yaml(text, source, _Spelling)


def plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [plain(inner) for inner in value]
    return value.value if isinstance(value, Spelt) else value


def lowered(section: dict[Any, Any], where: Path | str) -> Written:
    """With keys in lower case, and without comments, whose keys start with an underscore."""
    tidy: Written = {}
    for key, value in section.items():
        name = str(key).strip().lower()
        if name in tidy:
            raise invalid(where, f"`{name}` is given twice", "Keep one of the two.")
        if not name.startswith("_"):
            tidy[name] = value
    return tidy


def in_cell(where: str, name: str) -> str:
    return f"{where}, cell {name}" if name else where


def invalid(where: Path | str, problem: str, fix: str) -> UsageError:
    return UsageError("config.invalid", f"{where}: {problem}", fix)


def _parse_json(text: str, path: Path) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> Written:
        seen: Written = {}
        for key, value in pairs:
            if key in seen and not key.startswith("_"):
                raise invalid(path, f"`{key}` is given twice", "Keep one of the two.")
            seen[key] = value
        return seen

    try:
        return json.loads(
            TRAILING_COMMA.sub(lambda match: match[1] or " ", text),
            object_pairs_hook=once_each,
            parse_float=lambda number: Spelt.of(number, float(number)),
        )
    except (ValueError, RecursionError) as error:
        # As YAML, broken JSON can pass with another meaning: 0,01 is a 0 and then a key.
        if path.suffix.lower() != ".json":
            return parse_value(text, str(path))
        where = f"{path}:{getattr(error, 'lineno', 1)}"
        fix = "Check the quotes and commas there. "
        fix += "JSON has no comments; a key that starts with _ serves as one."
        raise UsageError("config.syntax", f"{where}: {getattr(error, 'msg', error)}", fix) from None
