import json

import pytest

from podgate.errors import Blocked, UsageError
from podgate.recipes.pipeline import load_pipeline
from podgate.recipes.track import Track, read_track

RECIPE = {
    "_why": "a comment",
    "foundry_track": "calls",
    "status": "active",
    "owner": "lab",
    "job": {"name": "calls-1"},
    "base_model": {"hf_repo": "lab/small", "quantization": "4bit", "dtype": "bf16"},
    "adapter": {"rank": 4, "bias": "all", "target_modules": "all-linear"},
    "dataset": {"train_path": "sets/train_a.jsonl", "eval_path": "sets/eval_a.jsonl", "meta_path": None},
    "hyperparams": {
        "learning_rate": 3e-4,
        "num_epochs": 2,
        "per_device_train_batch_size": 3,
        "gradient_accumulation_steps": 4,
        "optimizer": "adamw_torch",
        "max_seq_length": 99,
        "logging_steps": 5,
        "max_steps": -1,
    },
    "gates": {"min_train_examples": 7, "reject_pending_review": True, "baseline_report": "base/"},
    "promotion": {"primary_metric": "accuracy", "margin": None},
    "output": {"dir": "out"},
}
MANIFEST = {
    "job_id": "calls-sft-v1-0a1b2c3d",
    "mode": "sft",
    "dataset": {"path": "rows.jsonl", "content_digest": "AB12", "version": "v1", "record_count": 5},
    "base_ref": "lab/small",
    "checkpoint_plan": {"save_steps": 10, "save_total_limit": 3, "resume_from": None},
    "telemetry_sink": "sink.json",
    "hyperparameters": {"lr": 0.002, "epochs": 1, "batch_size": 2},
}


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent="\t"))
    return path


def only(pipeline):
    return pipeline.cells[0].stages[0].recipe


@pytest.mark.parametrize("marker", [".git/HEAD", "sets/train_a.jsonl"])
def test_a_json_recipe(tmp_path, marker):
    write(tmp_path / marker, {})
    pipeline = load_pipeline(write(tmp_path / "a/b/recipe.json", RECIPE))
    assert only(pipeline).model_dump(exclude_defaults=True) == {
        "name": "calls",
        "job_name": "calls-1",
        "base_model": "lab/small",
        "dtype": "bfloat16",
        "quantization": "4bit",
        "adapter": {"rank": 4, "bias": "all"},
        "data": {"train": f"{tmp_path}/sets/train_a.jsonl", "eval": f"{tmp_path}/sets/eval_a.jsonl"},
        "train": {"learning_rate": 3e-4, "epochs": 2, "batch_size": 12, "max_length": 99},
        "gates": {"min_train": 7, "reject_pending_review": True, "baseline_report": f"{tmp_path}/base"},
        "promotion": {"metric": "accuracy"},
        "output_dir": f"{tmp_path}/out",
    }
    assert (pipeline.findings, pipeline.extra["owner"]) == ([], "lab")


def test_a_sidecar_gate_that_is_not_asked_for_does_not_block(tmp_path):
    recipe = {**RECIPE, "dataset": {"train_path": "t.jsonl", "meta_path": "t.meta.json"}}
    gates = only(load_pipeline(write(tmp_path / "r.json", recipe))).gates
    assert (gates.require_validator_pass, gates.reject_pending_review) == (False, True)


def test_an_unknown_hyperparameter_warns(tmp_path):
    (finding,) = load_pipeline(
        write(tmp_path / "r.json", {**RECIPE, "hyperparams": {"packing": True}})
    ).findings
    assert (finding.severity, "hyperparams.packing" in finding.message) == ("warning", True)


def test_a_json_template(tmp_path):
    template = {"foundry_track": "later", "status": "template", "gates": {"blocked_reason": "No data"}}
    path = write(tmp_path / "r.json", template)
    assert read_track(path) == Track("later", "template", "No data")
    with pytest.raises(Blocked, match="No data"):
        load_pipeline(path, ["status=active"])


def test_a_job_manifest_looks_in_the_current_folder_and_then_beside_itself(tmp_path):
    path = write(tmp_path / "jobs/job.json", MANIFEST)
    beside = write(tmp_path / "jobs/rows.jsonl", {})
    assert only(load_pipeline(path, ["seed=1"], cwd=tmp_path)).model_dump(exclude_defaults=True) == {
        "name": "calls",
        "job_name": "calls-sft-v1-0a1b2c3d",
        "base_model": "lab/small",
        "seed": 1,
        "data": {"train": str(beside), "content_digest": "ab12", "record_count": 5},
        "train": {
            "learning_rate": 0.002,
            "epochs": 1,
            "batch_size": 2,
            "save_steps": 10,
            "save_total_limit": 3,
        },
        "telemetry_sink": f"{tmp_path}/sink.json",
    }
    here = write(tmp_path / "rows.jsonl", {})
    assert only(load_pipeline(path, cwd=tmp_path)).data.train == str(here)


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"base_ref": None}, "`base_ref` is missing"),
        ({"hyperparameters": {"lr": float("nan")}}, "finite number"),
        ({"dataset": "rows.jsonl"}, "`dataset` should be an object"),
        ({"hyperparameters": {"lr": 0.1, "learning_rate": 0.2}}, "different values"),
        ({"hyperparameters": {"batch_size": 5, "per_device_train_batch_size": 2}}, "make it 2"),
    ],
)
def test_refusals(tmp_path, changes, says):
    with pytest.raises(UsageError, match=says):
        load_pipeline(write(tmp_path / "job.json", MANIFEST | changes))


def test_json_may_have_a_trailing_comma_but_no_comment_or_decimal_comma(tmp_path):
    path, text = tmp_path / "job.json", json.dumps(MANIFEST)
    path.write_text(text.replace('"batch_size": 2', '"batch_size": 3,'))
    assert only(load_pipeline(path)).train.batch_size == 3
    for broken in ("// mine\n" + text, text.replace('"epochs": 1', '"epochs": 1,5')):
        path.write_text(broken)
        with pytest.raises(UsageError, match=r"job\.json:1: Expecting"):
            load_pipeline(path)


def test_our_own_keys_as_json(tmp_path):
    ours = {
        "_c": 1,
        "name": "a",
        "base_model": "b/c",
        "data": {"train": "t"},
        "train": {"_c": 1, "epochs": 0.5},
    }
    assert only(load_pipeline(write(tmp_path / "r.json", ours))).train.epochs == 0.5


def test_a_margin_that_is_an_object_gives_the_rules_that_podgate_has(tmp_path):
    rules = {"accuracy_max_drop": 0.01, "valid_json_min": 0.99, "per_family_max_drop": 0.1, "vram_max_gb": 4}
    promotion = {"primary_metric": "decision_accuracy", "margin": {"frozen": "2026-02-01", "rules": rules}}
    pipeline = load_pipeline(write(tmp_path / "recipe.json", {**RECIPE, "promotion": promotion}))
    taken = pipeline.cells[0].stages[0].recipe.promotion
    assert (taken.margin, taken.floors, taken.max_family_drop) == (-0.01, {"valid_json": 0.99}, 0.1)
    (finding,) = pipeline.findings
    assert "promotion.margin.rules.vram_max_gb" in finding.message
