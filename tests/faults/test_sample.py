"""A seeded sample of the injected faults, and proof that their checks can fail. `make faults` runs them all."""

import shutil

import pytest
from faults.cases import by_kind, cases_of, check_safe, spread, try_case

pytestmark = pytest.mark.xdist_group("faults")
FOUND = [
    (
        "train",
        ("ledger", "write in attempts.spent < attempts.run_attempt < cells._train_stage", 1, "error"),
        "attach",
    ),
    ("train", ("pod", "jobs.status in jobs.look_at < jobs.follow < context.follow", 1, "error"), "nothing"),
    ("retire-hub", ("pod", "disk.volume in volumes._marker", 3, "lost"), "attach"),
    ("promote", ("hub", "GET info", 9, "error"), "a retry"),
]


@pytest.mark.parametrize(
    ("seed", "name"), list(enumerate(["retire-hub", "sync", "train", "promote", "retire-bucket"]))
)
def test_a_flow_finishes_after_a_fault(bench, scenarios, seed, name):
    case = spread(by_kind(cases_of(bench, scenarios[name])), seed)[0]
    print(case)
    assert try_case(bench, scenarios[name], case)


@pytest.mark.parametrize(("name", "case", "way"), FOUND)
def test_what_once_failed(bench, scenarios, name, case, way):
    assert try_case(bench, scenarios[name], case) == way


def test_an_unlink_before_the_receipt_is_caught(bench, scenarios):
    retire = scenarios["retire-shelf"]
    bench.reset(retire)
    bench.impose(unlink_early=True)
    bench.switch.arm(
        ("ledger", "write in receipts.store < sending.send_and_prove < steps.judged", 1, "death")
    )
    record, _ = bench.run(retire.flow, retire.parameters)
    with pytest.raises(AssertionError, match="went without a receipt"):
        check_safe(bench, retire, record)


def test_a_second_start_is_caught_where_the_pod_has_lost_its_records(bench, scenarios):
    train = scenarios["train"]
    bench.reset(train)
    bench.switch.arm(
        ("ledger", "write in attempts.end < attempts.run_attempt < cells._train_stage", 1, "death")
    )
    _, flow_run = bench.run(train.flow, train.parameters)
    assert bench.switch.fired
    shutil.rmtree(bench.pod / ".podgate/runs")
    record, _ = bench.run(train.flow, train.parameters, flow_run)
    with pytest.raises(AssertionError, match="ran twice"):
        check_safe(bench, train, record)


def test_a_fault_that_never_fires_is_no_pass(bench, scenarios):
    with pytest.raises(AssertionError, match="never fired"):
        try_case(bench, scenarios["train"], ("pod", "no such call", 1, "error"))
