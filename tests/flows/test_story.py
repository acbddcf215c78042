"""What a person reads in Prefect's UI: a run's log, its name, and the forms."""

import pytest
from prefect import get_client
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

from podgate.fleet.pods import load_fleet
from podgate.ledger.runs import run_id
from podgate.runtime import forms, naming
from support.runs import commit_script, script_recipe
from support.trees import write
from support.workspace import Workspace, flow_run_of


def levels(story):
    return {level for level, _ in story}


def test_a_rejection_in_the_ui_is_calm_and_says_who_and_why(served, server):
    commit_script(served.root)
    script_recipe(served)
    waiting = served("train", "recipe.yaml", expect=3)
    flow_run, run = flow_run_of(waiting), waiting["run"]
    story = server.story(flow_run, "Waiting for approval")
    assert story[0][1].startswith(f"{run}: train ")
    assert story[1][1].endswith(f"{waiting['url']}?tab=Artifacts")
    plan = story[-1][1].splitlines()[1].rpartition("/")[2]
    assert server.http.get(f"/artifacts/{plan}").json()["key"] == "train-plan"

    decision = served.lab().ledger.gates.get(run).label("reject")
    assert server.resume(flow_run, decision=decision, approver="ada", note="too dear") == "ACCEPT"

    assert server.at_rest(flow_run) == "Rejected"
    assert server.flow_run(flow_run)["state"]["message"] == "Rejected by ada: too dear"
    story = server.story(flow_run, "Rejected")
    assert story[-1][1].splitlines()[0] == "Rejected by ada: too dear"
    assert "ERROR" not in levels(story)
    assert server.flow_run(flow_run)["name"] == run
    assert f"{run}: rejected by ada: too dear" in served.text("show", run).out


def test_a_wrong_path_from_a_form_is_blocked_without_an_error_and_keeps_its_typed_name(served, server):
    fleet = server.flow_run(flow_run_of(served("audit")))["parameters"]["fleet"]
    flow_run = server.start("train", named="first try", recipe="typo.yaml", fleet=fleet)

    assert server.at_rest(flow_run) == "Blocked"
    story = server.story(flow_run, "Blocked")
    assert story[-1][1].startswith("Blocked") and "typo.yaml" in story[-1][1]
    assert levels(story) == {"INFO", "WARNING"}
    assert not any("Traceback" in text for _, text in story)
    shown = server.flow_run(flow_run)
    assert (shown["name"], shown["tags"]) == ("first try (dry run)", [run_id("train", flow_run)])


@pytest.mark.parametrize(
    ("name", "is_suggested"),
    [("Tasty-Pho", True), ("Sleek-Balmoș", True), ("Small-model", False), ("lr-sweep", False)],
)
def test_only_what_the_form_suggests_counts_as_no_name(name, is_suggested):
    assert bool(naming.SUGGESTED.fullmatch(name)) == is_suggested


def test_a_form_lists_the_workspaces_choices_and_follows_it(server, tmp_path):
    """On a deployment of its own, since other tests deploy too."""
    lab = Workspace(tmp_path).configure({"box": {"local": True}}, archives={"shelf": {"folder": "shelf"}})
    write(tmp_path, {"recipes/chat.yaml": "", "own.yaml": "base_model: m", "notes.yaml": "a: 1"})
    flow = server.post("/flows/", name=tmp_path.name)["id"]
    schemas = [
        server.http.get(f"/deployments/name/{name}/{name}").json()["parameter_openapi_schema"]
        for name in ("train", "backup")
    ]
    schema = {"type": "object", "properties": schemas[0]["properties"] | schemas[1]["properties"]}
    made = {"flow_id": flow, "parameters": {"fleet": tmp_path.name}, "parameter_openapi_schema": schema}
    deployment = server.post("/deployments/", name=tmp_path.name, tags=["own"], **made)["id"]
    settings = {PREFECT_API_URL: server.env["PREFECT_API_URL"], PREFECT_API_AUTH_STRING: server.password}

    def described():
        with temporary_settings(settings), get_client(sync_client=True) as client:
            forms.refresh(client, load_fleet(lab.root / "podgate.yaml"), tmp_path.name)
        fields = server.http.get(f"/deployments/{deployment}").json()["parameter_openapi_schema"][
            "properties"
        ]
        return [fields[name]["description"].partition("For example: ")[2] for name in ("recipe", "pod", "to")]

    assert described() == [
        "recipes/chat.yaml. The workspace's recipes: recipes/chat.yaml, own.yaml.",
        "box. The workspace's pods: box.",
        "shelf. The workspace's archives: shelf.",
    ]
    lab.configure({"box": {"local": True}, "new": {"host": "127.0.0.1"}})
    assert described()[1:] == ["box. The workspace's pods: box, new.", ""]
