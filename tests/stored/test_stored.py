"""What each version of podgate has stored must still open. write.py wrote the folders; never edit them."""

import contextlib
import json
import os
import shutil
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from podgate.agent import seals
from podgate.agent.archive import receipts, restoring
from podgate.archive import planning
from podgate.cli.main import run_command
from podgate.cli.output import emit
from podgate.data.versions import find_version
from podgate.evaluation import promotion
from podgate.ledger import copying, tables
from podgate.ledger.ledger import Ledger, ledger_url
from podgate.recipes.recipe import Recipe
from podgate.training import manifest
from podgate.training.manifest import Inputs
from podgate.workspace.folder import state_folder


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*/ledger.sql")), ids=lambda dump: dump.parent.name)
def stored(request, workspace):
    folder, state = request.param.parent, state_folder(workspace.root)
    with contextlib.closing(sqlite3.connect(state / "ledger.db")) as database:
        database.executescript(request.param.read_text())
    shutil.copytree(folder / "datasets", state / "datasets")
    shutil.copytree(folder / "shelf", workspace.root / "shelf")
    return folder


@pytest.fixture
def ledger(stored, workspace):
    return workspace.lab().ledger


def run_of(ledger, kind, status="done"):
    (run,) = (run for run in ledger.runs.latest(99) if (run.kind, run.status) == (kind, status))
    return run


def test_runs_and_gates_open_and_a_plan_keeps_its_digest(ledger):
    for kind in ("train", "promote", "retire"):
        run = run_of(ledger, kind)
        gate = ledger.gates.of_run(run.id)
        assert (gate.status, gate.decision.by, gate.plan.digest) == ("spent", "ada", gate.digest)
        assert ledger.gates.operation(run.id)
    (waiting,) = ledger.gates.waiting()
    assert waiting.run_id == run_of(ledger, "retire", "waiting").id
    assert ledger.gates.decide(waiting, waiting.label("archive-only"), "cy").status == "approved"
    assert [note.text for note in ledger.runs.notes(run_of(ledger, "train").id)] == ["A caveat."]


def test_the_model_opens_with_its_manifest_seal_evaluation_and_promotion(stored, ledger):
    (model,) = ledger.checkpoints.all()
    ((attempt,),) = ledger.attempts.of_run(model.run_id).values()
    assert json.loads((stored / "run_manifest.json").read_text()) == attempt.manifest == model.manifest
    assert Recipe.model_validate(model.manifest["recipe"]).train.max_steps == len(attempt.ending.losses) == 80
    seal = seals.read(str(stored))
    assert (seal["files"], seal["fingerprint"]) == (model.files, model.fingerprint)
    (evaluation,) = ledger.evaluations.of()
    assert evaluation.run_id == run_of(ledger, "eval").id
    assert ledger.champions.current("tiny") == model.id


def test_the_commands_show_all_of_it(ledger, workspace, capsys):
    def shown(*words):
        outcome = run_command([*words, "--config", str(workspace.root)])
        assert emit(outcome, as_json=False) == 0, outcome.findings
        assert capsys.readouterr().out
        return outcome.data

    runs = {run.id: run.status for run in ledger.runs.latest(99)}
    assert {run: shown("show", run)["status"] for run in runs} == runs
    assert len(shown("runs")["runs"]) == len(runs) == 6
    assert len(shown("gates")["gates"]) == len(shown("models")["models"]) == 1
    assert shown("tracks")["tracks"][0]["champion"] == ledger.champions.current("tiny")


def test_the_dataset_verifies(ledger, workspace):
    version = find_version(workspace.root, ledger, "calls")
    sides = [row.inherited for row in version.rows()]
    assert (sides.count("train"), sides.count("eval")) == (48, 24)
    assert ledger.checkpoints.all()[0].dataset == str(version)


def test_the_receipt_restores(ledger, workspace, tmp_path):
    run, fleet = run_of(ledger, "retire").id, workspace.lab().fleet
    shelf = {"kind": "folder", "folder": str(workspace.root / "shelf"), "prefix": ""}
    fetched = Path(restoring.fetch_receipts(shelf, run, str(tmp_path))["box"])
    assert b"".join(ledger.receipts.of_run(run)["box"].chunks()) == fetched.read_bytes()
    fetched.rename(receipts.receipt_file(str(tmp_path)))

    site = fleet.site(next(iter(fleet.pods.values())))
    assert restoring.restore(site, {"shelf": shelf}, str(tmp_path), None)["failed"] == {}
    old = workspace.root / "old"
    assert ((old / "latest").read_text(), os.readlink(old / "latest")) == ("Kept.\n", "notes.txt")
    assert (old / "bin/run.sh").stat().st_mode & 0o777 == 0o755


def test_a_recipe_is_stored_as_before_so_plans_and_fingerprints_stand(ledger):
    operation = ledger.gates.operation(run_of(ledger, "train").id)
    assert Inputs(**operation.plan.inputs).model_dump(mode="json") == operation.plan.inputs


def test_every_plan_fits_todays_schemas_and_keeps_its_inputs(ledger):
    schemas = {"train": manifest, "retire": planning, "promote": promotion}
    for kind, module in schemas.items():
        plan = ledger.gates.operation(run_of(ledger, kind).id).plan
        assert module.Inputs.model_validate(plan.inputs).model_dump(mode="json") == plan.inputs
        module.Context.model_validate(plan.context)


def test_the_migrated_ledger_has_todays_tables_and_takes_a_second_gate(ledger, workspace):
    with sa.create_engine(ledger_url(state_folder(workspace.root))).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        assert connection.exec_driver_sql("PRAGMA foreign_key_check").all() == []
    first = ledger.gates.of_run(run_of(ledger, "retire").id)
    second = ledger.gates.open(first.run_id, first.plan, 2)
    ledger.gates.spend(ledger.gates.decide(second, second.label("archive-only"), "cy"), first.plan)
    assert [one.decision.by for one in ledger.gates.operations(first.run_id)] == ["ada", "cy"]


def test_marks_by_the_first_scorer_no_longer_promote(ledger, workspace):
    (model,) = ledger.checkpoints.all()
    (evaluation,) = ledger.evaluations.of()
    (refusal,) = promotion._not_compared(SimpleNamespace(candidate=model), evaluation, evaluation.incumbent)
    assert (refusal.code, refusal.fix) == ("eval.outdated", f"Measure it again: `podgate eval {model.id}`.")


@pytest.mark.slow
def test_every_row_comes_back_from_the_backup_of_a_ledger_on_postgresql(ledger, direct, postgres, tmp_path):
    def rows(of):
        return {table.name: of.database.rows(table.select().order_by(*table.primary_key)) for table in every}

    every = tables.metadata.sorted_tables
    lost, new = (f"postgresql+psycopg://{postgres()}" for _ in range(2))
    copying.copy(ledger.database, Ledger(lost).database)
    before, trained = rows(ledger), run_of(ledger, "train").id
    direct.configure({"here": {"local": True}}, archives={"safe": {"folder": str(tmp_path / "safe")}})
    direct.env["PODGATE_LEDGER_URL"] = lost
    saved = direct("backup", "--to", "safe")
    shutil.rmtree(direct.root)
    direct.root.mkdir()

    assert direct("recover", tmp_path / "safe", expect=2).codes == ["file.exists"]
    direct.env["PODGATE_LEDGER_URL"] = new
    direct("recover", tmp_path / "safe")

    after = rows(Ledger(new))
    for name, key in (("runs", "id"), ("jobs", "run_id")):
        after[name] = [row for row in after[name] if row[key] != saved["run"]]
    assert after == before
    direct("note", trained, "One more.", "--by", "ada")
    assert [note.text for note in Ledger(new).runs.notes(trained)] == ["A caveat.", "One more."]
