import re

import pytest


def test_conditions_and_seeds_are_crossed_into_every_stage(load):
    pipeline = load("""
stages: [{seed: 9, train: {learning_rate: 0.5}}, dpo]
sweep:
  seeds: [1, 2]
  conditions:
    low: {train.learning_rate: 1e-5}
    high: {train: {learning_rate: 1e-3}}
""")
    assert [
        (cell.name, cell.condition, {(s.recipe.seed, s.recipe.train.learning_rate) for s in cell.stages})
        for cell in pipeline.cells
    ] == [
        ("low-seed1", "low", {(1, 1e-5)}),
        ("low-seed2", "low", {(2, 1e-5)}),
        ("high-seed1", "high", {(1, 1e-3)}),
        ("high-seed2", "high", {(2, 1e-3)}),
    ]
    assert pipeline.cells[0].values == {"condition": "low", "train.learning_rate": "1e-5", "seed": "1"}


@pytest.mark.parametrize(
    ("sweep", "cells"),
    [
        ("{seed: [1, 2]}", [("seed1", ""), ("seed2", "")]),
        ("{adapter.rank: [4, 8]}", [("rank-4", "adapter.rank=4"), ("rank-8", "adapter.rank=8")]),
        ("{adapter: {rank: [4]}}", [("rank-4", "adapter.rank=4")]),
        ("{conditions: [{name: a, adapter: none}, {}]}", [("a", "a"), ("base", "base")]),
    ],
)
def test_names_and_labels(load, sweep, cells):
    assert [(cell.name, cell.condition) for cell in load(f"sweep: {sweep}").cells] == cells


def test_names_are_short_unique_slugs(load):
    models = ["a/b", "a b", "A-b", "é", "x" * 80 + "1", "x" * 80 + "2"]
    names = [cell.name for cell in load(f"sweep: {{base_model: {models}}}").cells]
    assert len({name.lower() for name in names}) == 6
    assert all(re.fullmatch(r"[A-Za-z0-9._-]{1,60}", name) for name in names)


def test_a_condition_can_switch_a_stage_off(load):
    pipeline = load("stages: [sft, dpo]\nsweep: {conditions: {both: , one: {stages.dpo.enabled: false}}}")
    assert ([len(cell.stages) for cell in pipeline.cells], pipeline.off) == ([2, 1], [])


def test_set_changes_or_drops_the_sweep(load, refusal):
    text = "sweep: {seeds: [1, 2]}"
    assert [cell.name for cell in load(text, "sweep.seed=[7]").cells] == ["seed7"]
    assert not load(text, "sweep=").reuses
    assert "the sweep of" in refusal(text, "seed=3")


def test_a_shared_mirror_warns(load):
    assert [f.code for f in load("output_dir: out\nsweep: {seeds: [1, 2]}").findings] == [
        "recipe.shared_output"
    ]


@pytest.mark.parametrize(
    ("sweep", "says"),
    [
        ("{}", "lists of values"),
        ("{seeds: []}", "at least one value"),
        ("{seeds: 3}", "should be a list"),
        ("{seeds: [1, 1]}", "same value twice"),
        ("{seeds: [1], seed: [2]}", "given twice"),
        ("{train.learning_rate: [1e-4, 0.0001]}", "would run the same thing"),
        ("{conditions: [a, b]}", "would run the same thing"),
        ("{train.max_steps: [5], train.epochs: [1, 2]}", "would run the same thing"),
        ("{conditions: {a: {seed: 1}}, seeds: [2, 3]}", "both set `seed`"),
        ("{learning_rate: [0.1, 0.2]}", "Did you mean `train.learning_rate`"),
        ("{sedes: [1, 2]}", "Did you mean `seeds`"),
        ("{train.epoch: [1, 2]}", "Did you mean `epochs`"),
        ("{status: [active, template]}", "cannot be swept"),
        (f"{{seeds: {list(range(501))}, adapter.rank: [1, 2]}}", "1,002 cells"),
    ],
)
def test_refusals(refusal, sweep, says):
    assert says in refusal(f"sweep: {sweep}")
