import pytest

from support.browser import signed_in
from support.workspace import flow_run_of

pytestmark = pytest.mark.slow


def test_a_gate_is_read_and_approved_by_clicking(served, server, model):
    served.recipe(model)
    waiting = served("train", "recipe.yaml", expect=3)

    with signed_in(server, waiting["url"]) as page:
        page.get_by_role("button", name="Open menu").first.click()
        page.get_by_role("menuitem", name="Resume").click()
        form = page.get_by_role("dialog", name="Resume Flow Run")
        form.get_by_role("cell", name="train.jsonl").wait_for()
        assert "LoRA rank 16" in form.inner_text()

        with page.expect_response("**/resume") as empty:
            form.get_by_role("button", name="Resume").click()
        assert empty.value.json()["status"] == "REJECT"
        assert server.flow_run(flow_run_of(waiting))["state_name"] == "Suspended"

        form.get_by_role("button", name="Select Decision").click()
        page.get_by_role("option", name="approve").click()
        form.get_by_role("textbox", name="Your name").fill("ada")
        form.get_by_role("button", name="Resume").click()
        form.wait_for(state="detached")

    done = served.settled(waiting["run"])
    assert (done["status"], done["decision"]["by"], len(done["losses"])) == ("done", "ada", 4)
