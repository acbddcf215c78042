import os

import pytest

from support.talking import PONG, SYSTEM, owner, status_of, trained
from support.workspace import finish, until

SHOWN = "pong é\\x1b[2J"


@pytest.fixture
def made(model):
    return trained(model)


def test_a_conversation_remembers_and_its_text_stays_text(made):
    theirs, ours = os.pipe()
    os.write(ours, b"ping\nmore\n/clear\n\nmore\ntime?\n")
    os.close(ours)
    reply = finish(made.lab.spawn("chat", made.run, "--max-tokens", 80, stdin=theirs))
    os.close(theirs)

    assert (reply.status, reply.out.splitlines()[:3]) == (0, [SHOWN, "twice", "of what?"]), reply.err
    assert "\x1b" not in reply.out
    assert SYSTEM in reply.err and "1 tool that" in reply.err
    ledger = made.lab.lab().ledger
    (run,) = ledger.runs.latest(1)
    assert (run.kind, run.status, len(ledger.runs.jobs(run.id)), owner(made)) == ("chat", "done", 1, None)


@pytest.mark.slow
def test_one_answer_beside_the_bases(made):
    reply = made.lab("chat", made.run, "--prompt", "ping", "--against", "base", "--max-tokens", 16)
    assert (reply["answer"], reply["system"]) == (PONG, SYSTEM)
    assert "pong" not in reply["base_answer"]
    assert [finding["message"] for finding in reply["findings"]] == ["The base model's answer was cut off"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "--json prints one answer"),
        (["--prompt", " "], "empty"),
        (["--prompt", "a", "--max-tokens", "0"], "--max-tokens"),
        (["--prompt", "a", "--temperature", "nan"], "--temperature"),
        (["--prompt", "a", "--against", "champion"], "base"),
    ],
)
def test_a_bad_call_starts_nothing(direct, words, said):
    assert said in direct("chat", "tiny", *words, expect=2).errors["call.invalid"]
    assert direct("runs")["runs"] == []


def test_a_failure_before_the_job_ends_the_run(made):
    made.lab("chat", made.run, "--prompt", "ping", "--pod", "nowhere", expect=2)
    (run,) = made.lab("runs", "--limit", 1)["runs"]
    assert (run["kind"], run["status"]) == ("chat", "failed")


@pytest.mark.slow
def test_at_a_terminal(made):
    reply = made.lab.at_terminal(
        "", "chat", made.run, "--against", "base", "--max-tokens", 16, "--prompt", "ping"
    )
    assert reply.status == 0 and SHOWN in reply.out and "trained" in reply.out and PONG not in reply.out


@pytest.mark.slow
def test_a_prompt_beyond_the_context_is_refused(made):
    reply = made.lab("chat", made.run, "--prompt", "x" * 2100, expect=1)
    assert "the model takes 2,048" in reply.errors["chat.unanswered"]
    assert owner(made) is None


@pytest.mark.slow
def test_a_whole_model_is_used_here_when_its_pod_is_gone(direct, model, ssh_pod):
    pod = ssh_pod()
    here = {name: {"local": True, "gpus": 0} for name in direct.lab().fleet.pods}
    direct.configure(
        {**here, "pod1": pod.entry()}, archives={"shelf": {"folder": "shelf", "pod": next(iter(here))}}
    )
    direct.recipe(model, rows=2, merge=True, archive="shelf")
    steps = ("--set", "train.max_steps=60", "--set", "train.batch_size=2")
    run = direct("train", "recipe.yaml", "--pod", "pod1", "--confirm-experiment", *steps)["run"]
    pod.power_off()
    reply = direct("chat", run, "--prompt", "Say 1", "--against", "base", "--max-tokens", 12)
    assert (reply["answer"], reply["system"]) == ("It is 1.", None)
    assert "It is" not in reply["base_answer"]


@pytest.mark.slow
def test_cancel_stops_it_while_it_loads(made):
    process = made.lab.spawn("chat", made.run, "--prompt", "ping", "--json")
    run = until(lambda: owner(made))
    made.lab("cancel", run)
    assert list(finish(process).errors) == ["run.ended"]
    assert (status_of(made, run), owner(made)) == ("cancelled", None)
