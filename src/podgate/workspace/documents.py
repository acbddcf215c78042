"""Read a YAML file into a model, with errors that name the file, the key and the nearest valid one."""

import contextlib
import difflib
import io
import re
import typing
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from podgate.agent import files
from podgate.errors import UsageError
from podgate.workspace.folder import state_folder
from podgate.workspace.text import read_text

# No-break spaces from a web page, in an indent or after a key, which YAML would take for letters.
PASTED_SPACE = re.compile(r"^[ \xa0]+|(?<=:)[ \xa0]+", re.MULTILINE)
MAX_CHARACTERS, MAX_VALUES = 500_000, 100_000
# Keys and values as a user wrote them, before a model has checked them.
Written = dict[str, Any]


class Section(BaseModel):
    """A part of a file that people write."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _as_typed_by_people(cls, given: Any) -> Any:
        """Keys in any letter case; a key left empty takes its default; `true` is never the number 1."""
        if given is None:
            return {}
        if not isinstance(given, dict):
            return given
        tidy: Written = {}
        for key, value in given.items():
            name = str(key).strip().lower()
            if name not in cls.model_fields:
                tidy[str(key)] = value
            elif name in tidy:
                raise ValueError(f"{name} is given twice")
            elif isinstance(value, bool) and bool not in _types_in(cls.model_fields[name].annotation):
                raise ValueError(f"{name} cannot be {str(value).lower()}")
            elif value is not None:
                tidy[name] = value
        return tidy


Model = TypeVar("Model", bound=BaseModel)


def read_yaml(path: Path, what: str) -> Written:
    value = parse_yaml(read_text(path, what), str(path))
    if not isinstance(value, dict | None):
        fix = "Check that this is the file that you mean. `podgate init FOLDER` writes examples."
        raise UsageError("config.invalid", f"{path}: the {what} must be `key: value` lines", fix)
    return value or {}


def parse_yaml(text: str, source: str, constructor: type[SafeConstructor] = SafeConstructor) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = constructor
    try:
        node = yaml.compose(PASTED_SPACE.sub(lambda spaces: " " * len(spaces[0]), within_limit(text, source)))
        if _values_in(node, {}) > MAX_VALUES:
            message = f"{source}: its aliases expand to over {MAX_VALUES:,} values, which is the limit"
            raise UsageError("config.syntax", message, "Use fewer aliases inside one another.")
        return node and yaml.constructor.construct_document(node)
    except MarkedYAMLError as error:
        problem = str(error.problem)
        fix = "Check the indentation (spaces, not tabs), brackets and quotes there."
        if text.lstrip().startswith("```"):
            problem, fix = "the text is inside a Markdown code fence", "Remove the two ``` lines."
        if isinstance(error, DuplicateKeyError):
            problem, fix = problem.split(" with value")[0], "Keep one of the two."
        where = f"{source}:{error.problem_mark.line + 1}" if error.problem_mark else source
        raise UsageError("config.syntax", f"{where}: {problem}", fix) from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        problem = str(error).splitlines()[0]
        raise UsageError("config.syntax", f"{source}: {problem}", "Save it as plain YAML.") from None


def within_limit(text: str, source: Path | str) -> str:
    if len(text) > MAX_CHARACTERS:
        message = f"{source} has over {MAX_CHARACTERS:,} characters, which is the limit for settings"
        raise UsageError("config.syntax", message, "Check that this is the file that you mean.")
    return text


def _values_in(node: Any, counted: dict[int, int]) -> int:
    """With every alias written out, which is not done to count them."""
    if id(node) not in counted:
        counted[id(node)] = 1
        inner = node.value if node and isinstance(node.value, list) else []
        parts = (part for item in inner for part in (item if isinstance(item, tuple) else [item]))
        counted[id(node)] += sum(_values_in(part, counted) for part in parts)
    return counted[id(node)]


def dump_yaml(value: Any) -> str:
    text = io.StringIO()
    yaml = YAML()
    yaml.width = 4096
    yaml.dump(value, text)
    return text.getvalue()


@contextlib.contextmanager
def edit_yaml(path: Path) -> Iterator[Written]:
    """Change a file in one step, keeping its comments and layout."""
    from filelock import FileLock  # It imports asyncio, which most commands never need.

    with FileLock(state_folder(path.parent) / "edit.lock"):
        is_empty = not read_yaml(path, "file")
        text = read_text(path, "file").replace("\xa0", " ")
        document = {} if is_empty else YAML().load(text)
        yield document
        comments = "".join(line for line in text.splitlines(True) if is_empty and line.startswith("#"))
        content = (comments + dump_yaml(document)).encode()
        files.write_atomically(str(path.resolve()), [content], path.stat().st_mode & 0o777)


def validate(model: type[Model], value: Any, source: Path | str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        raise _explain(model, first, source) from None


def suggestion(word: str, known: Iterable[str]) -> str:
    names = sorted(known)
    close = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    return f"Did you mean `{close[0]}`?" if close else f"Choose from: {', '.join(names) or '(none)'}."


def _explain(model: type[BaseModel], detail: ErrorDetails, source: Path | str) -> UsageError:
    place = [str(part) for part in detail["loc"] if part != "[key]"]
    key = ".".join(place)
    if detail["type"] == "extra_forbidden":
        fix = suggestion(place[-1], _keys_at(model, place[:-1]))
        return UsageError("config.unknown_key", f"{source}: unknown key `{key}`", fix)
    if detail["type"] == "missing":
        return UsageError("config.invalid", f"{source}: `{key}` is missing", "Add it.")
    problem = detail["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if detail["type"] in ("model_type", "dict_type"):
        problem = "should be `key: value` pairs"
    if detail["type"] != "value_error":
        problem += f", not {repr(detail['input'])[:60]}"
    return UsageError("config.invalid", f"{source}: {f'`{key}`: ' if key else ''}{problem}", "Correct it.")


def _keys_at(model: type[BaseModel], place: Sequence[str]) -> Iterable[str]:
    parts = iter(place)
    for part in parts:
        types = _types_in(model.model_fields[part].annotation)
        if dict in types or list in types:
            next(parts, None)  # A pod's name, or a position.
        model = next(kind for kind in types if isinstance(kind, type) and issubclass(kind, BaseModel))
    return model.model_fields


def _types_in(annotation: Any) -> list[Any]:
    inner = [kind for argument in typing.get_args(annotation) for kind in _types_in(argument)]
    return [typing.get_origin(annotation) or annotation, *inner]
