"""Run the tokens that all rows of a batch start with, usually the system prompt, only once."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from podgate.trainer.tree import language_model


def selects_logits(model: Any) -> bool:
    return "logits_to_keep" in inspect.signature(language_model(model).forward).parameters


def shared_start(model: Any, rows: Sequence[Sequence[int]], limit: int) -> tuple[int, DynamicCache | None]:
    """How many tokens were run, at most `limit`, and a cache from which every row can go on.

    Gradients flow through the cache. Only plain full attention can be continued so; others share nothing.
    """
    columns = zip(*(row[:limit] for row in rows), strict=False)
    length = next((at for at, column in enumerate(columns) if len(set(column)) > 1), limit)
    cache = DynamicCache(config=model.config)
    plain = all(type(layer) is DynamicLayer for layer in cache.layers)
    # Gradient checkpointing turns the cache off.
    usable = plain and selects_logits(model) and not model.is_activation_checkpointing
    if not usable or length == 0 or len(rows) == 1:
        return 0, None
    tokens = torch.tensor([rows[0][:length]], device=model.device)
    model(input_ids=tokens, cache=cache, use_cache=True, logits_to_keep=1)
    if cache.get_seq_length() != length:  # A recurrent model keeps its state elsewhere.
        return 0, None
    cache.batch_repeat_interleave(len(rows))
    return length, cache
