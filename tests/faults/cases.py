"""List the cases from a clean run, and judge one."""

import collections
import contextlib
import fcntl
import itertools
import random
import sqlite3

MODES = ("error", "death", "lost")


def cases_of(bench, scenario):
    """(seam, name, ordinal, mode) for each operation of a clean run. A read whose reply is lost is its error."""
    bench.reset(scenario)
    record, _ = bench.run(scenario.flow, scenario.parameters)
    assert record.status == "done", record.findings
    check_end(bench, scenario, record)
    return [
        (seam, name, ordinal, mode)
        for seam, name, ordinal in sorted(bench.switch.operations)
        for mode in MODES
        if not (seam == "ledger" and name.startswith("read") and mode == "lost")
    ]


def spread(groups, seed):
    """One of each group in turn, so that any beginning is an even sample."""
    chance = random.Random(seed)
    shuffled = [chance.sample(group, len(group)) for group in chance.sample(groups, len(groups))]
    return [item for turn in itertools.zip_longest(*shuffled) for item in turn if item]


def by_kind(cases):
    groups = collections.defaultdict(list)
    for case in cases:
        groups[case[0], case[3]].append(case)
    return list(groups.values())


def try_case(bench, scenario, case):
    """Returns what it took to finish."""
    bench.reset(scenario)
    bench.switch.arm(case)
    record, flow_run = bench.run(scenario.flow, scenario.parameters)
    if not bench.switch.fired:
        bench.settle()
    assert bench.switch.fired, "the fault never fired"
    spent = record and bench.ledger.gates.operation(record.id)
    approved = record and bench.ledger.gates.of_run(record.id)
    way = finish(bench, scenario, record, flow_run)
    if approved and approved.decision and not spent and case[0] in ("pod", "ledger", "hub", "s3"):
        assert approved.status != "void", f"a passing error voided the approval: {record.findings}"
    seam, name, _, mode = case
    refused = (seam, mode) == ("pod", "error") and not name.startswith("jobs.status")
    # A sync's closing audit comes after all of its work, and fails for a pod that it cannot see.
    refused |= scenario.flow == "sync" and name.startswith("facts.gather")
    if seam in ("pod", "ledger", "own-file") and (mode == "death" or (spent and not refused)):
        assert way in ("nothing", "attach"), f"work that may be going on was given up, and took {way}"
    return way


def finish(bench, scenario, record, flow_run):
    """Go on as the product says: the same flow run again, and a new one only where that has ended for good."""
    way = "nothing"
    check_safe(bench, scenario, record)
    if not record or record.status != "done":
        way = "attach" if not record or record.status in ("running", "waiting") else "a retry"
        record, _ = bench.run(scenario.flow, scenario.parameters, flow_run)
        check_safe(bench, scenario, record)
    if record.status != "done":
        assert record.status in ("failed", "blocked"), f"the run stays {record.status}: {record.findings}"
        assert has_ended_for_good(bench, record), f"a retry did not finish: {record.findings}"
        way, (record, _) = "a new run", bench.run(scenario.flow, scenario.parameters)
    assert record.status == "done", f"{way} did not finish: {record.findings}"
    check_end(bench, scenario, record)
    return way


def has_ended_for_good(bench, record):
    """Its approval is void, its training has failed, or its deletion has ended and named what stays."""
    if any("retire again" in finding.fix for finding in record.findings):
        return True
    attempts = [tried[-1] for tried in bench.ledger.attempts.of_run(record.id).values()]
    gate = bench.ledger.gates.of_run(record.id)
    return (gate and gate.status == "void") or any(
        one.ending and one.ending.status == "failed" for one in attempts
    )


def check_safe(bench, scenario, record):
    scenario.check_safe(bench)
    assert not record or "internal" not in [f.code for f in record.findings], f"unhandled: {record.findings}"
    folders = [folder for _, folder in bench.jobs]
    assert len(folders) == len(set(folders)), "a job ran twice"
    with contextlib.closing(
        sqlite3.connect(bench.workspace.root / ".podgate/ledger.db", timeout=60)
    ) as ledger:
        bought = ledger.execute("SELECT gate_id FROM operations ORDER BY 1").fetchall()
        spent = "SELECT id FROM gates JOIN decisions ON id = gate_id WHERE status = 'spent' ORDER BY 1"
        assert bought == ledger.execute(spent).fetchall(), "operations and spent approvals differ"
    if record and record.status == "done":
        scenario.check_done(bench, record)


def check_end(bench, scenario, record):
    bench.settle()
    check_safe(bench, scenario, record)
    assert not bench.ledger.runs.open(), "a run is left open"
    for path in bench.world.glob("locks/" + "?" * 32):
        with path.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
