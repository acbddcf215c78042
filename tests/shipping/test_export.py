"""From the command to the proven files. tests/exports has what the proof catches."""

import json
from pathlib import Path

import pytest

from podgate.agent import seals
from podgate.ledger.checkpoints import Checkpoint
from podgate.shipping import exporting as shipping
from podgate.workspace.documents import dump_yaml
from support import exporting
from support.workspace import flow_run_of

GO = ("train", "recipe.yaml", "--confirm-experiment", "--no-rehearsal")


def write_recipe(workspace, folder, **keys):
    sealed = [[("user", f"hello there {n}"), ("assistant", "Hi there.")] for n in "abcd"]
    splits = {
        "train": exporting.ROWS,
        "eval": [{"messages": [{"role": role, "content": text} for role, text in turns]} for turns in sealed],
    }
    for name, rows in splits.items():
        (workspace.root / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    recipe = {
        "name": "Tiny",
        "base_model": str(exporting.build(folder / "base")),
        "data": {"train": "train.jsonl", "eval": "eval.jsonl"},
        "adapter": {"dropout": 0},
        "train": {"learning_rate": 0.01, "max_steps": 120, "batch_size": 6, "max_length": 512},
    }
    (workspace.root / "recipe.yaml").write_text(dump_yaml({**recipe, **keys}))


def test_a_bad_call_is_refused_before_any_work(direct, model):
    for change, words in [
        ("export=onnx", "merged"),
        ("export.quant=q4", "Q4_K_M"),
        ("stages=[export, sft]", "last"),
    ]:
        direct.recipe(model)
        assert words in direct(*GO, "--set", change, expect=2).errors["config.invalid"]
    flags = ("--as", "merged", "--quant", "Q8_0")
    assert "not with merged" in direct("export", "tiny", *flags, expect=2).errors["config.invalid"]
    assert list(direct("export", "tiny", "--as", "gguf", expect=2).errors) == ["model.unknown"]


@pytest.mark.exports
def test_an_export_is_proven_registered_and_brought_here(served, server, tmp_path):
    exporting.tools()
    write_recipe(
        served, tmp_path, promotion={"metric": "exact_match", "floors": {"loss": 1e-9, "exact_match": 1}}
    )
    trained = served(*GO)
    (served.root / "taken").mkdir()
    (served.root / "taken/mine").touch()
    assert list(served("export", trained["run"], "--as", "gguf", "--out", "taken", expect=2).errors) == [
        "file.exists"
    ]

    made = served("export", trained["run"], "--as", "ollama", "--quant", "q8_0", "--out", "for ollama")

    assert (made["agreement"]["prompts"] >= 16, made["proof"]["verdict"], made["quant"]) == (
        True,
        "pass",
        "Q8_0",
    )
    assert sorted(Path(file).name for file in made["files"] if Path(file).is_file())[0] == "Modelfile"
    assert "exact_match" in made["scores"]["original"].keys() & made["scores"]["export"].keys()
    assert seals.whole(made["dir"]) and list(served.root.glob(".podgate/exports/**/*.gguf")) == []
    assert "ollama create tiny -f" in server.artifacts(flow_run_of(made))["convert-report"]
    (listed,) = served("lineage", trained["run"])["lineage"][0]["exports"]
    assert (listed["id"], listed["proof"]) == (made["run"], made["proof"])
    assert (
        "is an export of"
        in served("chat", made["run"], "--prompt", "hello", expect=2).errors["model.unknown"]
    )


def test_a_low_score_warns_and_no_runtime_is_no_pass(registered):
    proof = {
        "verdict": "pass",
        "why": "",
        "runtime": "llama-server",
        "prompts": 16,
        "same": 9,
        "differences": [],
    }
    scores = {"original": {"exact_match": 0.9}, "export": {"exact_match": 0.7}}

    def report(floor, **changes):
        export = {"to": "gguf", "quant": "Q4_K_M", "proof": proof | changes, "scores": scores}
        outcome = shipping.report(registered({"floors": {"exact_match": floor}}, export))
        return outcome.verdict, [finding.code for finding in outcome.findings]

    assert report(0.7) == ("done", [])
    assert report(0.8) == ("done", ["export.floor"])
    assert report(0.7, verdict="unknown") == ("failed", ["export.unproven"])


@pytest.fixture
def registered():
    def make(promotion, export):
        recipe = {"name": "tiny", "base_model": "lab/base", "data": {"train": "rows"}, "promotion": promotion}
        return Checkpoint.model_construct(
            id="convert-1", parent="tiny-1", files={}, manifest={"recipe": recipe, "export": export}
        )

    return make
