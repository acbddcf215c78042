"""The methods through the whole flow. tests/trainer shows that each of them learns."""

import json
import math

import pytest

from support.runs import commit_script
from support.workspace import chat

GO = ("train", "recipe.yaml", "--confirm-experiment")
REWARD = "def short(completion_ids, **_):\n    return [sum(token % 2 for token in ids) for ids in completion_ids]\n"


def write_pairs(workspace):
    rows = [{"prompt": chat(n)["messages"][:1], "chosen": f"It is {n}.", "rejected": "No."} for n in range(8)]
    (workspace.root / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.slow
def test_four_methods_chain_each_from_the_last_ones_policy(served, model):
    write_pairs(served)
    commit_script(served.root, REWARD, "score.py")
    stages = [
        "sft",
        {"method": "dpo", "data": {"train": "pairs.jsonl"}, "train": {"beta": 0.2}},
        {"method": "ppo", "merge": True},
        "grpo",
    ]
    train = {"learning_rate": 0.003, "max_steps": 3, "batch_size": 4, "max_length": 256, "max_new_tokens": 6}
    served.recipe(model, stages=stages, train=train, reward={"function": "score.py:short"})

    sft, dpo, ppo, grpo = served(*GO, "--no-rehearsal")["stages"]

    assert [len(stage["losses"]) for stage in (sft, dpo, ppo, grpo)] == [3] * 4
    assert dpo["losses"][0] == pytest.approx(math.log(2), abs=1e-4)
    assert ppo["metrics"]["kl"][0] == pytest.approx(0, abs=1e-4)
    assert len(grpo["metrics"]["reward"]) == 3
    assert [one["kind"] for one in served("models")["models"]] == ["adapter", "adapter", "model", "adapter"]


def test_what_a_method_cannot_use_is_refused_before_the_gate(served, model):
    served.recipe(model)
    (served.root / "loose.py").write_text(REWARD)
    for changes, code, exit_status in [
        (["method=dpo"], "data.wrong_kind", 1),
        (["method=ppo", "reward.function=loose.py:short"], "command.untracked", 1),
        (["train.max_grad_nrom=1"], "config.unknown_key", 2),
    ]:
        words = [word for change in changes for word in ("--set", change)]
        assert list(served(*GO, *words, expect=exit_status).errors) == [code]
