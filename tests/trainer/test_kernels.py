"""Each kernel against attention within each row alone."""

import random

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from podgate.trainer.encoding import Example
from podgate.trainer.prefix_sharing import kernels
from podgate.trainer.prefix_sharing.kernels import BLOCK, NO_WINDOW
from podgate.trainer.prefix_sharing.tree import Tree

CPU, WINDOWS = torch.device("cpu"), [NO_WINDOW, 200, 3]


def rows_of(seed):
    """Each goes on from some part of an earlier one, which may be all of it or nothing."""
    draw, rows = random.Random(seed), [[]]
    for _ in range(7):
        start = draw.choice(rows)
        shared = draw.choice([0, len(start), draw.randint(0, len(start))])
        rows.append(start[:shared] + draw.choices(range(999), k=draw.choice([2, 40, 300])))
    return [Example(row, row) for row in [*rows[1:], rows[1]]]


def paths_of(tree, rows):
    """Found by the rows' own tokens and the nodes' depths."""
    nodes, prefix = {}, []
    for node, (token, depth) in enumerate(zip(tree.tokens.tolist(), tree.depths.tolist(), strict=True)):
        prefix = [*prefix[:depth], token]
        nodes.setdefault(tuple(prefix), node)
    return [[nodes[tuple(row.input_ids[: end + 1])] for end in range(len(row.input_ids))] for row in rows]


def assert_as_each_row_alone(name, seed, window):
    rows = rows_of(seed)
    tree = Tree.of(rows, kernels.bucket)
    torch.manual_seed(seed)
    given = [torch.randn(1, heads, len(tree), 16) for heads in (4, 2, 2)]
    found = kernels.KERNELS[name](tree, window, CPU, torch.float32)(*given, None, 0.0)
    for path in paths_of(tree, rows):
        seen = torch.ones(len(path), len(path), dtype=torch.bool).tril().triu(1 - window)
        alone = scaled_dot_product_attention(*(one[:, :, path] for one in given), seen, enable_gqa=True)
        torch.testing.assert_close(found[:, :, path], alone, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["dense", "stripes"])
@pytest.mark.parametrize("window", WINDOWS)
def test_a_node_attends_as_in_its_own_row(name, window):
    for seed in range(4):
        assert_as_each_row_alone(name, seed, window)


@pytest.mark.slow
def test_so_it_does_in_compiled_flex_attention():
    for window in WINDOWS:
        assert_as_each_row_alone("flex", 0, window)


@pytest.mark.parametrize("window", WINDOWS)
def test_flex_attention_is_given_every_block_that_attends_and_few_others(window):
    for seed in range(8):
        tree = Tree.of(rows_of(seed), kernels.bucket)
        nodes = torch.arange(len(tree))
        seen = tree.sees(nodes[:, None], nodes, window).view(len(tree) // BLOCK, BLOCK, -1, BLOCK)
        (some, every), needed = kernels.blocks_of(tree, window), seen.any(3).any(1)
        assert torch.equal(every, seen.all(3).all(1))
        assert torch.equal(some, needed) if window == NO_WINDOW else not (needed & ~some).any()
        assert torch.equal(
            kernels.Blocks(tree, window, CPU, torch.float32).mask.to_dense()[0, 0].bool(), some
        )


def test_stripes_leave_out_what_no_node_sees():
    rows = [Example([first] * 500, [first] * 500) for first in range(4)]
    given = [torch.randn(1, 1, 2000, 8)] * 3
    with torch.profiler.profile(record_shapes=True) as profile:
        kernels.Stripes(Tree.of(rows), NO_WINDOW, CPU, torch.float32)(*given, None, 0.0)
    calls = [event for event in profile.events() if event.name == "aten::scaled_dot_product_attention"]
    assert [(call.input_shapes[0][2], call.input_shapes[1][2]) for call in calls] == [(500, 500)] * 4


def test_sizes_fall_into_few_buckets_that_waste_little():
    sizes = {nodes: kernels.bucket(nodes) for nodes in range(1, 16385)}
    assert len(set(sizes.values())) == 24
    assert all(
        size % BLOCK == 0 and nodes <= size < max(nodes + BLOCK, 1.25 * nodes)
        for nodes, size in sizes.items()
    )


def test_padding_on_either_side_is_left_out_and_labels_keep_their_columns():
    tokens, real = torch.tensor([[0, 5, 6, 7], [5, 6, 8, 0]]), torch.tensor([[0, 1, 1, 1], [1, 1, 1, 0]])
    tree = Tree.of_batch(tokens, real, torch.tensor([[-100, -100, 6, 7], [-100, 6, 8, -100]]))
    assert (tree.tokens.tolist(), tree.sources.tolist(), tree.targets.tolist()) == (
        [5, 6, 7, 8],
        [0, 1, 1],
        [6, 7, 8],
    )
    assert tree.labels.T.tolist() == [[0, 2, 0], [0, 3, 1], [1, 1, 0], [1, 2, 2]]
