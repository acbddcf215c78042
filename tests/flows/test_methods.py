"""The methods through the whole flow. tests/trainer shows that each of them learns."""

import json
import math
import uuid
from pathlib import Path

import pytest

from podgate.training.approved import Training
from support import tiny_model
from support.promoting import write_track
from support.runs import commit_script, read
from support.workspace import chat

GO = ("train", "recipe.yaml", "--confirm-experiment")
REWARD = "def short(completion_ids, **_):\n    return [sum(token % 2 for token in ids) for ids in completion_ids]\n"
SCORE = "def asks(prompts, **_):\n    return [float('?' in chat[-1]['content']) for chat in prompts]\n"


def write_pairs(workspace):
    rows = [{"prompt": chat(n)["messages"][:1], "chosen": f"It is {n}.", "rejected": "No."} for n in range(8)]
    (workspace.root / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.slow
def test_four_methods_chain_each_from_the_last_ones_policy(direct, model):
    write_pairs(direct)
    commit_script(direct.root, REWARD, "score.py")
    stages = [
        "sft",
        {"method": "dpo", "data": {"train": "pairs.jsonl"}, "train": {"beta": 0.2}},
        {"method": "ppo", "merge": True},
        "grpo",
    ]
    train = {"learning_rate": 0.003, "max_steps": 3, "batch_size": 4, "max_length": 256, "max_new_tokens": 6}
    direct.recipe(model, stages=stages, train=train, reward={"function": "score.py:short"})

    sft, dpo, ppo, grpo = direct(*GO, "--no-rehearsal")["stages"]

    assert [len(stage["losses"]) for stage in (sft, dpo, ppo, grpo)] == [3] * 4
    assert dpo["losses"][0] == pytest.approx(math.log(2), abs=1e-4)
    assert ppo["metrics"]["kl"][0] == pytest.approx(0, abs=1e-4)
    assert len(grpo["metrics"]["reward"]) == 3
    assert [one["kind"] for one in direct("models")["models"]] == ["adapter", "adapter", "model", "adapter"]


@pytest.mark.slow
def test_a_reward_model_trains_and_the_labs_own_function_scores_the_sealed_rows(direct, ssh_pod, model):
    pod = ssh_pod(f"pod-{uuid.uuid4().hex[:6]}")
    direct.configure({pod.name: pod.entry()})
    commit_script(pod.workspace, SCORE, "asking.py")
    commit_script(pod.workspace, "from asking import asks\n", "score.py")
    judge = tiny_model.judge(model, pod.workspace / "judge")
    train = {"learning_rate": 0.003, "max_steps": 2, "batch_size": 4, "max_length": 256, "max_new_tokens": 6}
    rules = {"metric": "score", "function": "score.py:asks", "margin": 0, "floors": {}, "max_family_drop": 1}
    write_track(direct, model, method="ppo", reward={"model": str(judge)}, train=train, promotion=rules)

    trained = direct(*GO, "--no-rehearsal")
    measured = direct("eval", trained["run"])

    assert all(trained["metrics"]["reward"]) and len(trained["metrics"]["reward"]) == 2
    assert [one["metrics"]["score"] for one in measured["models"].values()] == [0.5, 0.5]
    assert measured["verdict"] == "loses"
    commit_script(pod.workspace, SCORE.replace("?", "."), "asking.py")
    assert direct("eval", trained["run"], expect=1).errors["command.modified"].startswith("asking.py changed")


@pytest.mark.slow
def test_pretrain_sft_and_kto_chain_and_the_plan_counts_pieces(direct, model):
    (direct.root / "corpus.txt").write_text("Owls hunt at night.\n" + "Moss grows on the wall. " * 20 + "\n")
    rows = [{**chat(n), "label": n < 4} for n in range(8)]
    (direct.root / "labelled.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    stages = [
        {"method": "pretrain", "data": {"train": "corpus.txt"}, "adapter": "none"},
        "sft",
        {"method": "kto", "data": {"train": "labelled.jsonl"}},
    ]
    direct.recipe(model, stages=stages, train={"epochs": 1, "batch_size": 4, "max_length": 64})

    trained = direct(*GO, "--no-rehearsal")

    pretrain, _, kto = trained["stages"]
    planned = Training.of_run(direct.lab().ledger, trained["run"]).stages["pretrain"]
    assert "data.in_pieces" in trained.codes
    assert planned.steps == len(pretrain["losses"]) == 3
    assert kto["losses"][0] == pytest.approx(0.5, abs=1e-4)
    assert [one["kind"] for one in direct("models")["models"]] == ["model", "adapter", "adapter"]


@pytest.mark.slow
def test_a_reward_stage_judges_a_later_one_and_is_never_taken_for_a_chat_model(direct, model):
    write_pairs(direct)
    judging = {"name": "judge", "method": "reward", "data": {"train": "pairs.jsonl"}}
    train = {"learning_rate": 0.003, "max_steps": 2, "batch_size": 4, "max_length": 256, "max_new_tokens": 4}
    direct.recipe(model, stages=["sft", judging, {"method": "grpo", "reward": "judge"}], train=train)

    piped = direct(*GO)

    sft, judge, grpo = piped["stages"]
    launch = read(Path(grpo["dir"], "launch.json"))
    assert [launch[key] for key in ("model", "adapter", "reward_model")] == [
        None,
        sft["output"],
        judge["output"],
    ]
    for command, *flags in (["chat", "--prompt", "a"], ["export", "--as", "merged"], ["eval"], ["promote"]):
        assert list(direct(command, judge["checkpoint"], *flags, expect=2).errors) == ["model.is_reward"]
    direct.recipe(judge["checkpoint"])
    assert list(direct(*GO, expect=2).errors) == ["model.is_reward"]
    direct.recipe(model, method="ppo", reward={"model": sft["checkpoint"]}, train=train)
    assert list(direct(*GO, expect=2).errors) == ["reward.model"]

    later = direct(*GO, "--set", f"reward.model={piped['run']}")

    assert read(Path(later["dir"], "launch.json"))["reward_model"] == judge["output"]
    assert read(Path(later["dir"], "run_manifest.json"))["reward_model"]["name"] == judge["checkpoint"]


@pytest.mark.slow
def test_what_a_method_cannot_use_is_refused_before_the_gate(direct, model):
    direct.recipe(model)
    (direct.root / "loose.py").write_text(REWARD)
    for changes, code, exit_status in [
        (["method=dpo"], "data.wrong_kind", 1),
        (["method=ppo", "reward.function=loose.py:short"], "command.untracked", 1),
        (["train.max_grad_nrom=1"], "config.unknown_key", 2),
    ]:
        words = [word for change in changes for word in ("--set", change)]
        assert list(direct(*GO, *words, expect=exit_status).errors) == [code]
