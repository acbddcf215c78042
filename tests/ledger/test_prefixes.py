import pytest

from podgate.errors import UsageError
from podgate.ledger.plan import Plan
from podgate.ledger.prefixes import whole_id

RUNS = ["train-ab12345678", "train-ab99999999", "eval-cd12345678"]
MODELS = ["tiny-ab12345678", "tiny-ab12345678-merged"]


@pytest.mark.parametrize(
    ("typed", "whole"),
    [
        ("train-ab1", RUNS[0]),
        ("ab1", RUNS[0]),
        ("e", RUNS[2]),
        ("tiny-ab12345678", MODELS[0]),
        ("tiny-ab12345678-", MODELS[1]),
        *((typed, None) for typed in ("", "%", "b12", "train-ab12345678x")),
    ],
)
def test_a_unique_prefix_stands_for_an_id(typed, whole):
    assert whole_id(typed, RUNS, "model.unknown", MODELS) == whole


def test_an_ambiguous_one_lists_its_matches():
    with pytest.raises(UsageError) as refused:
        whole_id("ab", RUNS, "run.unknown")
    assert refused.value.findings[0].message.splitlines()[1:] == RUNS[:2]


def test_a_prefix_never_picks_a_gate_because_the_other_run_has_none(ledger):
    first = ledger.runs.begin("train", "", "a")
    gate = ledger.gates.open(first.id, Plan(title="t", choices=["approve"], inputs={}))
    assert ledger.gates.get("train-").id == ledger.gates.get("gate-").id == gate.id
    assert ledger.runs.get("t").id == first.id
    second = ledger.runs.begin("train", "", "b")
    for typed, says in [("train-", "start of 2 ids"), (second.id[:-1], "no gate"), ("", "no gate")]:
        with pytest.raises(UsageError, match=says):
            ledger.gates.get(typed)
