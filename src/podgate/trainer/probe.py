"""The check before the gate: can this environment train this model on this data? Loads no weights.

What needs TRL's trainers or peft is imported only for a recipe that has to be put to them, since that is slow.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from podgate.agent.messages import ProbeReport, ProbeRequest, TokenCounts
from podgate.trainer.encoding import Item, chat, longest, read_rows
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.splits import Splitter, rule_of
from podgate.trainer.methods import METHODS, form_of, makes_scores
from podgate.trainer.models import base_model, model_files
from podgate.trainer.problems import Problem
from podgate.trainer.scoring import marking, reward_model, rewards

CALLS_TRIED = 50


def probe(request: ProbeRequest, report: ProbeReport) -> None:
    """Adds to the report. It raises a problem after which nothing more can be checked."""
    recipe, name = request.get("recipe"), request["base_model"]
    if name and "samples" in request:
        _encode(name, model_files.pin(name, request.get("revision"))[1], request, report)
        return
    if recipe and (recipe["train"]["settings"] or not METHODS[recipe["method"]].defaults_always_work):
        from podgate.trainer.methods import passthrough

        passthrough.check(recipe, request["processes"])
    tokenizer, items = (None, {}) if name is None else _try_model(name, request, report)
    if recipe and (recipe["reward"] or form_of(recipe) is Encoder.scored):
        if judge := request.get("reward_model"):
            report["reward_model"] = reward_model.pin(judge)
        rewards.check(request, tokenizer, {} if report["problems"] else items)


def _try_model(name: str, request: ProbeRequest, report: ProbeReport) -> tuple[Any, dict[str, list[Any]]]:
    """Returns the tokenizer, and the items by split."""
    pin, folder = model_files.pin(name, request.get("revision"))
    report["model"], recipe = pin, request.get("recipe")
    if recipe:
        report["download_bytes"] = model_files.to_download(pin, folder)
    tokenizer, items = _encode(name, folder, request, report)
    promotion = recipe["promotion"] if recipe else None
    if promotion and not promotion["function"] and "train" in items and not report["problems"]:
        report["warnings"] += [one.as_json() for one in _unscorable(tokenizer, request["data"]["train"])]
    if recipe and request["data"]:  # Asked again after the approval, the probe is sent no rows.
        from podgate.trainer.models import adapters

        empty = base_model.load_weights(folder, "float32", "meta", scores=makes_scores(recipe))
        report["adapted"] = adapters.describe(empty, recipe)
    return tokenizer, items


def _encode(
    name: str, folder: Path, request: ProbeRequest, report: ProbeReport
) -> tuple[Any, dict[str, list[Any]]]:
    recipe = request.get("recipe")
    tokenizer, frozen = chat.load_tokenizer(name, folder, request.get("chat"), recipe)
    encoder, form = Encoder(tokenizer, frozen["closing"]), form_of(recipe) if recipe else Encoder.as_shaped
    splitter = Splitter(encoder, form, request["max_length"], rule_of(recipe))
    splits = {split: splitter.read(split, path) for split, path in request["data"].items()}
    context = base_model.context_at(folder)
    report["chat"] = frozen
    report["tokens"] = {split: _counts(own.items) for split, own in splits.items()}
    report["rows"] = {split: own.counts() for split, own in splits.items()}
    if train := splits.get("train"):
        report["samples"] = splitter.samples(train, request.get("samples", 1))
        report["sample"] = next(iter(report["samples"]), None)
        if train.in_pieces:
            report["pieces"] = len(train.items)
    warnings = [Problem("template.changes", *change) for change in sorted(encoder.changes)]
    warnings += splitter.warnings(splits, context)
    for key in chat.unused_kwargs(frozen):
        message = f"The chat template does not read chat_template_kwargs.{key}."
        warnings.append(Problem("template.unused", message, "Check its spelling, or remove it."))
    report["problems"] += [problem.as_json() for problem in splitter.problems(splits, context)]
    report["warnings"] += [warning.as_json() for warning in warnings]
    return tokenizer, {split: own.items for split, own in splits.items()}


def _unscorable(tokenizer: Any, path: str) -> Iterator[Problem]:
    """The sealed rows are not here, so training's own calls show what an evaluation would make of them."""
    calling = (row for row in read_rows(path) if row.get("messages", [{}])[-1].get("tool_calls"))
    try:
        if rows := list(itertools.islice(calling, CALLS_TRIED)):
            marking.items_of(Encoder(tokenizer), rows, has_function=False)
    except Problem as problem:
        yield Problem(problem.code, f"`podgate eval` will refuse this model. {problem.message}", problem.fix)


def _counts(items: list[Item]) -> TokenCounts:
    examples = [example for item in items for example in item.sequences]
    return {
        "total": sum(len(example.input_ids) for example in examples),
        "trained": sum(example.labelled for example in examples),
        "longest": longest(examples),
    }
