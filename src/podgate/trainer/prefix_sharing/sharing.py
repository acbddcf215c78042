"""Whether a model can compute shared prefixes once, and whether that pays."""

import dataclasses
import inspect
import math
import statistics
from collections.abc import Sequence
from typing import Any

import torch
from trl.trainer.utils import add_fused_lm_head

from podgate.trainer import upstream
from podgate.trainer.encoding import Example, Item, longest
from podgate.trainer.models.base_model import batch_of, language_model
from podgate.trainer.prefix_sharing.passes import Costs, Layout, Planner, sampled_steps
from podgate.trainer.prefix_sharing.tree import Tree, accept_trees

LEAST_SAVING = 0.15
# The mask grows with the square of a tree. At this size it takes 512 MiB in half precision.
MOST_TREE_TOKENS = 16384
# On the mean difference of the tokens' log-probabilities, as a part of their mean size or of 1.
TOLERANCES = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 3e-2}
BRANCHING_TOKENS = 24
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
        if obstacle(model, examples) or disagreement(model, branching_rows(examples), dtype):
            planner = dataclasses.replace(planner, layout=Layout.BY_LENGTH)
        sums: dict[int, float] = {}
        for one in planner.plan(examples, range(len(examples))):
            batch = [examples[row] for row in one.rows]
            scores = _scores(model, batch, shared=planner.layout is Layout.TREES)
            sums.update(zip(one.rows, scores.sum(dim=1).tolist(), strict=True))
        return [sums[row] for row in range(len(examples))]
    finally:
        inner.forward = own_forward


def planner_for(model: Any, items: Sequence[Item], micro: int, processes: int = 1) -> Planner:
    """Its trees need no more memory than a padded micro-batch of the longest rows."""
    config = model.config.get_text_config()
    sequences = micro * len(items[0].sequences)
    # Eager attention keeps a score for every pair of tokens.
    lengths = math.sqrt(sequences) if upstream.attention_of(model) == "eager" else sequences
    costs = Costs.of(config.hidden_size, cpu=model.device.type == "cpu")
    return Planner(
        Layout.TREES, costs, micro, min(int(lengths * longest(items)), MOST_TREE_TOKENS), processes
    )


def obstacle(model: Any, items: Sequence[Item]) -> str | None:
    """Why the model cannot take these rows as trees."""
    model, width = language_model(model), longest(items)
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or getattr(config, "block_types", None) or [])
    window = getattr(config, "sliding_window", None) if "sliding_attention" in kinds or not kinds else None
    if kinds - {"full_attention", "sliding_attention"}:
        return "the model has recurrent, chunked or sparse layers"
    if window and window < width:
        return "the model has sliding windows"
    if (attention := upstream.attention_of(model)) not in ("sdpa", "eager"):
        return f"{attention} takes no tree mask"
    positioned = "position_ids" in inspect.signature(model.base_model.forward).parameters
    if getattr(config, "alibi", False) or not positioned:
        return "the model takes no position ids"
    # Such code may apply a window or a bias by a token's place in the pass.
    if upstream.has_own_attention(model):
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


def saving(trees: Planner, items: Sequence[Item], batch_size: int) -> float:
    """The part of a run's tokens that trees leave out, or 0 if padded batches would be as fast."""
    steps = sampled_steps(len(items), batch_size)
    padded = dataclasses.replace(trees, layout=Layout.BY_LENGTH)
    costs = [statistics.fmean(way.step_cost(items, rows) for rows in steps) for way in (trees, padded)]
    run = sum(one.tokens for rows in steps for passes in trees.everyones(items, rows) for one in passes)
    given = sum(len(side.input_ids) for rows in steps for row in rows for side in items[row].sequences)
    return 1 - run / given if costs[0] < costs[1] else 0.0


def branching_rows(items: Sequence[Item]) -> list[Example]:
    """Three short rows that branch early, so that a leak between branches or a wrong position shows."""
    start = items[0].sequences[0].input_ids[:BRANCHING_TOKENS]
    end = items[-1].sequences[-1].input_ids[-BRANCHING_TOKENS:]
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
    tree, training = Tree.of([example.input_ids for example in examples]) if shared else None, model.training
    try:
        with torch.no_grad():
            output = model.eval()(**batch_of(examples, model.device), fused_lm_head=True, tree=tree)
    finally:
        model.train(training)
    scores: torch.Tensor = output.log_probs
    return scores
