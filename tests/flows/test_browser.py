import uuid

import pytest

from support.browser import press, signed_in
from support.promoting import webhook, write_track
from support.workspace import until

pytestmark = pytest.mark.slow


def press_run(page, server, flow, fleet, **fields):
    """Fill in a deployment's form. Returns the flow run."""
    deployment = server.http.get(f"/deployments/name/{flow}/{flow}").json()["id"]
    page.goto(f"{server.ui}/deployments/deployment/{deployment}/run")
    for label, value in {**fields, "fleet": fleet}.items():
        if value is False:
            page.get_by_role("switch", name=label).click()
        else:
            page.get_by_role("textbox", name=label).first.fill(value)
    return press(page.get_by_role("button", name="Submit"), "**/create_flow_run")["id"]


def approve(page, server, flow_run, shows):
    assert server.at_rest(flow_run) == "Suspended"
    page.goto(f"{server.ui}/runs/flow-run/{flow_run}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Resume").click()
    form = page.get_by_role("dialog", name="Resume Flow Run")
    form.get_by_role("cell", name=shows).first.wait_for()

    resume = form.get_by_role("button", name="Resume")
    assert press(resume, "**/resume")["status"] == "REJECT"

    form.get_by_role("button", name="Select Decision").click()
    page.get_by_role("option", name="approve").click()
    form.get_by_role("textbox", name="Your name").fill("ada")
    assert press(resume, "**/resume")["status"] == "ACCEPT"
    form.wait_for(state="detached")
    page.goto("about:blank")  # Without a GPU, a run's live graph takes a whole core.
    assert server.at_rest(flow_run) == "Completed"
    return server.flow_run(flow_run)["name"]


def test_from_run_through_both_gates_to_a_champion_on_the_board(served, server, model):
    name = f"lab-{uuid.uuid4().hex[:6]}"
    served.configure({name: {"local": True, "gpus": 0}}, notify=f"webhook/{name}")
    write_track(served, model, name="browsed")
    with webhook(server, name) as received, signed_in(server, server.ui) as page:
        page.get_by_role("link", name="Board", exact=True).click()
        page.get_by_role("heading", name="Waiting for a decision").wait_for()
        page.get_by_role("link", name="Deployments").click()
        page.get_by_role("link", name="1-train").wait_for()
        fleet = server.flow_run(served("audit")["url"].rpartition("/")[2])["parameters"]["fleet"]

        training = press_run(page, server, "train", fleet, recipe="recipe.yaml", dry_run=False)
        trained = approve(page, server, training, shows="train.jsonl")
        assert server.at_rest(press_run(page, server, "eval", fleet, model=trained)) == "Completed"
        promoted = approve(
            page, server, press_run(page, server, "promote", fleet, model=trained), "valid_json"
        )

        page.goto(f"{server.ui}/artifacts/artifact/{server.board(served)['id']}")
        page.get_by_role("cell", name=served("show", promoted)["champion"]).wait_for()

        until(lambda: len(received) >= 5)
        subjects = [notice["subject"].replace(trained, "T").replace(promoted, "P") for notice in received]
        waiting = "is waiting for approval"
        assert subjects[:2] + subjects[3:] == [f"T {waiting}", "T finished", f"P {waiting}", "P finished"]
        assert received[0]["text"].endswith(f"{server.ui}/runs/flow-run/{training}")
