import json
import re
import sys
import uuid
from pathlib import Path

import pytest

from support.runs import SCRIPT, command, commit_script, read, script_recipe, started
from support.workspace import finish, until

GO = ("train", "recipe.yaml", "--confirm-experiment")


@pytest.fixture
def lab(direct):
    commit_script(direct.root)
    return direct


def test_a_script_gets_its_values_as_single_arguments_and_its_output_is_sealed(lab):
    odd = "a b; $(touch hacked) {{x}}"
    lab.write("recipe.yaml", {"name": "own", "seed": 7, **command(odd, "{gpus}", env={"GROUP": "g{seed}"})})
    done = lab(*GO, "--set", "output_dir=mirror", "--set", "telemetry_sink=sink.json")

    result = read(Path(done["output"], "result.json"))
    assert (result["words"], result["group"], result["prefix"]) == (
        ["a b; $(touch hacked) {x}", "0"],
        "g7",
        sys.prefix,
    )
    assert done["losses"] == read(lab.root / "sink.json")["loss_history"] == [1, 1 / 2, 1 / 3]
    for folder in (Path(done["dir"]), lab.root / "mirror"):
        assert read(folder / "progress.json")["status"] == "done"
        assert read(folder / "training_summary.json")["seed"] == 7
    assert "all done" in lab.text("logs", done["run"], "-f").out

    lab("note", done["run"], "the probe was mislabelled", "--by", "ada")
    assert lab("show", done["run"])["notes"][0]["text"] == "the probe was mislabelled"
    (link,) = lab("lineage", done["run"])["lineage"]
    assert (sorted(link["files"]), link["status"], len(link["notes"])) == (
        ["result.json", "started"],
        "sealed",
        1,
    )
    Path(done["output"], "result.json").write_text("{}")
    assert list(lab("lineage", done["run"], expect=1).errors) == ["model.changed"]
    assert lab("models")["models"][0]["status"] == "missing"


def test_a_script_must_be_tracked_unmodified_and_free_of_stale_paths(lab):
    (pod,) = lab.lab().fleet.pods
    lab.configure({pod: {"local": True, "gpus": 0}}, policy={"stale": ["old-project"]})
    script_recipe(lab)
    (lab.root / "loose.py").write_text(SCRIPT)
    (lab.root / "taken").mkdir()
    (lab.root / "taken/model").touch()
    commit_script(lab.root, f"PATH = '{lab.root}/old-project/.venv'\n", "stale.py")
    commit_script(lab.root, name="edited.py")
    (lab.root / "edited.py").write_text(SCRIPT + "# later\n")
    for change, code in [
        ("command.script=loose.py", "command.untracked"),
        ("command.script=edited.py", "command.modified"),
        ("command.script=stale.py", "command.stale_path"),
        ("command.script=absent.py", "command.missing"),
        (f"command.output={lab.root}/taken", "command.output_taken"),
        ("limits.cost=5", "limit.unknown"),
    ]:
        assert list(lab(*GO, "--set", change, expect=1).errors) == [code]
    allowed = lab(*GO, "--set", "command.script=loose.py", "--allow", "command.untracked")
    assert read(Path(allowed["dir"], "run_manifest.json"))["allowed"] == ["command.untracked"]


def test_a_change_to_what_a_script_imports_voids_the_approval_and_runs_the_stage_again(lab):
    commit_script(lab.root, "WORD = 'old'\n", "wording.py")
    commit_script(lab.root, "import sys, wording\nopen(sys.argv[2] + '/word', 'w').write(wording.WORD)\n")
    lab.write("recipe.yaml", {"name": "own", "stages": [{"name": "one", **command()}]})
    first, waiting = lab(*GO), lab("train", "recipe.yaml", "--fresh", expect=3)
    (lab.root / "wording.py").write_text("WORD = 'newer'\n")

    assert list(lab("approve", waiting["gate"]["id"], "--by", "ada", expect=1).errors) == ["gate.void"]
    second = lab(*GO)

    assert [Path(run["output"], "word").read_text() for run in (first, second)] == ["old", "newer"]
    warned = [[f["code"] for f in run["findings"]].count("command.loose_import") for run in (first, second)]
    assert warned == [0, 1]


def test_an_adapter_with_no_tensors_is_not_registered(lab):
    writes = "import sys\nfor name, text in (('config.json', b'{}'), ('model.safetensors', b'\\2' + bytes(7) + b'{}')):\n"
    commit_script(lab.root, writes + "    open(sys.argv[2] + '/adapter_' + name, 'wb').write(text)\n")
    script_recipe(lab)
    assert "holds no tensors" in lab(*GO, expect=1).errors["train.bad_output"]
    assert lab("models")["models"] == []


def test_the_limit_of_cost_stops_a_script(lab):
    lab.configure({f"paid-{uuid.uuid4().hex[:6]}": {"local": True, "gpus": 0, "price_per_hour": 3600}})
    script_recipe(lab, "--wait", "never", limits={"cost": 2})
    stopped = lab(*GO, expect=1)
    assert (list(stopped.errors), lab("models")["models"]) == (["limit.cost"], [])
    assert stopped["cost"] >= 2
    assert list(lab("train", "--resume", stopped["run"], expect=1).errors) == ["limit.cost"]


@pytest.mark.slow
def test_stages_chain_and_prune_and_a_rerun_skips_what_is_sealed(lab):
    (pod,) = lab.lab().fleet.pods
    lab.configure({pod: {"local": True, "gpus": 0}}, archives={"shelf": {"folder": "shelf"}})
    stages = [
        {"name": "one", **command("first"), "prune": True},
        {"name": "off", **command("never"), "enabled": False},
        {"name": "two", **command("--input", "{input}", "--fail", 42)},
    ]
    lab.write("recipe.yaml", {"name": "own", "archive": "shelf", "stages": stages})

    failed = lab(*GO, expect=1)
    assert [stage["status"] for stage in failed["stages"]] == ["done", "failed"]
    assert "this seed is unlucky" in failed.errors["train.failed"]
    first = Path(failed["stages"][0]["output"])
    assert first.exists()

    (lab.root / "mended").touch()
    again = lab(*GO)
    assert [stage["status"] for stage in again["stages"]] == ["skipped", "done"]
    assert read(Path(again["output"], "result.json"))["before"]["words"] == ["first"]
    one, two = lab("models")["models"]
    assert (one["status"], two["status"], two["parent"], first.exists()) == (
        "retired",
        "archived",
        one["id"],
        False,
    )

    restored = lab(*GO, "--set", "stages.two.seed=1")
    assert read(Path(restored["output"], "result.json"))["before"]["words"] == ["first"]
    assert [stage["status"] for stage in lab(*GO, "--fresh")["stages"]] == ["done", "done"]


def test_a_failed_cell_stops_no_other_and_resume_runs_only_that(lab):
    script_recipe(lab, "{size}", "--fail", 2, sweep={"seeds": [1, 2, 3], "size": ["s"]})
    failed = lab(*GO, expect=1)
    assert [stage["status"] for stage in failed["stages"]] == ["done", "failed", "done"]
    (lab.root / "mended").touch()
    resumed = lab("train", "--resume", failed["run"])
    assert [(s["status"], s["attempts"]) for s in resumed["stages"]] == [
        ("done", 1),
        ("done", 2),
        ("done", 1),
    ]
    assert (resumed["run"], resumed["decision"]) == (failed["run"], failed["decision"])
    assert list(lab("train", "--resume", failed["run"], expect=1).errors) == ["resume.refused"]


def test_two_runs_race_for_one_slot_and_the_second_is_checked_again_at_launch(lab):
    script_recipe(lab, "--wait", lab.root / "go")
    gates = [lab("train", "recipe.yaml", expect=3) for _ in range(2)]
    racers = {g["run"]: lab.spawn("approve", g["gate"]["id"], "--by", "ada", "--json") for g in gates}
    try:
        ((holder, _),) = started(lab.root)
        (other,) = set(racers) - {holder}
        runs = lab.lab().ledger.runs
        queued = until(lambda: (told := runs.get(other).progress) and "taken by" in told.doing and told.doing)
        assert re.fullmatch(rf"queued: local-\w+: the CPU slot is taken by {holder}", queued)
        assert len(started(lab.root)) == 1
        commit_script(lab.root, SCRIPT + "# later\n")
    finally:
        (lab.root / "go").touch()
    assert finish(racers[holder])["status"] == "done"
    assert list(finish(racers[other]).errors) == ["command.modified"]


def test_a_job_manifest_must_match_its_data(lab, model):
    lab.recipe(model)
    dataset = {"path": "train.jsonl", "content_digest": "0" * 64, "record_count": 8}
    job = {"job_id": "j1", "mode": "sft", "dataset": dataset, "base_ref": str(model)}
    (lab.root / "job.json").write_text(json.dumps(job))
    assert list(lab("train", "job.json", expect=1).errors) == ["data.changed"]
