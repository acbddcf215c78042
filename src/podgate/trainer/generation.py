"""Greedy answers to prompts, in batches."""

from __future__ import annotations

import math
from typing import Any

import torch
from transformers import GenerationConfig

from podgate.trainer.prefix import shared_start
from podgate.trainer.tree import language_model

BATCH_TOKENS = 8192


def greedy(model: Any, prompts: list[list[int]], limits: list[int], stops: list[int]) -> list[list[int]]:
    """Each answer through its end token, or else its first `limit` tokens, or as many as the context holds."""
    if not prompts:
        return []
    context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or math.inf
    limits = [int(max(1, min(limit, context - max(map(len, prompts))))) for limit in limits]
    order = sorted(range(len(prompts)), key=lambda row: (limits[row], prompts[row]))
    size = max(1, BATCH_TOKENS // (max(map(len, prompts)) + max(limits)))
    language_model(model).generation_config = GenerationConfig()  # Its own may set a penalty.
    answers = {}
    for rows in (order[first : first + size] for first in range(0, len(order), size)):
        generated = _batch(model, [prompts[row] for row in rows], limits[rows[-1]], stops)
        for row, ids in zip(rows, generated, strict=True):
            end = next((at for at, token in enumerate(ids, 1) if token in stops), len(ids))
            answers[row] = ids[: min(end, limits[row])]
    return [answers[row] for row in range(len(prompts))]


def _batch(model: Any, prompts: list[list[int]], limit: int, stops: list[int]) -> list[list[int]]:
    width = max(map(len, prompts))
    with torch.no_grad():
        shared, cache = shared_start(model, prompts, limit=min(map(len, prompts)) - 1)
    # Padding goes after the shared start, so that every prompt still ends in the last column.
    tokens = [row[:shared] + [stops[0]] * (width - len(row)) + row[shared:] for row in prompts]
    mask = [[1] * shared + [0] * (width - len(row)) + [1] * (len(row) - shared) for row in prompts]
    generated = model.generate(
        input_ids=torch.tensor(tokens, device=model.device),
        attention_mask=torch.tensor(mask, device=model.device),
        cache=cache,
        use_cache=True,
        max_new_tokens=limit,
        do_sample=False,
        eos_token_id=stops,
        pad_token_id=stops[0],
    )
    return list(generated[:, width:].tolist())
