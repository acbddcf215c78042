"""A look at train rows: a few of them as the model will see them, and the lengths of all."""

import bisect
import dataclasses
import importlib.util
import itertools
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from podgate.agent import managed
from podgate.agent.findings import Finding, faults
from podgate.agent.messages import ProbeReport, RowCounts, Sample
from podgate.agent.site import MANAGED
from podgate.data import tables
from podgate.data.checking import Report
from podgate.data.messages import REASONING
from podgate.data.records import Message, UserRow
from podgate.errors import PodgateError
from podgate.fleet.lab import Lab
from podgate.fleet.managed import trainer_venv
from podgate.fleet.pods import Pod
from podgate.recipes.recipe import Recipe
from podgate.report.document import Section, count, facts
from podgate.report.outcome import Outcome
from podgate.training.probe import probe
from podgate.training.tokens import for_the_user, problems_of, too_long_in_words, unsendable

BAR = 30
Parts = list[tuple[str, bool]]


@dataclass
class Look:
    report: Report
    unit: Literal["tokens", "characters"]
    samples: list[Sample]
    counts: RowCounts
    max_length: int | None = None
    findings: list[Finding] = field(default_factory=list)

    def shown(self) -> Iterator[tuple[str, Parts]]:
        """A heading and a text for each sample, and for its rejected side."""
        for sample in self.samples:
            file, line = self.report.splits["train"].origin.place(sample["line"])
            length, whole = sample["tokens"], sample["whole"]
            cut = f", cut from {whole:,}" * (length < whole)
            yield f"Line {line} of {file}: {length:,} {self.unit}{cut}", sample["parts"]
            if "rejected" in sample:
                yield "Its rejected side", sample["rejected"]

    def outcome(self) -> Outcome:
        train, lengths = self.report.splits["train"], self.counts["lengths"]
        ranks = list(itertools.accumulate(rows for _, rows in lengths))
        median = lengths[bisect.bisect_left(ranks, ranks[-1] / 2)][0]
        spread = {"shortest": lengths[0][0], "median": median, "longest": lengths[-1][0]}
        too_long = too_long_in_words(self.counts)
        told = {
            "Train rows": f"{train.scan.rows:,}" + f" ({too_long})" * bool(too_long),
            "Not read": tables.counted(train.scan.set_aside),
            self.unit.capitalize(): ", ".join(f"{name} {value:,}" for name, value in spread.items()),
        }
        bins, samples = histogram(lengths, self.max_length), []
        for sample in self.samples:
            file, line = train.origin.place(sample["line"])
            samples.append({"file": file, "line": line, "parts": sample["parts"]})
            samples[-1] |= {"rejected": sample["rejected"]} if "rejected" in sample else {}
        data = {
            "samples": samples,
            "lengths": {
                "unit": self.unit,
                **spread,
                "histogram": [{"up_to": most, "rows": rows} for most, rows in bins.items()],
            },
            "too_long": {"dropped": self.counts["dropped"], "cut": self.counts["cut"]},
        }
        return Outcome(data, [facts("", told), self._bars(bins)], self.findings).judged()

    def _bars(self, bins: dict[int, int]) -> Section:
        total, tallest = sum(bins.values()), max(bins.values())
        rows = [
            [
                f"{most:,}" + " (max_length)" * (most == self.max_length),
                f"{own:,}",
                "█" * -(-BAR * own // tallest),
                f"{100 * so_far // total}%",
            ]
            for (most, own), so_far in zip(bins.items(), itertools.accumulate(bins.values()), strict=True)
        ]
        return Section(columns=[f"{self.unit.capitalize()}, up to", "Rows", "", "So far"], rows=rows)


def histogram(lengths: list[tuple[int, int]], max_length: int | None) -> dict[int, int]:
    """The rows in each bin, by its upper edge. The edges are usual values of max_length: 128, 192, 256, 384."""
    usual = {factor << shift for shift in range(3, 30) for factor in (2, 3)}
    edges = sorted(usual | {max_length} if max_length else usual)
    filled = Counter[int]()
    for length, rows in lengths:
        filled[bisect.bisect_left(edges, length)] += rows
    return {edges[at]: filled[at] for at in range(min(filled), max(filled) + 1)}


def in_characters(report: Report, how_many: int, recipe: Recipe | None = None) -> Look:
    """With no tokenizer: each turn after its role."""
    frozen, samples, lengths = report.splits["train"].frozen, list[Sample](), Counter[int]()
    assert frozen
    with frozen.open("rb") as lines:
        for row in map(json.loads, lines):
            sides = _sides(row, recipe)
            length = max(sum(len(text) for text, _ in side) for side in sides)
            lengths[length] += 1
            if len(samples) < how_many:
                samples.append(Sample(line=row["line"], parts=sides[0], tokens=length, whole=length))
                for rejected in sides[1:]:
                    samples[-1]["rejected"] = rejected
    counts = RowCounts(kept=lengths.total(), dropped=0, cut=0, lengths=sorted(lengths.items()))
    return Look(report, "characters", samples, counts)


def in_tokens(lab: Lab, pod: Pod, report: Report, request: Mapping[str, object], max_length: int) -> Look:
    """Through the trainer's own encoder. `request` has the model, and how many samples are wanted."""
    if reason := unsendable(report, has_recipe="recipe" in request):
        raise PodgateError.by([reason])
    lab.report(f"reading {count(report.splits['train'].scan.rows, 'row')} with the tokenizer, on {pod.name}")
    venv, asked = trainer_venv(lab, pod)[0], {**request, "max_length": max_length}
    answer: ProbeReport = probe(lab, lab.link(pod), venv, asked, report.trained)
    findings, counts = for_the_user(lab, problems_of(answer, pod.name), report), answer.get("rows")
    if not counts or not counts["train"]["lengths"]:
        raise PodgateError.by(faults(findings))
    # A look judges nothing. `data check` and `train` do.
    warnings = [dataclasses.replace(finding, severity="warning") for finding in findings]
    return Look(report, "tokens", answer["samples"], counts["train"], max_length, warnings)


def pod_for(lab: Lab, model: str) -> Pod | None:
    """This machine is quickest, but a look is not worth installing torch on it."""
    here = lab.fleet.here()
    if (not os.path.isabs(model) or os.path.isdir(model)) and _can_train(lab, here):
        return here
    return next((pod for pod in lab.fleet.for_work("") if pod.address), None)


def _can_train(lab: Lab, here: Pod) -> bool:
    if here.trainer_venv == MANAGED:
        return bool(managed.look(lab.fleet.site(here), [])["packages"])
    return (here.trainer_venv or here.venv) != sys.prefix or bool(importlib.util.find_spec("trl"))


def _sides(row: UserRow, recipe: Recipe | None) -> list[Parts]:
    if "prompt_messages" in row and not (recipe and recipe.reward):
        asked = row["prompt_messages"]
        return [_turns(row, asked + row[side], len(asked)) for side in ("chosen", "rejected")]
    if not (turns := row.get("messages") or row.get("prompt")):
        return [[(row["text"], True)]]
    if recipe and recipe.reward:  # It samples its own answers.
        return [_turns(row, turns[:-1] if turns[-1]["role"] == "assistant" else turns, len(turns))]
    asking = (at for at, turn in enumerate(turns, 1) if turn["role"] == "user")
    is_last_only = "messages" not in row or (recipe and recipe.method == "kto")
    return [_turns(row, turns, max(asking, default=0) if is_last_only else 0)]


def _turns(row: UserRow, turns: list[Message], given: int) -> Parts:
    """The answers after the first `given` turns are trained."""
    parts = [(f"tools: {json.dumps(row['tools'], ensure_ascii=False)}\n", False)] if "tools" in row else []
    for at, turn in enumerate(turns):
        calls = (json.dumps(call["function"], ensure_ascii=False) for call in turn.get("tool_calls", ()))
        said = "\n".join(filter(None, [*map(turn.get, REASONING), turn["content"], *calls]))
        is_trained = at >= given and turn["role"] == "assistant" and turn.get("weight") != 0
        parts += [("\n" * bool(at) + f"{turn['role']}: ", False), (said, is_trained)]
    return parts
