"""The check before the gate: can this environment train this model on this data? Loads no weights."""

from __future__ import annotations

import platform
import sys
from typing import Any

from podgate.trainer import base_model, libraries, passthrough
from podgate.trainer.encoding import Encoder, Example, form_of, longest
from podgate.trainer.problems import Problem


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
    tokenizer = base_model.load_tokenizer(request["base_model"], folder)
    encoder, by_split = Encoder(tokenizer), {}
    result["tokens"], form = {}, form_of(request.get("recipe"))
    for split, path in request["data"].items():
        items, found = encoder.split(split, path, request["max_length"], form)
        result["tokens"][split] = _counts([sequence for item in items for sequence in item.sequences])
        result["sample"] = result["sample"] or encoder.sample(path, form)
        problems += found
        by_split[split] = items
    return tokenizer, by_split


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
