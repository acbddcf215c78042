"""Write a trained model in a format that others run, and prove it there. `job` is the procedure."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from podgate.agent import exports
from podgate.trainer.encoding import Prompt
from podgate.trainer.progress import Progress


@dataclass
class Export:
    """One export, as its format sees it."""

    request: exports.Request
    progress: Progress
    work: Path  # Removed at the end.
    source: Path  # The weights that were trained, or that the adapter was trained on.
    dtype: str  # In which the trained model computes.
    tokenizer: Any
    stops: list[int]  # The first is the one that ends a turn.
    context: int
    warnings: list[dict[str, str]] = field(default_factory=list)

    @property
    def quant(self) -> str | None:
        return None if self.request["to"] == "merged" else self.request["quant"] or exports.UNQUANTIZED[0]

    @property
    def is_quantized(self) -> bool:
        return self.quant not in (None, *exports.UNQUANTIZED)

    @property
    def tools(self) -> exports.Tools:
        assert self.request["tools"]
        return self.request["tools"]

    def warn(self, code: str, message: str, fix: str) -> None:
        self.warnings.append({"code": code, "message": message, "fix": fix})

    def text_of(self, prompt: Prompt, ids: list[int]) -> str:
        """As it reads after the prompt: on its own, some tokenizers would drop its first space."""
        last = prompt.input_ids[-1:]
        before, whole = self.tokenizer.decode([last, last + ids], clean_up_tokenization_spaces=False)
        return str(whole[len(before) :])


class Heard(NamedTuple):
    """A runtime's greedy answer. Ollama does not tell its tokens, so answers are compared as text."""

    text: str  # Without the token on which it stopped.
    stopped: bool
    calls: list[str] | None = None  # The tools that its API says were called, where it has an API.


class Runtime(Protocol):
    name: str  # With its version.

    def tokens(self, prompt: Prompt) -> list[int]:
        """What the model is given when a user sends these messages and tools."""

    def answer(self, prompt: Prompt, limit: int) -> Heard: ...


class Format(NamedTuple):
    # From the merged model, folders that hold the export, best first. The first whose proof stands is kept.
    write: Callable[[Export, Path], Iterator[Path]]
    serve: Callable[[Export, Path], AbstractContextManager[Runtime]]
    check: Callable[[Export], object] = lambda _: None  # Raises a Problem before the slow work.


class NoRuntime(Exception):
    """The program that would run the export is not there. The text is the reason."""


class Refused(Exception):
    """The runtime would not load the export, or not answer. The text is what it said."""
