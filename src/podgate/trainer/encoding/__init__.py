"""What a user's row becomes: items of tokens and labels. `encoder` makes them."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

IGNORED = -100
SPLITS = ("train", "dev")  # Those that a training reads.
# As the user wrote them, with any keys.
Row = dict[str, Any]
Message = dict[str, Any]
Call = dict[str, Any]


class Item(Protocol):
    @property
    def sequences(self) -> list["Example"]: ...


@dataclass(frozen=True)
class Example:
    """A conversation, with labels on the tokens that are scored."""

    input_ids: list[int]
    labels: list[int]

    @property
    def sequences(self) -> list["Example"]:
        return [self]

    @property
    def labelled(self) -> int:
        """How many tokens are scored. The first never is, since nothing comes before it."""
        return sum(label != IGNORED for label in self.labels[1:])


@dataclass(frozen=True)
class Document:
    """Plain text through its end token, of any length."""

    input_ids: list[int]

    @property
    def sequences(self) -> list[Example]:
        return self.pieces(len(self.input_ids))

    def pieces(self, max_length: int) -> list[Example]:
        """Each begins with the last token of the one before, so every token but the first is trained once."""
        starts = range(0, len(self.input_ids) - 1, max_length - 1)
        cut = (self.input_ids[at : at + max_length] for at in starts)
        return [Example(tokens, [IGNORED, *tokens[1:]]) for tokens in cut]


@dataclass(frozen=True)
class Pair:
    """Each side is the prompt and its own turns. Answers within the prompt have no labels."""

    chosen: Example
    rejected: Example

    @property
    def sequences(self) -> list[Example]:
        return [self.chosen, self.rejected]


@dataclass(frozen=True)
class Scored:
    """A logged conversation, and the reward that it got."""

    example: Example
    reward: float

    @property
    def sequences(self) -> list[Example]:
        return [self.example]


@dataclass(frozen=True)
class Prompt:
    """What a sample starts from. `answer` is the row's own last answer, where it has one."""

    input_ids: list[int]
    messages: list[Message]
    answer: Message | None
    row: Row

    @property
    def sequences(self) -> list[Example]:
        return [Example(self.input_ids, [IGNORED] * len(self.input_ids))]


@dataclass(frozen=True)
class Question:
    """The prompt for a row's last answer, and that answer through its end token."""

    prompt: list[int]
    answer: list[int]


def read_rows(path: str) -> Iterator[Row]:
    with open(path, "rb") as lines:
        yield from (json.loads(line) for line in lines if line.strip())


def longest(items: Sequence[Item]) -> int:
    return max((len(sequence.input_ids) for item in items for sequence in item.sequences), default=0)


def in_parts(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    remaining = iter(items)
    while part := list(itertools.islice(remaining, size)):
        yield part
