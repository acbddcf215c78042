"""What passes a gate and what does not."""

import json

import pytest

from podgate.ledger.plan import Plan
from podgate.report.outcome import Outcome
from podgate.runtime.flow import podgate_flow, this_run
from podgate.runtime.gates import Gate
from support import direct as no_server
from support.runs import commit_script, script_recipe
from support.trees import write
from support.workspace import chat, finish, flow_run_of


def ready(workspace):
    commit_script(workspace.root)
    (workspace.root / "train.jsonl").write_text(json.dumps(chat(3)))
    script_recipe(workspace, seed=71, data={"train": "train.jsonl"})
    return workspace


@pytest.fixture
def lab(served):
    return ready(served)


def at_gate(lab):
    return lab("train", "recipe.yaml", expect=3)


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
    told = server.events(f"gate.{other['gate']['id']}", 2)
    assert (told["podgate.gate.waiting"]["run"], told["podgate.gate.rejected"]["by"]) == (other["run"], "ada")
    assert set(server.events(f"gate.{gate['id']}", 2)) == {"podgate.gate.waiting", "podgate.gate.approved"}
    assert trainings(lab) == [waiting["run"]]


@pytest.mark.parametrize(
    ("file", "old", "new"), [("recipe.yaml", "71", "72"), ("train.jsonl", "is 3", "is 4")]
)
def test_a_change_voids_the_approval_and_undoing_it_does_not_bring_it_back(direct, file, old, new):
    lab = ready(direct)
    waiting = at_gate(lab)
    text = (lab.root / file).read_text()
    (lab.root / file).write_text(text.replace(old, new))
    voided = lab("approve", waiting["gate"]["id"], "--by", "ada", expect=1)
    assert (voided["status"], voided.codes) == ("blocked", ["gate.void"])
    assert ("seed" if file == "recipe.yaml" else "data.train") in voided["findings"][0]["message"]

    (lab.root / file).write_text(text)
    assert lab.retry(waiting["run"]) == "blocked"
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
def test_a_terminal_shows_the_plan_and_asks(direct, typed, status, exit_status):
    lab = ready(direct)
    reply = lab.at_terminal(typed, "train", "recipe.yaml")
    assert "seed 71" in reply.out
    assert "type approve, reject or later" in reply.out
    assert (reply.status, lab("runs")["runs"][0]["status"]) == (exit_status, status)


def away_and_back(lab, ssh_pod, *command):
    """Approve while the pod is away. Returns the pod, running again, and the run."""
    pod, other = ssh_pod("away"), ssh_pod("stays")
    archives = {"shelf": {"folder": "{workspace}/shelf"}}
    lab.configure({one.name: {**one.entry(), "secrets": ["KEY"]} for one in (pod, other)}, archives=archives)
    lab.env["KEY"] = "new"
    for one in (pod, other):
        write(one.workspace, {"old/a": "1", ".env": "KEY=old\n"})
    commit_script(pod.workspace)
    waiting = lab(*command, expect=3)
    pod.stop()
    failed = lab("approve", waiting["run"], "--by", "ada", expect=1)
    assert (failed["status"], list(failed.errors)) == ("failed", ["pod.unreachable", "gate.unspent"])
    assert lab.lab().ledger.gates.operation(waiting["run"]) is None
    pod.start()
    return pod, waiting["run"]


@pytest.mark.parametrize("command", ["train recipe.yaml --pod away", "retire old --to shelf", "sync"])
def test_a_pod_that_is_away_at_the_approval_does_not_void_it(direct, ssh_pod, command):
    _, run = away_and_back(ready(direct), ssh_pod, *command.split())
    assert "podgate attach" in direct("approve", run, "--by", "bo", expect=1)["findings"][0]["fix"]
    done = direct("attach", run)
    assert (done["status"], done["decision"]["by"], done.errors) == ("done", "ada", {})


def test_an_approval_that_stands_is_spent_by_attach(served, ssh_pod):
    pod, run = away_and_back(served, ssh_pod, "retire", "old", "--to", "shelf")
    assert served("attach", run)["status"] == "done"
    assert not (pod.workspace / "old").exists()


def test_an_approval_that_stands_is_still_voided_by_a_change_or_a_cancel(direct, ssh_pod):
    pod, run = away_and_back(direct, ssh_pod, "retire", "old", "--to", "shelf")
    (pod.workspace / "old/late").touch()
    assert list(direct("attach", run, expect=1).errors) == ["retire.changed", "gate.void"]

    waiting = direct("retire", "old", "--to", "shelf", expect=3)
    pod.stop()
    direct("approve", waiting["run"], "--by", "ada", expect=1)
    assert direct("cancel", waiting["run"])["status"] == "cancelled"
    pod.start()
    assert (direct.retry(waiting["run"]), (pod.workspace / "old/a").exists()) == ("cancelled", True)


@podgate_flow(subject="fleet")
def audit(pods=(), allow=(), fleet=""):
    run, spent = this_run(), []
    for number in (1, 2):
        gate = Gate(run, number)
        operation = gate.operation or gate.ask(Plan(title=f"Step {number}", choices=["approve"], inputs={}))
        spent.append([operation.plan.title, operation.decision.by])
    return Outcome({"spent": spent})


def test_a_run_holds_gates_in_turn_and_each_needs_its_own_answer(direct, monkeypatch):
    monkeypatch.setitem(no_server.FLOWS, "audit", audit)
    first = direct("audit", expect=3)
    second = direct("approve", first["run"], "--by", "ada", expect=3)
    assert (first["gate"]["title"], second["gate"]["title"], second["run"]) == (
        "Step 1",
        "Step 2",
        first["run"],
    )
    assert direct("approve", first["gate"]["id"], "--by", "ada", expect=1).codes == ["gate.closed"]
    assert direct.retry(first["run"]) == "waiting"

    assert direct("approve", first["run"], "--by", "bo")["spent"] == [["Step 1", "ada"], ["Step 2", "bo"]]
    assert all(f"{name} chose approve" in direct.text("show", first["run"]).out for name in ("ada", "bo"))
