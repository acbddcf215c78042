import hashlib
import json

import pytest

from podgate.evaluation.exam import read_exam
from podgate.evaluation.verdict import gain_of, interval, judge, verdict_of
from podgate.ledger.evaluations import Evaluation, Marks, Subject
from podgate.recipes.promotion import Promotion
from podgate.training.metrics import means, needless

METRIC = "decision_accuracy"
RULES = {"metric": METRIC, "margin": 0.02, "floors": {}, "max_family_drop": 0.05}


def subject(values, per_group=1, metric=METRIC, family=lambda row: "all", **more):
    rows = [
        Marks(line=n, group=n // per_group, family=family(n), scores={metric: value}, **more)
        for n, value in enumerate(values)
    ]
    return Subject(name="m", latency=None, rows=rows)


def evaluation(before, after, incumbent=None, **shape):
    subjects = {"base": subject(before, **shape), "candidate": subject(after, **shape)}
    subjects |= {"incumbent": subject(incumbent, **shape)} if incumbent else {}
    names = dict.fromkeys(("run_id", "track", "exam", "eval_sha256", "candidate", "base_model"), "x")
    return Evaluation(**names, incumbent=incumbent and "old", conditions={}, subjects=subjects)


def objections(found, **changes):
    rules = Promotion(**{**RULES, **changes})
    findings = list(judge(found, rules, gain_of(found, rules.metric)))
    return verdict_of(findings), [finding.code.removeprefix("promotion.") for finding in findings]


def test_the_bound_is_that_of_a_binomial():
    # Of 100 draws at one half, 41 or fewer come up 4.4% of the time, and 42 or fewer 6.7%.
    assert interval([1] * 50 + [0] * 50, range(100), "greater")[0] == pytest.approx(0.42)


def test_paraphrases_are_not_counted_as_evidence():
    before, after = [0] * 200, [1] * 20 + [0] * 180
    assert objections(evaluation(before, after)) == ("wins", [])
    assert objections(evaluation(before, after, per_group=10)) == ("loses", ["margin"])


def test_pairs_show_a_small_steady_gain_that_two_intervals_would_hide():
    before = [n / 40 for n in range(40)]
    assert objections(evaluation(before, [value + 0.03 for value in before])) == ("wins", [])
    assert objections(evaluation(before, [value + 0.02 for value in before])) == ("loses", ["margin"])


def test_under_twenty_groups_the_result_is_unknown():
    assert objections(evaluation([0] * 190, [1] * 190, per_group=10)) == ("unknown", ["too_few"])
    assert objections(evaluation([0] * 20, [1] * 20)) == ("wins", [])


def test_the_incumbent_is_the_one_to_beat():
    assert objections(evaluation([0] * 30, [1] * 30, incumbent=[1] * 30)) == ("loses", ["margin"])


def test_one_fallen_family_blocks_a_win_and_its_rows_are_named():
    found = evaluation([1] * 2 + [0] * 58, [0] + [1] * 59, family=lambda row: "rare" if row < 2 else "usual")
    assert objections(found) == ("loses", ["family"])
    assert objections(found, max_family_drop=0.5) == ("wins", [])
    assert [new.line for _, new in gain_of(found, METRIC).worse] == [0]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"margin": None}, ("unknown", ["no_rule"])),
        ({"floors": None}, ("unknown", ["no_rule"])),
        ({"max_family_drop": None}, ("unknown", ["no_rule"])),
        ({"floors": {"valid_json": 0.5}}, ("unknown", ["unmeasured"])),
        ({"metric": "exact_match"}, ("unknown", ["unmeasured"])),
        ({"floors": {METRIC: 0.95}}, ("loses", ["floor"])),
        ({"floors": {METRIC: 0.9}}, ("wins", [])),
    ],
)
def test_a_missing_rule_or_value_is_no_pass(changes, expected):
    assert objections(evaluation([0] * 30, [1] * 27 + [0] * 3), **changes) == expected


def test_for_a_loss_lower_is_better_and_other_tokens_do_not_compare():
    found = evaluation([2.0] * 20, [1.0] * 20, metric="loss", tokens=5)
    assert objections(found, metric="loss", floors={"eval_loss": 1.5}) == ("wins", [])
    assert objections(found, metric="loss", floors={"loss": 0.5}) == ("loses", ["floor"])
    found.subjects["candidate"].rows[3].tokens = 4
    assert objections(found, metric="loss") == ("unknown", ["unmeasured"])


def test_precision_and_recall():
    pairs = [("call", "call"), ("call", "call"), ("call", None), ("clarify", "call")]
    rows = [Marks(line=0, group=0, family="", scores={}, expected=a, decided=b) for a, b in pairs]
    assert means(rows) == pytest.approx({"recall_call": 2 / 3, "recall_clarify": 0, "precision_call": 2 / 3})


@pytest.mark.parametrize(("target", "said"), [(0.5, 1), (0.6, 0), (None, 0)])
def test_a_base_that_meets_the_target_needs_no_training(target, said):
    assert len(list(needless(Promotion(metric=METRIC, target=target), subject([0, 1])))) == said


def exam(tmp_path, rows):
    lines = [
        {
            "line": line,
            "messages": [{"role": "user", "content": text}, {"role": "assistant", "content": "ok"}],
        }
        | ({"group_id": group} if group else {})
        for line, (text, group) in enumerate(rows, 1)
    ]
    content = "".join(json.dumps(line) + "\n" for line in lines).encode()
    path = tmp_path / f"{hashlib.sha256(content).hexdigest()}.jsonl"
    path.write_bytes(content)
    return read_exam(path, 0.6)


def test_groups_join_ids_repeats_and_paraphrases_without_an_id(tmp_path):
    rows = [
        ("Book a ferry", "a"),
        ("I need a boat", "a"),
        ("book a  ferry", "b"),
        ("What will the weather be like in Oslo tomorrow morning", None),
        ("What will the weather be like in Oslo tomorrow morning then", None),
        ("Set an alarm", None),
    ]
    found = exam(tmp_path, rows)
    assert [question.group for question in found.questions.values()] == [0, 0, 0, 1, 1, 2]
    assert exam(tmp_path, rows[::-1]).identity == found.identity != exam(tmp_path, rows[1:]).identity
