import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podgate.training.curves import loss_rating, telemetry

FALLING = [0.5 + 2 * 0.9**step for step in range(60)]


def noisy(curve, spread, seed):
    noise = random.Random(seed)
    return [loss * noise.lognormvariate(0, spread) for loss in curve]


@pytest.mark.parametrize(
    ("train", "dev", "health"),
    [
        ([], [], 0),
        ([2, 1, None], [], 0),
        ([2, 1, math.nan], [], 0),
        ([2, 1, -math.inf], [], 0),
        ([2, 1], [None], 0),
        ([2, None, 1], [], 0.5),
        ([0.3], [], 0.5),
        ([0, 0, 0], [], 0.25),
        ([0.1] * 37, [], 0.25),
        ([2, 1, 0], [], 1),
        ([-1, -2, -3], [], 1),
        ([2, 1.7], [], 0.625),
        ([2, 1], [1.5], 0.9),
        ([2, 1], [1.0, 2.0], 0.2),
    ],
)
def test_known_values(train, dev, health):
    assert loss_rating(train, dev) == pytest.approx(health)


@pytest.mark.parametrize(
    "train",
    [
        [1, 1.0001],
        [-3, -2, -1],
        [0, 0, 1],
        [2, 1, 0.5, 1.5],
        FALLING + [0.5 + step / 40 for step in range(40)],
        FALLING + [0.5] * 900 + [4],
        noisy([1 + step / 200 for step in range(200)], 0.2, 0),
    ],
)
def test_a_loss_that_climbs(train):
    assert loss_rating(train) < 0.3


@pytest.mark.parametrize("steps", [20, 60, 2000])
def test_noise_is_not_a_climb(steps):
    curve = [0.5 + 2 * math.exp(-6 * step / steps) for step in range(steps)]
    assert min(loss_rating(noisy(curve, 0.25, seed)) for seed in range(30)) >= 0.7


@given(st.lists(st.floats() | st.none()), st.lists(st.floats() | st.none()))
def test_health_is_from_0_to_1(train, dev):
    assert 0 <= loss_rating(train, dev) <= 1


def test_telemetry():
    assert telemetry("sft", [2, math.inf, 0.05], 0.5) == {
        "mode": "sft",
        "steps": 3,
        "initial_loss": 2,
        "final_loss": 0.05,
        "loss_history": [2, None, 0.05],
        "converged_below": 0.1,
        "converged": True,
        "health": 0.5,
    }
    assert not telemetry("sft", [0.01, None], 0)["converged"]
    assert telemetry("sft", [], 0)["final_loss"] is None
    assert not telemetry("grpo", [0.01], 1)["converged"]
    assert telemetry("command", [0.01], 1)["converged"]
