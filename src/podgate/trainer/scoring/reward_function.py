"""A reward function of the lab's own, called as TRL calls GRPO's."""

import asyncio
import copy
import hashlib
import inspect
import numbers
import sys
import traceback
import types
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from podgate.agent.command import Script
from podgate.trainer.encoding import Prompt
from podgate.trainer.problems import Problem, one_line
from podgate.trainer.scoring import Samples
from podgate.trainer.scoring.replies import Reader

ALWAYS_GIVEN = ("prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric")
# TRL leaves out the first two, and podgate adds the others as it stores a row.
NOT_COLUMNS = ("prompt", "completion", "line", "plain_prompt")
PACKAGE = "podgate_reward"
FLOAT32_MAX = 3.4e38
CONTRACT = "Return a list with one finite number for each completion, or None for one that has no score."


class FunctionReward:
    def __init__(self, name: str, script: Script, tokenizer: Any, items: dict[str, list[Prompt]]) -> None:
        """Without train items, as when the probe has no tokenizer yet, the rows' columns are not checked."""
        self._name, self._tokenizer = name, tokenizer
        self._function = _imported(script, name.rpartition(":")[2])
        keys = {key for prompts in items.values() for prompt in prompts for key in prompt.row}
        self._columns = sorted(keys - {*NOT_COLUMNS, *ALWAYS_GIVEN})
        self._plain = all(prompt.row.get("plain_prompt") for prompt in items.get("train", []))
        self._taken = self._arguments_taken(knows_columns="train" in items)
        # As in TRL, a reply is taken apart only where tools are in play. Otherwise its reasoning stays in it.
        calls = "tools" in keys or any("tool_calls" in (one.answer or {}) for one in items.get("train", []))
        parses = tokenizer and not self._plain and (calls or getattr(tokenizer, "response_template", None))
        self._reader = Reader(tokenizer) if parses else None
        self._loop: asyncio.AbstractEventLoop | None = None

    def __call__(self, samples: Samples) -> list[float | None]:
        arguments = {
            **copy.deepcopy(self._data(samples)),  # The rows are used again, whatever it does to them.
            "trainer_state": samples.trainer_state,
            "log_extra": samples.log_extra,
            "log_metric": samples.log_metric,
        }
        try:
            result = self._function(**{name: arguments[name] for name in self._taken})
            if inspect.isawaitable(result):
                # One loop for the whole run, since a client that the function keeps is bound to it.
                self._loop = self._loop or asyncio.new_event_loop()
                result = self._loop.run_until_complete(result)
            result = _as_python(result)
            if isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping | set):
                result = [_as_python(value) for value in result]
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            message = f"The reward function {self._name} raised {one_line(error)}."
            raise Problem("reward.failed", message, "Mend it; the log has the traceback.") from error
        return self._checked(result, samples.prompts)

    def _data(self, samples: Samples) -> dict[str, list[Any]]:
        prompts, ids = samples.prompts, samples.completion_ids
        return {
            **{column: [prompt.row.get(column) for prompt in prompts] for column in self._columns},
            "prompts": [one.messages[-1]["content"] if self._plain else one.messages for one in prompts],
            "completions": list(map(self._completion, prompts, ids)),
            "completion_ids": ids,
        }

    def _completion(self, prompt: Prompt, ids: list[int]) -> Any:
        if self._reader and (message := self._reader.message(prompt, ids)):
            return [message]
        text = self._tokenizer.decode(ids, skip_special_tokens=True)
        return text if self._plain else [{"role": "assistant", "content": text}]

    def _arguments_taken(self, *, knows_columns: bool) -> list[str]:
        given = [*ALWAYS_GIVEN, *self._columns]
        parameters = inspect.signature(self._function).parameters.values()
        named = [one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
        for one in parameters:
            required = one.default is one.empty and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
            if required and (one.name not in named or (knows_columns and one.name not in given)):
                raise Problem(
                    "reward.signature",
                    f"The reward function {self._name} needs `{one.name}`, and it is called with "
                    f"these keyword arguments: {', '.join(given)}.",
                    "Write it as `def NAME(prompts, completions, **kwargs)`, or add that column to the rows.",
                )
        takes_all = any(one.kind is one.VAR_KEYWORD for one in parameters)
        return [name for name in given if takes_all or name in named]

    def _checked(self, result: Any, prompts: list[Prompt]) -> list[float | None]:
        if not isinstance(result, list):
            raise self._invalid(f"{repr(result)[:80]}, which is not a list")
        if len(result) != len(prompts):
            raise self._invalid(f"{len(result)} rewards for {len(prompts)} completions")
        for value, prompt in zip(result, prompts, strict=True):
            if value is not None and not (
                isinstance(value, numbers.Real) and abs(float(value)) <= FLOAT32_MAX
            ):
                raise self._invalid(
                    f"{repr(value)[:80]} for an answer to the row at line {prompt.row['line']}"
                )
        return [None if value is None else float(value) for value in result]

    def _invalid(self, what: str) -> Problem:
        return Problem("reward.invalid", f"The reward function {self._name} returned {what}.", CONTRACT)


def _as_python(value: Any) -> Any:
    """Arrays, tensors and their elements."""
    return value.tolist() if hasattr(value, "tolist") else value


def _imported(script: Script, name: str) -> Any:
    path = Path(script["path"])
    source = _unchanged(path, script["sha256"])
    for module, sha256 in script["imports"].items():
        _unchanged(Path(script["root"], module), sha256)
    try:
        function = getattr(_executed(source, path, script["root"]), name, None)
    except (Exception, SystemExit) as error:
        raise Problem(
            "reward.import",
            f"Importing {path} raised {one_line(error)}.",
            "Mend the file, or install what it needs in the venv that trains.",
        ) from error
    if inspect.isclass(function):
        raise Problem("reward.unknown", f"`{name}` in {path} is a class.", "Name an instance of it.")
    if not callable(function):
        raise Problem("reward.unknown", f"{path} has no function `{name}`.", "Correct `reward.function`.")
    return function


def _unchanged(path: Path, sha256: str) -> bytes:
    source = path.read_bytes() if path.is_file() else None
    if source is None or hashlib.sha256(source).hexdigest() != sha256:
        raise Problem(
            "reward.changed",
            f"{path} has changed or gone since the run was planned.",
            "Restore it, or start a new run.",
        )
    return source


def _executed(source: bytes, path: Path, root: str) -> types.ModuleType:
    """The very bytes that were hashed. They can import from their folder, also relatively, and from the root."""
    sys.dont_write_bytecode = True  # A __pycache__ would make the checkout dirty.
    sys.path[:] = dict.fromkeys([str(path.parent), *sys.path, root])
    package, module = types.ModuleType(PACKAGE), types.ModuleType(f"{PACKAGE}.{path.stem}")
    package.__path__ = [str(path.parent)]
    module.__file__, module.__package__ = str(path), PACKAGE
    sys.modules.update({PACKAGE: package, module.__name__: module})
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module
