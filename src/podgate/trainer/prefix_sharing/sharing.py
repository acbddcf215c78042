"""Scoring rows outside a training, and the planner for a model."""

import math
from collections.abc import Sequence
from typing import Any

from trl.trainer.utils import add_fused_lm_head

from podgate.trainer import upstream
from podgate.trainer.encoding import Example, Item, longest
from podgate.trainer.models.base_model import language_model
from podgate.trainer.prefix_sharing import checks
from podgate.trainer.prefix_sharing.forward import Forests, accept_trees
from podgate.trainer.prefix_sharing.passes import Costs, Layout, Planner

SCORING_TOKENS = 4096
# A larger pass keeps no card busier.
MOST_TREE_TOKENS = 16384


def log_probabilities(model: Any, examples: Sequence[Example]) -> list[float]:
    """Each example's log-probability, summed over its labelled tokens, with dropout off."""
    if not examples:
        return []
    inner, width = language_model(model), longest(examples)
    own_forward, forests = inner.forward, Forests(on_a_cpu=model.device.type == "cpu")
    try:
        add_fused_lm_head(inner)
        accept_trees(model, forests)
        scores = checks.fused_scores(model, model.device)
        if not checks.obstacle(model, width):
            dtype = str(inner.get_input_embeddings().weight.dtype).removeprefix("torch.")
            kernels, batches = (
                checks.kernels_for(model, width, may_compile=False),
                checks.telling_rows(model, examples, width),
            )
            checks.first_that_agrees(model, forests, kernels, scores, batches, dtype)
        planner, sums = (
            planner_for(model, examples, forests, max(1, SCORING_TOKENS // width)),
            dict[int, float](),
        )
        for one in planner.plan(examples, range(len(examples))):
            sums.update(
                zip(one.rows, scores([examples[row] for row in one.rows]).sum(dim=1).tolist(), strict=True)
            )
        return [sums[row] for row in range(len(examples))]
    finally:
        inner.forward = own_forward


def planner_for(
    model: Any, items: Sequence[Item], forests: Forests, micro: int, processes: int = 1
) -> Planner:
    """Its forests need no more memory than a padded micro-batch of the longest rows."""
    sequences = micro * len(items[0].sequences)
    # Eager attention keeps a score for every pair of tokens.
    lengths = math.sqrt(sequences) if upstream.attention_of(model) == "eager" else sequences
    costs = Costs.of(
        model.config.get_text_config().hidden_size, cpu=forests.on_a_cpu, dense=forests.kernel == "dense"
    )
    most = forests.most(min(int(lengths * longest(items)), MOST_TREE_TOKENS))
    return Planner(Layout.TREES if forests.kernel else Layout.BY_LENGTH, costs, micro, most, processes)
