"""The three sides of a dataset, and a row on its way to one."""

import hashlib
from dataclasses import dataclass
from typing import Literal

from podgate.data.prompts import Prompt, prompt_of
from podgate.data.records import Record, canonical

Side = Literal["train", "dev", "eval"]
SIDES: tuple[Side, ...] = ("train", "dev", "eval")
EXPLICIT: dict[str, Side] = {"train": "train", "eval": "eval", "test": "eval"}


@dataclass(eq=False)
class Row:
    record: Record
    place: str
    explicit: Side | None = None
    inherited: Side | None = None
    side: Side | None = None  # The result. None for a row that bridges two sides.

    def __post_init__(self) -> None:
        self.prompt: Prompt = prompt_of(self.record)
        self.identity = hashlib.sha256(canonical([self.record.content(), self.record.group])).digest()

    def lot(self, seed: int) -> bytes:
        """Its place in a random order that depends only on its content and the seed."""
        return hashlib.sha256(b"%d " % seed + self.identity).digest() if seed else self.identity
