import contextlib
import sqlite3
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from podgate.errors import PodgateError
from podgate.ledger import tables
from podgate.ledger.database import Database
from podgate.ledger.ledger import Ledger
from podgate.ledger.plan import Plan

PLAN = Plan(title="Do it", choices=["approve"], inputs={"data": {"train": "aa"}}, context={"seconds": 1})


def gate_of(ledger, flow_run="one"):
    return ledger.gates.open(ledger.runs.begin("train", "recipe", flow_run).id, PLAN)


def approved(ledger):
    gate = gate_of(ledger)
    return ledger.gates.decide(gate, gate.label("approve"), "ada")


def test_the_migrations_make_the_tables(ledger, url):
    with sa.create_engine(url).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def pin(url, key):
    return Ledger(url).host_keys.pin("pod1", key)


def test_processes_that_race_to_a_new_ledger_agree(url):
    with ProcessPoolExecutor(4, mp_context=get_context("fork")) as pool:
        assert len(set(pool.map(pin, [url] * 4, "abcd"))) == 1


def test_a_newer_or_damaged_ledger_is_refused(tmp_path):
    Ledger(url := f"sqlite:///{tmp_path}/ledger.db")
    with contextlib.closing(sqlite3.connect(tmp_path / "ledger.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(PodgateError, match="Upgrade podgate"):
        Ledger(url)
    (tmp_path / "ledger.db").write_bytes(b"x" * 4096)
    with pytest.raises(PodgateError, match="not a database"):
        Ledger(url)


def test_of_racing_decisions_one_counts(ledger):
    gate = gate_of(ledger)

    def decide(number):
        with contextlib.suppress(PodgateError):
            return ledger.gates.decide(gate, gate.label(gate.choices[number % 2]), str(number)).decision

    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(decide, range(8)))
    assert ledger.gates.get(gate.id).decision == winner


def test_racing_spenders_get_the_one_operation(ledger, url):
    gate = approved(ledger)
    fresh = [PLAN.model_copy(update={"context": {"seconds": n}}) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        operations = list(pool.map(lambda plan: ledger.gates.spend(gate, plan), fresh))
    assert all(operation == operations[0] for operation in operations)
    assert len(Database(url).rows(tables.operations.select())) == 1


def test_the_database_itself_refuses_an_operation_without_a_decision(ledger, url):
    gate = gate_of(ledger)
    with pytest.raises(sa.exc.IntegrityError):
        Database(url).insert_once(
            tables.operations, run_id=gate.run_id, gate_id=gate.id, plan={}, created_at=0
        )


def test_a_changed_input_voids_the_approval_for_good(ledger):
    gate = approved(ledger)
    with pytest.raises(PodgateError, match=r"changed after the plan was shown: data\.train"):
        ledger.gates.spend(gate, PLAN.model_copy(update={"inputs": {"data": {"train": "bb"}}}))
    with pytest.raises(PodgateError, match="no longer waiting"):
        ledger.gates.spend(gate, PLAN)
    assert ledger.gates.operation(gate.run_id) is None


@pytest.mark.parametrize("state", ["unanswered", "rejected", "cancelled"])
def test_only_a_live_approval_can_be_spent(ledger, state):
    gate = gate_of(ledger)
    if state != "unanswered":
        ledger.gates.decide(gate, gate.label("reject" if state == "rejected" else "approve"), "ada")
    if state == "cancelled":
        ledger.runs.update(gate.run_id, "cancelled")
    with pytest.raises(PodgateError):
        ledger.gates.spend(gate, PLAN)
    assert ledger.gates.operation(gate.run_id) is None


def test_an_answer_names_its_gate_even_where_two_plans_are_the_same(ledger):
    first, second = gate_of(ledger, "one"), gate_of(ledger, "two")
    assert first.digest == second.digest
    for label, by in [(first.label("approve"), "ada"), ("approve", "ada"), (second.label("approve"), " ")]:
        with pytest.raises(PodgateError, match="does not name"):
            ledger.gates.decide(second, label, by)
    assert ledger.gates.get(second.id).status == "waiting"


@pytest.mark.parametrize("status", ["done", "rejected", "cancelled"])
def test_a_closed_run_stays_closed(ledger, status):
    run = ledger.runs.begin("train", "recipe", "one")
    ledger.runs.update(run.id, status)
    assert not ledger.runs.update(run.id, "running")
    assert ledger.runs.begin("train", "recipe", "one").status == status


def test_the_first_format_is_migrated_with_its_gates_decisions_and_operations(url):
    engine, settings = sa.create_engine(url, poolclass=sa.NullPool), Config()
    settings.set_main_option("script_location", str(Path(tables.__file__).parent / "migrations"))
    with engine.begin() as connection:
        settings.attributes["connection"] = connection
        command.upgrade(settings, "0001")
        plan = PLAN.model_dump(mode="json")
        for name, status in (("a", "spent"), ("b", "waiting")):
            run = {
                "kind": "train",
                "subject": "",
                "status": "running",
                "findings": [],
                "result": {},
                "seen_at": 0,
            }
            connection.execute(tables.runs.insert().values(id=name, flow_run_id=name, created_at=0, **run))
            gate = {"digest": PLAN.digest, "plan": plan, "status": status, "created_at": 0}
            connection.execute(tables.gates.insert().values(id=f"gate-{name}", run_id=name, **gate))
        decision = {"choice": "approve", "by": "ada", "note": "é", "decided_at": 1.5}
        connection.execute(tables.decisions.insert().values(gate_id="gate-a", **decision))
        connection.execute(
            tables.operations.insert().values(run_id="a", gate_id="gate-a", plan=plan, created_at=0)
        )

    gates = Ledger(url).gates

    assert (gates.operation("a").plan, gates.operation("a").decision.model_dump()) == (PLAN, decision)
    (waiting,) = gates.waiting()
    assert gates.spend(gates.decide(waiting, waiting.label("approve"), "bo"), PLAN).run_id == "b"


def test_of_racing_openers_of_a_second_gate_one_counts(ledger):
    first = approved(ledger)
    ledger.gates.spend(first, PLAN)
    with ThreadPoolExecutor(8) as pool:
        (second,) = set(pool.map(lambda _: ledger.gates.open(first.run_id, PLAN, 2).id, range(8)))
    assert [gate.id for gate in ledger.gates.all_of(first.run_id)] == [first.id, second]
    assert ledger.gates.operation(first.run_id, 2) is None


def test_sqlite_syncs_through_the_drives_cache(tmp_path):
    assert Database(f"sqlite:///{tmp_path}/ledger.db").rows(sa.text("PRAGMA fullfsync")) == [{"fullfsync": 1}]
