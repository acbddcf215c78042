"""A model's answers to prompts."""

from typing import Any

import torch
from transformers import GenerationConfig
from transformers.cache_utils import DynamicCache, DynamicLayer

from podgate.trainer.encoding import in_parts
from podgate.trainer.models.base_model import context_of, language_model, selects_logits
from podgate.trainer.prefix_sharing.passes import common_start

BATCH_TOKENS = 8192


def greedy(model: Any, prompts: list[list[int]], limits: list[int], stops: list[int]) -> list[list[int]]:
    """Each answer through its end token, or else its first `limit` tokens, or as many as the context holds."""
    if not prompts:
        return []
    context, most = context_of(model.config), max(limits)
    limits = [int(max(1, min(limit, context - len(own)))) for own, limit in zip(prompts, limits, strict=True)]
    # A batch runs to its highest limit, so a prompt that leaves no room for that goes alone.
    alone = {row for row, own in enumerate(prompts) if len(own) + most > context}
    order = sorted(set(range(len(prompts))) - alone, key=lambda row: (limits[row], prompts[row], row))
    size = max(1, BATCH_TOKENS // (max((len(prompts[row]) for row in order), default=0) + most))
    language_model(model).generation_config = GenerationConfig()  # Its own may set a penalty.
    answers: dict[int, list[int]] = {}
    for rows in [*in_parts(order, size), *([row] for row in alone)]:
        batch = [prompts[row] for row in rows]
        generated = generate(model, batch, limits[rows[-1]], stops, _shared_start(model, batch))
        answers.update(zip(rows, generated, strict=True))
    return [answers[row][:limit] for row, limit in enumerate(limits)]


def generate(
    model: Any,
    prompts: list[list[int]],
    limit: int,
    stops: list[int],
    cache: DynamicCache | None = None,
    **options: Any,
) -> list[list[int]]:
    """One batch, each answer through its end token if it has one. `cache` holds a start that all prompts share."""
    width, shared = max(map(len, prompts)), 0 if cache is None else cache.get_seq_length()
    # Padding goes after the shared start, so that every prompt still ends in the last column.
    tokens = [row[:shared] + [stops[0]] * (width - len(row)) + row[shared:] for row in prompts]
    mask = [[1] * shared + [0] * (width - len(row)) + [1] * (len(row) - shared) for row in prompts]
    generated = model.generate(
        input_ids=torch.tensor(tokens, device=model.device),
        attention_mask=torch.tensor(mask, device=model.device),
        cache=cache,
        use_cache=True,
        max_new_tokens=limit,
        eos_token_id=stops,
        pad_token_id=stops[0],
        **options,
    )
    rows = generated[:, width:].tolist()
    return [row[: next((at for at, token in enumerate(row, 1) if token in stops), None)] for row in rows]


def _shared_start(model: Any, rows: list[list[int]]) -> DynamicCache | None:
    """Runs what all rows start with, usually the system prompt, once. Only plain full attention can go on from it."""
    length = min(common_start(min(rows), max(rows)), min(map(len, rows)) - 1)
    cache = DynamicCache(config=model.config)
    plain = all(type(layer) is DynamicLayer for layer in cache.layers)
    if not (plain and selects_logits(model)) or length == 0 or len(rows) == 1:
        return None
    tokens = torch.tensor([rows[0][:length]], device=model.device)
    with torch.no_grad():
        model(input_ids=tokens, cache=cache, use_cache=True, logits_to_keep=1)
    if cache.get_seq_length() != length:  # A recurrent model keeps its state elsewhere.
        return None
    cache.batch_repeat_interleave(len(rows))
    return cache
