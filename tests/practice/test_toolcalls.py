import json
from collections import Counter
from difflib import SequenceMatcher

import pytest

from podgate.practice.toolcalls import SYSTEM, generate, preferences

DATA = generate()


def requests(split):
    return [row["messages"][1]["content"] for row in DATA[split]]


def test_it_is_the_same_every_time():
    assert generate() == DATA


@pytest.mark.parametrize(("split", "rows", "groups"), [("train", 192, 96), ("eval", 48, 24)])
def test_rows_are_distinct_and_balanced(split, rows, groups):
    assert len(set(requests(split))) == len({row["example_id"] for row in DATA[split]}) == rows
    assert len({row["lineage_group_id"] for row in DATA[split]}) == groups
    assert Counter(row["decision"] for row in DATA[split]) == dict.fromkeys(
        ["call", "no_tool", "clarify", "unsupported"], rows // 4
    )


def test_no_eval_request_resembles_a_training_request():
    for held_out in requests("eval"):
        for seen in requests("train"):
            likeness = SequenceMatcher(None, held_out.lower().split(), seen.lower().split()).ratio()
            assert likeness < 0.5, (held_out, seen)


def test_answers_follow_the_format_and_use_only_what_was_said():
    keys = {"call": ["tool", "arguments"], "no_tool": [], "clarify": ["reason_code"]}
    for row in DATA["train"] + DATA["eval"]:
        assert [message["role"] for message in row["messages"]] == ["system", "user", "assistant"]
        assert row["provenance"]["source"] == "generated"
        answer = json.loads(row["messages"][2]["content"])
        assert answer["decision"] == row["decision"]
        assert list(answer) == ["decision", *keys.get(row["decision"], ["reason_code"])]
        for name, value in answer.get("arguments", {}).items():
            assert f"{answer['tool']}({name})" in SYSTEM
            assert str(value) in row["messages"][1]["content"]


def test_the_rejected_answer_has_another_decision():
    for row in preferences():
        chosen, rejected = (
            json.loads(row[side][0]["content"])["decision"] for side in ("chosen", "rejected")
        )
        assert row["decision"] == chosen != rejected
