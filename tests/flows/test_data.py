import json

from podgate.ledger.runs import run_id
from podgate.practice import captures, toolcalls
from support.data import capture, jsonl, row
from support.hub import REPO
from support.workspace import Workspace, flow_run_of


def test_from_captures_to_the_training_gate(served, model, server):
    pod = next(iter(served.lab().fleet.pods))
    served.configure({pod: {"local": True, "gpus": 0}}, archives={"shelf": {"folder": "shelf"}})
    captures.write_captures(served.root)
    export = [
        "data",
        "export",
        "captures",
        "--as",
        "sft",
        "--name",
        "calls",
        "--tools",
        "tools.json",
        "--system-template",
        "system.txt",
    ]
    refused = served(*export, expect=1)
    assert (refused["status"], refused.codes, served("data", "list")["datasets"]) == (
        "blocked",
        ["split.conflict"],
        [],
    )
    assert "leak.json" in refused["findings"][0]["message"]

    served("data", "review", "captures", "--reject", "leak")
    made = served(*export, "--job-manifest")

    assert {name: split["rows"] for name, split in made["splits"].items()} == {"train": 192, "eval": 48}
    with open(made["splits"]["eval"]["file"]) as sealed:
        exported = {each["example_id"]: each["messages"] for each in map(json.loads, sealed)}
    assert exported == {each["example_id"]: each["messages"] for each in toolcalls.generate()["eval"]}
    assert (
        served("data", "show", "calls")["dataset"]
        == served("data", "list")["datasets"][0]["dataset"]
        == made["dataset"]
    )
    served("data", "upload", "calls", "--to", "shelf")
    assert (served.root / f"shelf/datasets/calls/{made['version']}/calls.meta.json").exists()

    served.recipe(model, data={"dataset": made["dataset"]}, train={"max_length": 1024})
    waiting = served("train", "recipe.yaml", expect=3)
    assert '⟦{"decision"' in server.artifacts(flow_run_of(waiting))["train-plan"]

    (served.root / "tools.json").write_text("[]")
    assert list(served("approve", waiting["gate"]["id"], "--by", "ada", expect=1).errors) == [
        "data.inventory_changed",
        "gate.void",
    ]
    fleet = server.flow_run(flow_run_of(waiting))["parameters"]["fleet"]
    checked = server.start("check", data=made["dataset"], fleet=fleet)
    assert server.at_rest(checked) == "Failed"
    assert served("show", run_id("check", checked)).codes == ["data.inventory_changed"]

    asked = {"sources": ["train.jsonl"], "method": "sft", "name": "few", "limit": 5, "similarity": 1}
    from_the_ui = server.start("export", fleet=fleet, **asked)
    assert server.at_rest(from_the_ui) == "Completed"
    assert served("show", run_id("export", from_the_ui))["set_aside"] == {"over the limit": 3}


def test_check_needs_no_workspace(tmp_path):
    bare = Workspace(tmp_path)
    jsonl(tmp_path / "a", row("One"), row("One"))
    reply = bare("data", "check", "a", "--eval", jsonl(tmp_path / "b", row("one")), expect=1)
    assert {key: reply["splits"]["train"][key] for key in ("rows", "distinct", "format")} == {
        "rows": 2,
        "distinct": 1,
        "format": "chat",
    }
    assert reply["leakage"] == {"exact": 1, "near": 0, "lineage": 0}
    assert bare("data", "check", "absent", expect=2).codes == ["file.missing"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_rows_from_a_pod_and_the_hub_with_the_tokenizer(workspace, ssh_pod, model, hub, tmp_path):
    pod = ssh_pod()
    jsonl(
        pod.workspace / "pairs",
        *({"prompt": prompt, "chosen": "Yes" * 9, "rejected": "No"} for prompt in ("Hi", "a" * 20, "b" * 99)),
    )
    hub.commit({"eval.jsonl": json.dumps(row("Hi")).encode()})
    hub.private = False
    workspace.configure({"pod1": pod.entry()}).env.update(
        HF_ENDPOINT=hub.url, HF_HUB_OFFLINE="0", HF_HOME=str(tmp_path / "hf")
    )
    sealed = f"hf://datasets/{REPO}@{hub.head}/eval.jsonl"

    reply = workspace(
        "data", "check", "pod1:pairs", "--eval", sealed, "--model", model, "--max-length", "60", expect=1
    )

    assert reply.codes == ["leakage.exact", "data.cut_off"]
    assert "2 train rows (lines 2, 3 of pod1:pairs)" in reply["findings"][1]["message"]
    assert [text[:27] for text, trained in reply["sample"]["parts"] if trained] == ["Yes" * 9]
    by_branch = workspace("data", "check", "pod1:pairs", "--eval", sealed.replace(hub.head, "main"), expect=1)
    assert (by_branch.codes, by_branch["splits"]["eval"]["source"]) == (["leakage.exact"], sealed)


def test_review_one_by_one_and_all(workspace):
    folder = workspace.root / "in"
    files = [capture(folder, name, review_status="pending", note="é") for name in "abcd"]
    capture(folder, "invalid", review_status="pending", policy_outcome=None)
    workspace.at_terminal("a\nwhat\nr\ns\nq\n", "data", "review", "in", "--by", "ada")
    saved = [json.loads(file.read_text()) for file in files]
    assert [each["review_status"] for each in saved] == ["accepted", "rejected", "pending", "pending"]
    assert (saved[0]["reviewer"], saved[0]["note"]) == ("ada", "é")
    rest = workspace("data", "review", "in", "--accept-all", "--tools", "tools.json", expect=1)
    assert (rest["accepted"], rest["pending"], rest.codes) == (2, ["in-invalid"], ["capture.invalid"])
