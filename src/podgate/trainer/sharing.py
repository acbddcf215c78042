"""Whether a model can compute shared prefixes once, and whether that pays."""

from __future__ import annotations

import dataclasses
import inspect
import math
import statistics
from collections.abc import Sequence
from typing import Any

import torch
from trl.trainer.utils import add_fused_lm_head

from podgate.trainer.encoding import IGNORED, Example, longest
from podgate.trainer.passes import Costs, Layout, Planner, sampled_steps
from podgate.trainer.tree import Tree, accept_trees, language_model

LEAST_SAVING = 0.15
# The mask grows with the square of a tree. At this size it takes 512 MiB in half precision.
MOST_TREE_TOKENS = 16384
# On the mean difference of the tokens' log-probabilities, as a part of their mean size or of 1.
TOLERANCES = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 3e-2}
PROBE_TOKENS = 24
SCORING_TOKENS = 4096


def log_probabilities(model: Any, examples: Sequence[Example]) -> list[float]:
    """Each example's log-probability, summed over its labelled tokens, with dropout off."""
    if not examples:
        return []
    inner = language_model(model)
    own_forward = inner.forward
    try:
        add_fused_lm_head(inner)
        accept_trees(model)
        width = longest(examples)
        planner = planner_for(model, examples, max(1, SCORING_TOKENS // width))
        dtype = str(inner.get_input_embeddings().weight.dtype).removeprefix("torch.")
        if obstacle(model, examples) or disagreement(model, probe(examples), dtype):
            planner = dataclasses.replace(planner, layout=Layout.BY_LENGTH)
        sums: dict[int, float] = {}
        for one in planner.plan(examples, range(len(examples))):
            batch = [examples[row] for row in one.rows]
            scores = _scores(model, batch, shared=planner.layout is Layout.TREES)
            sums.update(zip(one.rows, scores.sum(dim=1).tolist(), strict=True))
        return [sums[row] for row in range(len(examples))]
    finally:
        inner.forward = own_forward


def planner_for(model: Any, items: Sequence[Any], micro: int, processes: int = 1) -> Planner:
    """Its trees need no more memory than a padded micro-batch of the longest rows."""
    config = model.config.get_text_config()
    sequences = micro * len(items[0].sequences)
    # Eager attention keeps a score for every pair of tokens.
    lengths = math.sqrt(sequences) if config._attn_implementation == "eager" else sequences
    costs = Costs.of(config.hidden_size, cpu=model.device.type == "cpu")
    return Planner(
        Layout.TREES, costs, micro, min(int(lengths * longest(items)), MOST_TREE_TOKENS), processes
    )


def obstacle(model: Any, items: Sequence[Any]) -> str | None:
    """Why the model cannot take these rows as trees."""
    model, width = language_model(model), longest(items)
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or getattr(config, "block_types", None) or [])
    window = getattr(config, "sliding_window", None) if "sliding_attention" in kinds or not kinds else None
    if kinds - {"full_attention", "sliding_attention"}:
        return "the model has recurrent, chunked or sparse layers"
    if window and window < width:
        return "the model has sliding windows"
    if config._attn_implementation not in ("sdpa", "eager"):
        return f"{config._attn_implementation} takes no tree mask"
    positioned = "position_ids" in inspect.signature(model.base_model.forward).parameters
    if getattr(config, "alibi", False) or not positioned:
        return "the model takes no position ids"
    # Such code may apply a window or a bias by a token's place in the pass.
    if not model._can_set_attn_implementation():
        return "the model has attention code of its own"
    if rescales_positions(model, width):
        return "the model rescales positions by a batch's length"
    if width * len(items[0].sequences) > MOST_TREE_TOKENS:
        return "the rows are too long for a tree's mask"
    return None


def rescales_positions(model: Any, width: int) -> bool:
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") not in ("dynamic", "longrope"):
        return False
    return bool(width > rope.get("original_max_position_embeddings", config.max_position_embeddings))


def saving(trees: Planner, items: Sequence[Any], batch_size: int) -> float:
    """The part of a run's tokens that trees leave out, or 0 if padded batches would be as fast."""
    steps = sampled_steps(len(items), batch_size)
    padded = dataclasses.replace(trees, layout=Layout.BY_LENGTH)
    costs = [statistics.fmean(way.step_cost(items, rows) for rows in steps) for way in (trees, padded)]
    run = sum(one.tokens for rows in steps for passes in trees.everyones(items, rows) for one in passes)
    given = sum(len(side.input_ids) for rows in steps for row in rows for side in items[row].sequences)
    return 1 - run / given if costs[0] < costs[1] else 0.0


def probe(items: Sequence[Any]) -> list[Example]:
    """Three short rows that branch early, so that a leak between branches or a wrong position shows."""
    start = items[0].sequences[0].input_ids[:PROBE_TOKENS]
    end = items[-1].sequences[-1].input_ids[-PROBE_TOKENS:]
    return [Example(row, row) for row in (start, start[:4] + end[4:], start[:2] + end[:1:-1])]


def disagreement(model: Any, examples: Sequence[Example], dtype: str) -> str | None:
    """Score the examples as a padded batch and as one tree. The model must accept trees."""
    plain = _scores(model, examples, shared=False)
    try:
        shared = _scores(model, examples, shared=True)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError, TypeError, IndexError, AssertionError):
        return "the model refuses a tree's mask"
    scored = sum(example.labelled for example in examples)
    difference = float((plain - shared).abs().sum() / plain.abs().sum().clamp(min=scored))
    return None if difference <= TOLERANCES[dtype] else f"a batch differed by {difference:.2g} as a tree"


def _scores(model: Any, examples: Sequence[Example], *, shared: bool) -> torch.Tensor:
    def padded(rows: list[list[int]], filler: int) -> torch.Tensor:
        width = longest(examples)
        return torch.tensor([row + [filler] * (width - len(row)) for row in rows], device=model.device)

    rows = [example.input_ids for example in examples]
    training = model.training
    try:
        with torch.no_grad():
            output = model.eval()(
                input_ids=padded(rows, 0),
                attention_mask=padded([[1] * len(row) for row in rows], 0),
                labels=padded([example.labels for example in examples], IGNORED),
                fused_lm_head=True,
                tree=Tree.of(rows) if shared else None,
            )
    finally:
        model.train(training)
    scores: torch.Tensor = output.log_probs
    return scores
