"""`init`, and the pod that it lists."""

import json

import pytest

from podgate.fleet.pods import load_fleet
from podgate.practice import instructions, toolcalls
from podgate.recipes.pipeline import load_pipeline
from podgate.training.checking import check_recipe
from podgate.workspace.documents import read_yaml
from support.direct import Direct

ROWS = {
    "sft": instructions.generate,
    "dpo": toolcalls.preferences,
    "kto": toolcalls.labelled,
    "pretrain": toolcalls.documents,
    "ppo": lambda: [{**row, "reward": number / 7} for number, row in enumerate(instructions.generate())],
}


@pytest.fixture
def empty(tmp_path):
    return Direct(tmp_path / "lab")


def faults_of(lab, recipe):
    checked = check_recipe(lab.lab(), lab.root / recipe, [], None)
    return [finding.code for finding in checked.findings if finding.severity != "warning"]


def test_it_writes_one_recipe_that_passes_its_checks_and_a_template_adds_another(empty):
    first = empty("init")
    assert first["files"] == [
        "podgate.yaml",
        "prefect.yaml",
        "recipes/assistant.yaml",
        "data/instructions.jsonl",
        "data/README.md",
    ]
    assert faults_of(empty, first["recipe"]) == []
    empty("pods", "add", "pod1", "ssh root@203.0.113.7")

    second = empty("init", "--template", "Toolcaller-DPO", "--model", "lab/base")

    assert {"data/train.jsonl", "data/eval.jsonl", "data/preferences.jsonl"} < set(second["files"])
    assert read_yaml(empty.root / second["recipe"], "recipe")["base_model"] == "lab/base"
    assert "pod1" in empty("pods", "list")["pods"]


@pytest.mark.parametrize("method", ROWS)
def test_a_files_rows_decide_the_method(empty, method):
    (empty.root.parent / "My Rows (1).json").write_text(json.dumps(ROWS[method]()))

    reply = empty("init", "--data", "../My Rows (1).json")

    written = read_yaml(empty.root / reply["recipe"], "recipe")
    assert (reply["recipe"], written["method"]) == ("recipes/my-rows-1.yaml", method)
    assert written["data"]["train"] == "../../My Rows (1).json"
    assert reply.codes == ["promotion.no_rule"] * (method == "pretrain")
    assert faults_of(empty, reply["recipe"]) == []


def test_rows_that_will_stop_the_training_are_named_at_once(empty):
    lines = [json.dumps(row) for row in instructions.generate(60)]
    (empty.root / "rows.jsonl").write_text("\n".join([*lines[:2], '{"instruction": ', *lines[2:]]))

    (finding,) = empty("init", "--data", "rows.jsonl")["findings"]

    assert (finding["code"], finding["severity"]) == ("data.malformed", "warning")
    assert "will refuse" in finding["message"] and "rows.jsonl:3" in finding["message"]


def test_columns_are_asked_for_and_then_kept_and_few_rows_are_all_trained(empty):
    (empty.root / "few.csv").write_text("ticket,fix\n" + "".join(f"Fault {n},Mend {n}\n" for n in range(9)))
    refused = empty("init", "--data", "few.csv", expect=1)
    assert "--column" in json.dumps(refused["findings"])
    assert not (empty.root / "podgate.yaml").exists()

    reply = empty("init", "--data", "few.csv", "--column", "prompt=ticket", "--column", "completion=fix")

    assert reply.codes == ["promotion.no_rule"]
    assert load_pipeline(empty.root / reply["recipe"]).name == "few"
    assert faults_of(empty, reply["recipe"]) == []


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["--template", "dpo"], "toolcaller-dpo"),
        (["--data", "absent.jsonl"], "absent.jsonl"),
        (["--data", "a", "--template", "b"], "Give one"),
        (["--column", "prompt=q"], "--data"),
    ],
)
def test_a_bad_call_writes_nothing(empty, words, says):
    assert says in json.dumps(empty("init", *words, expect=2)["findings"])
    assert list(empty.root.iterdir()) == []


def test_here_takes_no_work_beside_a_real_pod_unless_it_is_named_or_has_gpus(empty):
    def workers(named=""):
        return [pod.name for pod in load_fleet(empty.root / "podgate.yaml").for_work(named)]

    empty("init")
    assert workers() == ["here"]
    empty("pods", "add", "pod1", "ssh root@203.0.113.7")
    assert (workers(), workers("here"), workers("here,pod1")) == (["pod1"], ["here"], ["here", "pod1"])
    empty("pods", "add", "here", "--update", "--gpus", "2")
    assert workers() == ["here", "pod1"]


def test_the_board_has_templates_in_one_line(empty):
    for name in ("router", "boss", "assistant"):
        empty("init", "--template", name)
    lines = empty.text("tracks").out.splitlines()
    assert [line.strip() for line in lines if "boss" in line or "router" in line] == [
        "Templates, not yet active: boss, router"
    ]
