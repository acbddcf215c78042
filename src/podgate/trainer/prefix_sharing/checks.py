"""Whether a model takes forests at all, and whether it gives the same numbers with each kernel."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from podgate.trainer import upstream
from podgate.trainer.encoding import Example, Item
from podgate.trainer.models.base_model import batch_of, language_model
from podgate.trainer.prefix_sharing.forward import Forests, attention_dtype, windows_of
from podgate.trainer.prefix_sharing.kernels import KERNELS, NO_WINDOW, Dense, bucket
from podgate.trainer.prefix_sharing.tree import Tree
from podgate.trainer.problems import one_line

# The dense mask grows with the square of a forest. At this size it takes 512 MiB in half precision.
MOST_DENSE_TOKENS = 16384
# On the mean difference of the tokens' log-probabilities, as a part of their mean size or of 1.
TOLERANCES = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 3e-2}
BRANCHING_TOKENS = 24

# A model's log-probabilities of some examples' labels, under whatever kernel is set.
Scores = Callable[[Sequence[Example]], Tensor]


def obstacle(model: Any, width: int) -> str | None:
    """Why the model cannot take rows of up to this length as forests."""
    model = language_model(model)
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or getattr(config, "block_types", None) or [])
    if kinds - {"full_attention", "sliding_attention"}:
        return "the model has recurrent, chunked or sparse layers"
    if (attention := upstream.attention_of(model)) not in ("sdpa", "eager"):
        return f"{attention} takes no tree mask"
    positioned = "position_ids" in inspect.signature(model.base_model.forward).parameters
    if getattr(config, "alibi", False) or not positioned:
        return "the model takes no position ids"
    # Such code may apply a window or a bias by a token's place in the pass.
    if upstream.has_own_attention(model):
        return "the model has attention code of its own"
    return "the model rescales positions by a batch's length" if rescales_positions(model, width) else None


def rescales_positions(model: Any, width: int) -> bool:
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") not in ("dynamic", "longrope"):
        return False
    return bool(width > rope.get("original_max_position_embeddings", config.max_position_embeddings))


def kernels_for(model: Any, row_tokens: int, *, may_compile: bool) -> list[str]:
    """The fastest first."""
    dense = ["dense"] * (row_tokens <= MOST_DENSE_TOKENS)
    if upstream.attention_of(model) != "sdpa":
        return dense
    config = model.config.get_text_config()
    drops = any(getattr(config, name, 0) for name in ("attention_dropout", "attn_pdrop"))
    return ["flex"] * (may_compile and not drops) + ["stripes", *dense]


def telling_rows(model: Any, items: Sequence[Item], width: int) -> list[list[Example]]:
    """Short rows that branch early or share nothing, so that a leak or a wrong position shows. Then one past any window."""
    start = items[0].sequences[0].input_ids[:BRANCHING_TOKENS]
    end = items[-1].sequences[-1].input_ids[-BRANCHING_TOKENS:]
    batches = [[start, start[:4] + end[4:], start[:2] + end[:1:-1], end[::-1]]]
    if (window := min(windows_of(model.config.get_text_config()).values())) < width:
        tokens = max((side.input_ids for item in items for side in item.sequences), key=len)
        batches.append([(tokens * (width // len(tokens) + 1))[: min(width, 2 * window)]])
    return [[Example(row, row) for row in batch] for batch in batches]


def first_that_agrees(
    model: Any,
    forests: Forests,
    kernels: list[str],
    scores: Scores,
    batches: list[list[Example]],
    dtype: str,
    agreed: Callable[[Any], Any] = lambda own: own,
) -> list[str]:
    """Sets `forests.kernel`, to None if none does. Returns what was wrong with those that were passed over."""
    forests.kernel, faults = None, list[str]()
    plain = list(map(scores, batches))
    for kernel in kernels:
        forests.kernel = kernel
        fault = agreed(
            fault_of(lambda: _kernel_difference(model, str(forests.kernel), plain[0].device), dtype)
        )
        fault = fault or agreed(
            fault_of(lambda: difference(plain, list(map(scores, batches)), batches), dtype)
        )
        if not fault:
            return faults
        faults.append(f"{kernel} {fault}")
    forests.kernel = None
    return faults


def fused_scores(model: Any, device: torch.device) -> Scores:
    """For a model that accepts trees, with dropout off."""

    def scores(examples: Sequence[Example]) -> Tensor:
        with evaluating(model):
            found: Tensor = model(**batch_of(examples, device), fused_lm_head=True).log_probs
        return found

    return scores


@contextlib.contextmanager
def evaluating(model: Any) -> Iterator[None]:
    training = model.training
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        model.train(training)


def difference(plain: list[Tensor], other: list[Tensor], batches: list[list[Example]]) -> float:
    """Of the batch that differs most."""
    parts = [
        (one - two).abs().sum() / one.abs().sum().clamp(min=sum(example.labelled for example in batch))
        for one, two, batch in zip(plain, other, batches, strict=True)
    ]
    return float(torch.stack(parts).max())


def fault_of(measure: Callable[[], float], dtype: str) -> str | None:
    try:
        found = measure()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # A compiler fails in every way.
        return f"failed ({one_line(error)[:120]})"
    return None if found <= TOLERANCES[dtype] else f"differed by {found:.2g}"


def _kernel_difference(model: Any, name: str, device: torch.device) -> float:
    """From the dense kernel, forwards and backwards, on random heads of the model's shape. No weight is touched."""
    if name == "dense":
        return 0
    config, dtype = model.config.get_text_config(), attention_dtype(model, device)
    heads = config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    rows = [[0] * 270 + [1] * 30, [0] * 260 + [2] * 50, [3] * 33]
    tree, draw = Tree.of([Example(row, row) for row in rows], bucket), torch.Generator().manual_seed(0)
    counts = (heads, *[getattr(config, "num_key_value_heads", None) or heads] * 2, heads)
    *given, weights = (
        torch.randn(1, count, len(tree), width, generator=draw).to(device, dtype) for count in counts
    )
    parts = []
    for window in (NO_WINDOW, 150):
        results = []
        for kind in (Dense, KERNELS[name]):
            with torch.enable_grad():
                query, key, value = leaves = [one.clone().requires_grad_() for one in given]
                output = kind(tree, window, device, dtype)(query, key, value, None, 0.0)
                results.append([output.detach(), *torch.autograd.grad(output, leaves, weights)])
        parts += [
            (one - other).float().norm() / one.float().norm() for one, other in zip(*results, strict=True)
        ]
    return float(torch.stack(parts).max())
