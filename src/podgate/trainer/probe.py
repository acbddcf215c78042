"""The check before the gate: can this environment train this model on this data? Loads no weights.

What needs TRL's trainers or peft is imported only for a recipe that has to be put to them, since that is slow.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from podgate.agent.messages import ProbeReport, ProbeRequest, TokenCounts
from podgate.trainer.encoding import Item, chat, longest, read_rows
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.methods import METHODS, form_of, makes_scores
from podgate.trainer.models import base_model, model_files
from podgate.trainer.problems import Problem
from podgate.trainer.scoring import marking, reward_model, rewards

CALLS_TRIED = 50


def probe(request: ProbeRequest, report: ProbeReport) -> None:
    """Adds to the report. It raises a problem after which nothing more can be checked."""
    recipe = request.get("recipe")
    if recipe and (recipe["train"]["settings"] or not METHODS[recipe["method"]].defaults_always_work):
        from podgate.trainer.methods import passthrough

        passthrough.check(recipe, request["processes"])
    name = request["base_model"]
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
    tokenizer, frozen = chat.load_tokenizer(name, folder, request.get("chat"), recipe)
    encoder, form = Encoder(tokenizer, frozen["closing"]), form_of(recipe) if recipe else Encoder.as_shaped
    report["chat"], items = frozen, {}
    for split, path in request["data"].items():
        items[split], problems = encoder.split(split, path, request["max_length"], form)
        report["sample"] = report["sample"] or encoder.sample(path, form)
        report["problems"] += [problem.as_json() for problem in problems]
    report["tokens"] = {split: _counts(own) for split, own in items.items()}
    if "train" in encoder.cuts:
        report["pieces"] = len(items["train"])
    warnings = [Problem("template.changes", *change) for change in sorted(encoder.changes)]
    warnings += encoder.cuts.values()
    for key in chat.unused_kwargs(frozen):
        message = f"The chat template does not read chat_template_kwargs.{key}."
        warnings.append(Problem("template.unused", message, "Check its spelling, or remove it."))
    promotion = recipe["promotion"] if recipe else None
    if promotion and not promotion["function"] and "train" in items and not report["problems"]:
        warnings += _unscorable(tokenizer, request["data"]["train"])
    if recipe and request["data"]:  # Asked again after the approval, the probe is sent no rows.
        from podgate.trainer.models import adapters

        empty = base_model.load_weights(folder, "float32", "meta", scores=makes_scores(recipe))
        report["adapted"] = adapters.describe(empty, recipe)
    report["warnings"] = [warning.as_json() for warning in warnings]
    return tokenizer, items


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
