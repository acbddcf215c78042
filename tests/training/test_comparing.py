import json
import math

import pytest

from podgate.training.comparing import Result, compare


def result(seed, loss, rate=0.1, **changes):
    given = {
        "run": f"r{seed}",
        "cell": "",
        "condition": "",
        "stage": "",
        "seed": seed,
        "status": "done",
        "method": "sft",
        "base_model": "lab/small",
        "batch_size": 8,
        "data": {"train": "a" * 64},
        "libraries": {"torch": "2.1"},
        "settings": {
            "name": "track",
            "seed": seed,
            "job_name": f"job{seed}",
            "train": {"learning_rate": rate},
        },
        "measures": {"final_loss": loss},
    }
    return Result(**given | changes)


def groups(comparison):
    return [(g["label"], g["n"], g["measures"]["final_loss"]["mean"]) for g in comparison.data["groups"]]


def codes(comparison):
    return [finding.code for finding in comparison.findings]


def test_seeds_of_separate_runs_form_a_group():
    comparison = compare([result(1, 1.0), result(2, 3.0), result(3, 5.0, rate=0.2)])
    assert groups(comparison) == [("train.learning_rate=0.1", 2, 2), ("train.learning_rate=0.2", 1, 5)]
    spreads = [group["measures"]["final_loss"]["std"] for group in comparison.data["groups"]]
    assert spreads == [pytest.approx(math.sqrt(2)), None]
    assert [row[-1] for row in comparison.sections[1].rows] == ["2 ± 1.4", "5"]
    assert comparison.findings == []


def test_conditions_label_their_groups():
    assert groups(compare([result(1, 1.0, condition="a"), result(1, 2.0, condition="b")])) == [
        ("a", 1, 1),
        ("b", 1, 2),
    ]


@pytest.mark.parametrize(
    ("other", "n", "code"),
    [
        (result(2, 9.0, status="failed"), 1, "compare.left_out"),
        (result(1, 9.0, run="again"), 1, "compare.same_seed"),
        (result(2, math.nan), 2, "compare.missing"),
    ],
)
def test_what_a_mean_leaves_out_is_said(other, n, code):
    comparison = compare([result(1, 1.0), other])
    assert (groups(comparison), codes(comparison)) == ([("track", n, 1)], [code])
    json.dumps(comparison.data, allow_nan=False)


def test_a_stage_is_told_apart_by_those_before_it():
    stages = [
        result(seed, 1.0, rate=rate if stage == "one" else 0.5, stage=stage)
        for seed, rate in ((1, 0.1), (2, 0.2))
        for stage in ("one", "two")
    ]
    assert [group["n"] for group in compare(stages).data["groups"]] == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"batch_size": 16}, "compare.batch"),
        ({"data": {"train": "b" * 64}}, "compare.data"),
        ({"libraries": {"torch": "2.2"}}, "compare.libraries"),
    ],
)
def test_unlike_runs_of_a_stage_warn(changes, code):
    assert codes(compare([result(1, 1.0), result(2, 2.0, **changes)])) == [code]
    assert codes(compare([result(1, 1.0), result(2, 2.0, stage="other", **changes)])) == []


def test_other_data_is_another_group():
    comparison = compare([result(1, 1.0), result(2, 2.0, data={"train": "b" * 64})])
    assert groups(comparison) == [("train data=aaaaaaaaaa", 1, 1), ("train data=bbbbbbbbbb", 1, 2)]
