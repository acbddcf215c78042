"""The check before the gate: can this environment train this model on this data? Loads no weights."""

from __future__ import annotations

import itertools
import platform
import sys
from typing import Any

from podgate.trainer import base_model, chat, libraries, model_files, passthrough
from podgate.trainer.encoding import Encoder, Example, form_of, longest, read_rows
from podgate.trainer.problems import Problem

CALLS_TRIED = 50


def probe(request: dict[str, Any]) -> dict[str, Any]:
    versions = libraries.installed()
    result: dict[str, Any] = {
        "python": {"executable": sys.executable, "prefix": sys.prefix, "version": platform.python_version()},
        "libraries": versions,
        "optimizers": [],
        "cuda": None,
        "model": None,
        "reward_model": None,
        "tokens": None,
        "sample": None,
        "chat": None,
        "adapted": None,
        "warnings": [],
    }
    if unfit := libraries.unfit(versions):
        return {"problems": [problem.as_json() for problem in unfit], **result}
    recipe = request.get("recipe")
    problems = libraries.missing_for(recipe) if recipe else []
    try:
        libraries.require_importable()
        result["optimizers"] = libraries.optimizers()
        result["cuda"] = _cuda()
        if recipe:
            passthrough.check(recipe, request["processes"])
        tokenizer = None
        items: dict[str, list[Any]] = {}
        if request["base_model"] is not None:
            tokenizer, items = _try_model(request, result, problems)
        if recipe and recipe["method"] in ("ppo", "grpo"):
            _try_reward(request, result, tokenizer, {} if problems else items)
    except Problem as problem:
        problems.append(problem)
    return {"problems": [problem.as_json() for problem in problems], **result}


def _try_model(
    request: dict[str, Any], result: dict[str, Any], problems: list[Problem]
) -> tuple[Any, dict[str, list[Any]]]:
    """Adds to `result` and `problems`. Returns the tokenizer, and the items by split."""
    result["model"], folder = base_model.pin(request["base_model"], request.get("revision"))
    recipe = request.get("recipe") or {}
    if recipe:
        result["download_bytes"] = model_files.to_download(result["model"], folder)
    is_adapter = bool(recipe.get("adapter") and not recipe["merge"])
    tokenizer, frozen = chat.load_tokenizer(
        request["base_model"], folder, request.get("chat"), adapter=is_adapter
    )
    encoder, by_split, result["chat"] = Encoder(tokenizer, frozen["closing"]), {}, frozen
    result["tokens"], form = {}, form_of(request.get("recipe"))
    for split, path in request["data"].items():
        items, found = encoder.split(split, path, request["max_length"], form)
        result["tokens"][split] = _counts([sequence for item in items for sequence in item.sequences])
        result["sample"] = result["sample"] or encoder.sample(path, form)
        problems += found
        by_split[split] = items
    warnings = [Problem("template.changes", *change) for change in sorted(encoder.changes)]
    for key in chat.unused_kwargs(frozen):
        message = f"The chat template does not read chat_template_kwargs.{key}."
        warnings.append(Problem("template.unused", message, "Check its spelling, or remove it."))
    if (
        recipe.get("promotion")
        and not recipe["promotion"]["function"]
        and "train" in by_split
        and not problems
    ):
        warnings += _unscorable(tokenizer, request["data"]["train"])
    if recipe and request["data"]:  # Asked again after the approval, the probe is sent no rows.
        from podgate.trainer import adapters

        result["adapted"] = adapters.describe(base_model.load_weights(folder, "float32", "meta"), recipe)
    result["warnings"] = [warning.as_json() for warning in warnings]
    return tokenizer, by_split


def _unscorable(tokenizer: Any, path: str) -> list[Problem]:
    """The sealed rows are not here, so training's own calls show what an evaluation would make of them."""
    from podgate.trainer.marking import items_of

    calling = (row for row in read_rows(path) if row.get("messages", [{}])[-1].get("tool_calls"))
    try:
        if rows := list(itertools.islice(calling, CALLS_TRIED)):
            items_of(Encoder(tokenizer), rows, has_function=False)
    except Problem as problem:
        return [
            Problem(problem.code, f"`podgate eval` will refuse this model. {problem.message}", problem.fix)
        ]
    return []


def _try_reward(
    request: dict[str, Any], result: dict[str, Any], tokenizer: Any, items: dict[str, list[Any]]
) -> None:
    from podgate.trainer import reward_model, rewards

    if request.get("reward_model"):
        result["reward_model"] = reward_model.pin(request["reward_model"])
    rewards.check(request, tokenizer, items)


def _cuda() -> dict[str, int | bool]:
    import torch

    if not torch.cuda.is_available():
        return {"devices": 0, "bf16": False}
    return {
        "devices": torch.cuda.device_count(),
        "bf16": torch.cuda.is_bf16_supported(including_emulation=False),
    }


def _counts(examples: list[Example]) -> dict[str, int]:
    return {
        "total": sum(len(example.input_ids) for example in examples),
        "trained": sum(example.labelled for example in examples),
        "longest": longest(examples),
    }
