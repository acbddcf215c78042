"""The run's own prompts that an export is proven on, and the trained model's answers to them."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from podgate.trainer.encoding import Prompt, Row, read_rows
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.template import Unencodable
from podgate.trainer.exports import Export
from podgate.trainer.models.base_model import selects_logits
from podgate.trainer.problems import Problem
from podgate.trainer.scoring.generation import greedy

PROMPTS = 16
LEAST_LIMIT, LIMIT_WITHOUT_ANSWER = 128, 512
# A token this close to the best, in logits, may win by rounding alone. bfloat16 steps by 1/8 above 16.
NEAR, NEAR_IN_BFLOAT16 = 0.1, 0.5


class Chosen(NamedTuple):
    row: str
    prompt: Prompt
    limit: int


@dataclass(frozen=True)
class Case:
    row: str
    prompt: Prompt
    limit: int
    answer: list[int]  # Through its stop token, if it came to one.
    rivals: list[list[int]]  # For each of those, the other tokens that nearly won.


def own_rows(job: Export) -> Iterator[tuple[str, Row]]:
    """Those that have turns, each with the words that name it."""
    for split, path in job.request["rows"]:
        for count, row in enumerate(read_rows(path), 1):
            if row.get("prompt") or row.get("messages"):
                yield f"{split} line {row.get('line', count)}", row
            elif row.get("prompt_messages"):
                turns = row["prompt_messages"] + row["chosen"]
                yield f"{split} line {row.get('line', count)}", {**row, "messages": turns}


def choose(job: Export) -> list[Chosen]:
    """From each shape of conversation in turn, so that a rare one, such as a tool's result, is among them."""
    shapes: dict[object, list[tuple[str, Row]]] = defaultdict(list)
    for name, row in own_rows(job):
        turns = [
            (turn["role"], bool(turn.get("tool_calls"))) for turn in row.get("prompt") or row["messages"]
        ]
        shapes[bool(row.get("tools")), frozenset(turns), turns[-1]].append((name, row))
    encoder, chosen = Encoder(job.tokenizer), dict[tuple[int, ...], Chosen]()
    for name, row in filter(None, itertools.chain(*itertools.zip_longest(*shapes.values()))):
        with contextlib.suppress(Unencodable):
            prompt, limit = encoder.prompt(row), LIMIT_WITHOUT_ANSWER
            if prompt.answer:
                own = encoder.question({**row, "messages": [*prompt.messages, prompt.answer]}).answer
                limit = max(LEAST_LIMIT, 2 * len(own))
            if (room := job.context - len(prompt.input_ids) - 1) > 0:
                chosen.setdefault(tuple(prompt.input_ids), Chosen(name, prompt, min(limit, room)))
        if len(chosen) >= max(PROMPTS, min(len(shapes), 2 * PROMPTS)):
            break
    if not chosen:
        message = "None of the run's rows is a conversation, so an export could not be proven."
        raise Problem(
            "export.no_prompts", message, "Use `podgate pull MODEL FOLDER` to have the result as it is."
        )
    return list(chosen.values())


def answered(job: Export, model: Any, chosen: list[Chosen]) -> list[Case]:
    answers = greedy(
        model, [one.prompt.input_ids for one in chosen], [one.limit for one in chosen], job.stops
    )
    for ids in answers:  # llama-server gives an error for an answer that has part of a character.
        while ids[1:] and ids[-1] not in job.stops and job.tokenizer.decode(ids).endswith("\ufffd"):
            ids.pop()
    near = NEAR_IN_BFLOAT16 if job.dtype == "bfloat16" or job.quant == "bf16" else NEAR
    return [
        Case(row, prompt, limit if ids[-1] in job.stops else len(ids), ids, _rivals(model, prompt, ids, near))
        for (row, prompt, limit), ids in zip(chosen, answers, strict=True)
    ]


def _rivals(model: Any, prompt: Prompt, answer: list[int], near: float) -> list[list[int]]:
    tokens = torch.tensor([prompt.input_ids + answer[:-1]], device=model.device)
    kept = {"logits_to_keep": len(answer)} if selects_logits(model) else {}
    with torch.no_grad():
        logits = model(input_ids=tokens, **kept).logits[0, -len(answer) :].float()
    close = logits >= logits.max(-1, keepdim=True).values - near
    return [
        [token for token in row.nonzero().flatten().tolist() if token != best]
        for row, best in zip(close, answer, strict=True)
    ]
