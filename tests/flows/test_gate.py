"""What passes a gate and what does not, on a real server with a real worker."""

import pytest

from support.workspace import finish, flow_run_of


@pytest.fixture
def lab(served, model):
    served.recipe(model)
    return served


def at_gate(lab):
    return lab("train", "recipe.yaml", "--no-rehearsal", expect=3)


def label(lab, reply, choice="approve"):
    return lab.lab().ledger.gates.get(reply["run"]).label(choice)


def trainings(lab):
    return sorted(path.name for path in lab.root.glob(".podgate/runs/*"))


def test_only_this_gates_own_answer_passes_and_only_once(lab, server):
    waiting, other = at_gate(lab), at_gate(lab)
    gate, flow_run = waiting["gate"], flow_run_of(waiting)
    assert (waiting["status"], gate["choices"]) == ("waiting", ["approve", "reject"])
    assert [listed["id"] for listed in lab("gates")["gates"]] == [gate["id"], other["gate"]["id"]]

    assert server.resume(flow_run) == "REJECT"
    assert server.resume(flow_run, decision=label(lab, waiting)) == "REJECT"
    assert server.resume(flow_run, decision=label(lab, waiting), approver=" ") == "REJECT"
    assert server.resume(flow_run, decision=label(lab, other), approver="ada") == "REJECT"
    assert lab("approve", gate["id"], "--by", "ada", "--choice", "maybe", expect=2).codes == ["call.invalid"]
    assert trainings(lab) == []

    racers = [lab.spawn("approve", gate["id"], "--by", name, "--json") for name in ("ada", "bo")]
    won, lost = sorted(map(finish, racers), key=lambda reply: reply.status)
    assert (won.status, won["status"], lost.status, lost.codes) == (0, "done", 1, ["gate.closed"])
    assert lab("approve", gate["id"], "--by", "cy", expect=1).codes == ["gate.closed"]

    log = lab.root / ".podgate/runs" / waiting["run"] / "attempts/1/started.json"
    started = log.read_text()
    assert server.retry(flow_run) == "Completed"
    assert (trainings(lab), log.read_text()) == ([waiting["run"]], started)
    assert len(lab("models")["models"]) == 1

    rejected = lab("reject", other["gate"]["id"], "--by", "ada", "--note", "once is enough")
    assert (rejected["status"], rejected["decision"]["note"]) == ("rejected", "once is enough")
    assert server.retry(flow_run_of(other)) == "Rejected"
    assert trainings(lab) == [waiting["run"]]


@pytest.mark.parametrize(
    ("file", "old", "new"), [("recipe.yaml", "0.01", "0.02"), ("train.jsonl", "is 3", "is 4")]
)
def test_a_change_voids_the_approval_and_undoing_it_does_not_bring_it_back(lab, server, file, old, new):
    waiting = at_gate(lab)
    text = (lab.root / file).read_text()
    (lab.root / file).write_text(text.replace(old, new))
    voided = lab("approve", waiting["gate"]["id"], "--by", "ada", expect=1)
    assert (voided["status"], voided.codes) == ("blocked", ["gate.void"])
    assert ("learning_rate" if file == "recipe.yaml" else "data.train") in voided["findings"][0]["message"]

    (lab.root / file).write_text(text)
    assert server.retry(flow_run_of(waiting)) == "Blocked"
    assert trainings(lab) == []


def test_forcing_the_state_past_the_form_passes_nothing(lab, server):
    waiting = at_gate(lab)
    assert server.retry(flow_run_of(waiting)) == "Suspended"
    assert lab("show", waiting["run"])["gate"] == waiting["gate"]
    assert trainings(lab) == []

    server.set_state(flow_run_of(waiting), "CANCELLED", "Cancelled")
    assert lab("approve", waiting["gate"]["id"], "--by", "ada", expect=1).codes == ["gate.closed"]
    assert lab("show", waiting["run"])["status"] == "cancelled"


@pytest.mark.parametrize(
    ("typed", "status", "exit_status"),
    [("what\nreject\n", "rejected", 1), ("\n", "waiting", 3), ("approve\n", "done", 0)],
)
def test_a_terminal_shows_the_plan_and_asks(lab, typed, status, exit_status):
    reply = lab.at_terminal(typed, "train", "recipe.yaml", "--no-rehearsal")
    assert "LoRA rank 16" in reply.out
    assert "type approve, reject or later" in reply.out
    assert (reply.status, lab("runs")["runs"][0]["status"]) == (exit_status, status)
