"""A file's rows as items that fit max_length, with an account of each row that did not."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from podgate.agent.messages import Recipe, RowCounts, Sample, TooLong
from podgate.trainer.encoding import IGNORED, Document, Example, Item, Pair, Scored, longest, read_rows
from podgate.trainer.encoding.encoder import Encoder, Form, named_rows, unencodable
from podgate.trainer.encoding.template import Unencodable
from podgate.trainer.problems import Problem

# A reward, given or logged, is of a whole answer, and a prompt that is cut asks something else.
CAN_BE_CUT = (Encoder.example, Encoder.pair, Encoder.labelled, Encoder.as_shaped)


@dataclass
class Split:
    """Rows are known by their lines."""

    items: list[Any] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # One for each item.
    lengths: dict[int, int] = field(default_factory=dict)  # In tokens, before any cut.
    refused: list[int] = field(default_factory=list)
    dropped: list[int] = field(default_factory=list)
    cut: list[int] = field(default_factory=list)
    in_pieces: dict[int, int] = field(default_factory=dict)  # How many, for each document that has several.
    unencodable: list[Problem] = field(default_factory=list)

    def counts(self) -> RowCounts:
        return {
            "kept": len(self.lengths) - len(self.dropped),
            "dropped": len(self.dropped),
            "cut": len(self.cut),
            "lengths": sorted(Counter(self.lengths.values()).items()),
        }


@dataclass(frozen=True)
class Splitter:
    encoder: Encoder
    form: Form
    max_length: int
    too_long: TooLong

    def read(self, name: str, path: str) -> Split:
        split, reasons = Split(), defaultdict(list)
        for row in read_rows(path):
            try:
                item = self.form(self.encoder, row)
            except Unencodable as reason:
                reasons[str(reason), reason.code, reason.fix].append(row["line"])
            else:
                split.lengths[row["line"]] = longest([item])
                split.items += (made := self._fitted(item, row["line"], split))
                split.lines += [row["line"]] * len(made)
        split.unencodable = [unencodable(name, lines, Unencodable(*why)) for why, lines in reasons.items()]
        return split

    def problems(self, splits: Mapping[str, Split], context: float) -> Iterator[Problem]:
        """What forbids training. `context` is the most tokens that the model reads."""
        for split in splits.values():
            yield from split.unencodable
        most = max((length for split in splits.values() for length in split.lengths.values()), default=0)
        if rows := _named({name: split.refused for name, split in splits.items()}):
            message = f"max_length {self.max_length} is too short for {rows}. The longest has {most} tokens."
            yield Problem("data.cut_off", message, self._choices(most, context))
        for name, split in splits.items():
            if split.dropped and not split.items:
                shortest = min(split.lengths.values())
                message = (
                    f"max_length {self.max_length} leaves no {name} row. The shortest has {shortest} tokens."
                )
                fix = f"In the recipe, set `train.max_length: {int(min(most, context))}`."
                yield Problem("data.cut_off", message, fix)

    def warnings(self, splits: Mapping[str, Split], context: float) -> Iterator[Problem]:
        most = max((length for split in splits.values() for length in split.lengths.values()), default=0)
        fix = f"To keep {'all' if most <= context else 'more'} whole, set `train.max_length: {int(min(most, context))}`."
        told = []
        if rows := _named({name: split.cut for name, split in splits.items()}):
            told.append(f"max_length {self.max_length} cuts {rows}. A cut answer gets no end token.")
        if rows := _named({name: split.dropped for name, split in splits.items()}):
            why = " No cut would leave them fit to train on." * (self.too_long == "truncate")
            told.append(f"max_length {self.max_length} drops {rows}.{why}")
        if told:
            yield Problem("data.cut_off", "\n".join(told), fix * (self.max_length < context))
        for name, split in splits.items():
            if pieces := split.in_pieces:
                message = (
                    f"max_length {self.max_length} cuts {named_rows(name, list(pieces))} into {sum(pieces.values())} "
                    "pieces. Every token is trained, but a piece does not see the one before it."
                )
                yield Problem("data.in_pieces", message, "Raise train.max_length, to cut fewer.")

    def samples(self, split: Split, how_many: int) -> list[Sample]:
        """The first items, as they are trained."""
        found = []
        for line, item in zip(split.lines[:how_many], split.items, strict=False):
            first, *others = map(self._stretches, item.sequences)
            sample = Sample(line=line, parts=first, tokens=longest([item]), whole=split.lengths[line])
            if others:
                sample["rejected"] = others[0]
            found.append(sample)
        return found

    def _fitted(self, item: Item, line: int, split: Split) -> list[Item]:
        if isinstance(item, Document):
            pieces: list[Item] = [*item.pieces(self.max_length)]
            split.in_pieces |= {line: len(pieces)} if pieces[1:] else {}
            return pieces
        if split.lengths[line] <= self.max_length:
            return [item]
        if self.too_long == "refuse":
            split.refused.append(line)
            return [item]
        may_cut = self.too_long == "truncate" and self.form in CAN_BE_CUT
        shorter = _cut(item, self.max_length) if may_cut else None
        (split.cut if shorter else split.dropped).append(line)
        return [shorter] if shorter else []

    def _choices(self, most: int, context: float) -> str:
        choices = ["`data.too_long: drop` to leave them out"]
        choices += ["`data.too_long: truncate` to cut them"] * (self.form in CAN_BE_CUT)
        choices += [f"`train.max_length: {most}` to keep them whole"] * (most <= context)
        return f"In the recipe, set {', or '.join(choices)}."

    def _stretches(self, example: Example) -> list[tuple[str, bool]]:
        runs = itertools.groupby(
            zip(example.input_ids, example.labels, strict=True), lambda pair: pair[1] != IGNORED
        )
        return [
            (self.encoder.tokenizer.decode([token for token, _ in run]), trained) for trained, run in runs
        ]


def rule_of(recipe: Recipe | None) -> TooLong:
    data = recipe.get("data") if recipe else None
    return data.get("too_long", "refuse") if data else "refuse"


def _cut(item: Item, max_length: int) -> Item | None:
    """Its first tokens and nothing more, so that no model learns to stop in mid-answer. None if they teach nothing."""
    sides = []
    for one in item.sequences:
        end = len(one.labels)
        if end > max_length:
            end = max((at + 1 for at in range(1, max_length) if one.labels[at] != IGNORED), default=0)
        if not end:
            return None
        sides.append(Example(one.input_ids[:end], one.labels[:end]))
    if isinstance(item, Pair):
        return Pair(*sides) if sides[0] != sides[1] else None
    return Scored(sides[0], item.reward) if isinstance(item, Scored) else sides[0]


def _named(lines: Mapping[str, list[int]]) -> str:
    return " and ".join(named_rows(name, own) for name, own in lines.items() if own)
