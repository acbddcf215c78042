import json
import math
import statistics
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.methods.ppo import maths
from support.reinforcing import largest_difference, only_problem, probe, rewarded

LOGGED = {"method": "ppo"}
# Every process notes the weights that it trains with, as the last step's samples are scored.
NOTING = """
import gc, os, pathlib, torch

def reward(completion_ids, trainer_state, **kwargs):
    (trainer,) = [one for one in gc.get_objects() if type(one).__name__ == "SampledTrainer"]
    trained = [w.data for w in (*trainer.model.parameters(), *trainer.value_head.parameters()) if w.requires_grad]
    if trainer_state.global_step == 2:
        torch.save([trained, completion_ids], pathlib.Path(__file__).with_name(os.environ["RANK"]))
    return [sum(ids) / 1000 for ids in completion_ids]
"""


def episode(number, last, reward):
    call = {"name": "look", "arguments": {"n": number}}
    turns = [
        {"role": "user", "content": f"task {number}"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "seen"},
        {"role": "assistant", "content": last},
    ]
    return {"messages": turns, "reward": reward}


EPISODES = [episode(n, *ending) for n in range(3) for ending in [("done", 1.0), ("I give up", 0.0)]]


def likelihood(model, tokenizer, row):
    example = Encoder(tokenizer).example(row)
    with torch.no_grad():
        return -model(torch.tensor([example.input_ids]), labels=torch.tensor([example.labels])).loss.item()


def test_gae_matches_a_worked_example():
    # Errors: 1 + .9*1 - .5 = 1.4, 0 + .9*2 - 1 = .8, 3 + 0 - 2 = 1. Each adds .9*.5 of the next advantage.
    advantages, returns = maths.gae(torch.tensor([1.0, 0, 3]), torch.tensor([0.5, 1, 2]), 0.9, 0.5)

    assert advantages.tolist() == pytest.approx([1.9625, 1.25, 1])
    assert returns.tolist() == pytest.approx([2.4625, 2.25, 3])


def test_tokens_pay_for_their_kl_and_the_last_earns_the_score():
    paid = maths.token_rewards(2.0, torch.tensor([-1.0, -3]), torch.tensor([-2.0, -1]), 0.1)

    assert paid.tolist() == pytest.approx([-0.1, 2.2])


def test_the_policy_loss_is_clipped_only_where_the_move_helps():
    log_probs = torch.tensor([1.5, 0.5, 1.5, 0.5, 1.1]).log().sub(2).requires_grad_()
    advantages = torch.tensor([2.0, 2, -1, -1, 3])

    losses = maths.policy_loss(log_probs, torch.full([5], -2.0), advantages, 0.2)
    losses.sum().backward()

    assert losses.tolist() == pytest.approx([-1.2 * 2, -0.5 * 2, 1.5, 0.8, -1.1 * 3])
    assert log_probs.grad.tolist() == pytest.approx([0, -1, 1.5, 0, -3.3])


def test_the_value_loss_takes_the_worse_of_clipped_and_unclipped():
    # From 0 towards 1: a move to .9 counts as one to .2, a move to -1 in full, and one to .1 as it is.
    losses = maths.value_loss(torch.tensor([0.9, -1, 0.1]), torch.zeros(3), torch.ones(3), 0.2)

    assert losses.tolist() == pytest.approx([0.32, 2, 0.405])


def test_a_first_step_has_the_loss_that_its_rewards_imply(bench):
    """Values start at the mean reward of 2, and whitened advantages sum to 0. That leaves the value loss."""
    source = "def reward(completions): return [0, 1, 2, 5]"
    train = {"max_steps": 1, "max_new_tokens": 2, "micro_batch_size": 2}
    settings = {"num_ppo_epochs": 1, "lam": 0.5, "vf_coef": 0.3}

    summary = bench.train(train=train | {"settings": settings}, **rewarded(bench, "ppo", source))

    errors = [share * error for error in (-2, -1, 0, 3) for share in (0.5, 1)]
    assert summary["losses"] == pytest.approx([0.3 * sum(0.5 * error**2 for error in errors) / 8], abs=1e-5)
    assert summary["metrics"] == {"reward": [2], "kl": [0]}


def test_the_reward_rises_and_the_result_is_a_plain_adapter(bench):
    data = {"train": bench.data(), "dev": bench.data(name="dev")}
    train = {"max_steps": 30, "batch_size": 32, "save_steps": 30, "learning_rate": 5e-3}
    train["settings"] = {"kl_coef": 0.005}

    summary = bench.train(train=train, data=data, **rewarded(bench, "ppo"))

    reward, kl = summary["metrics"]["reward"], summary["metrics"]["kl"]
    assert statistics.fmean(reward[-4:]) > statistics.fmean(reward[:4]) + 0.2
    assert kl[0] == 0 < kl[-1]
    assert "value_head.safetensors" not in summary["files"]
    assert load_file(bench.folder / "run/checkpoints/checkpoint-30/value_head.safetensors")["weight"].any()
    model = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(bench.model), summary["adapter_dir"]
    )
    tokenizer, letters = AutoTokenizer.from_pretrained(summary["adapter_dir"]), []
    for line in Path(data["dev"]["path"]).read_text().splitlines():
        asked = tokenizer.apply_chat_template(
            json.loads(line)["messages"][:1], add_generation_prompt=True, return_tensors="pt"
        )
        answer = model.generate(**asked, max_new_tokens=8, do_sample=False)[0, asked["input_ids"].shape[1] :]
        text = tokenizer.decode(answer, skip_special_tokens=True)
        letters.append(sum(c.isascii() and c.isalpha() for c in text) / 8)
    assert summary["eval_loss"] == pytest.approx(-statistics.fmean(letters))


@pytest.mark.parametrize("method", ["ppo", "grpo"])
def test_samples_ignore_the_models_generation_config(bench, method):
    train = {"max_steps": 2, "batch_size": 2}
    usual = bench.train("usual", train=train, **rewarded(bench, method))
    own = {
        "do_sample": True,
        "top_k": 1,
        "min_p": 0.9,
        "repetition_penalty": 9.0,
        "suppress_tokens": [*range(9, 99)],
    }
    (bench.own_model() / "generation_config.json").write_text(json.dumps(own))

    assert bench.train("own", train=train, **rewarded(bench, method))["metrics"] == usual["metrics"]


@pytest.mark.parametrize("adapter", [{"dropout": 0.3}, None], ids=["lora", "full"])
@pytest.mark.parametrize("method", ["ppo", "grpo"])
def test_the_reference_is_the_starting_policy_also_after_a_resume(bench, method, adapter):
    earlier = bench.train("sft", train={"max_steps": 3})["adapter_dir"]
    settings = {"num_ppo_epochs": 2} if method == "ppo" else {"beta": 0.1, "num_generations": 2}
    train = {"epochs": 1.5, "batch_size": 3, "save_steps": 1, "save_total_limit": 9, "settings": settings}
    train |= {
        "learning_rate": 1e-3,
        "lr_scheduler": "cosine",
        "max_new_tokens": 4,
        "gradient_checkpointing": bool(adapter),
    }
    data = {"train": bench.data(), "dev": bench.data(name="dev")}

    def run(name, **launch):
        return bench.train(
            name, adapter, train, data, {"adapter": earlier, **launch}, **rewarded(bench, method)
        )

    whole = run("whole")
    resumed = run("resumed", resume=bench.folder / "whole/checkpoints/checkpoint-2")

    assert len(whole["losses"]) == math.ceil(1.5 * math.ceil(8 / 3))
    assert whole["metrics"]["kl"][0] == pytest.approx(0, abs=1e-7)
    assert whole["metrics"]["kl"][2] > 1e-4
    assert resumed["resumed_from"] == 2
    for key in ("losses", "metrics", "dev_losses"):
        assert resumed[key] == whole[key]
    assert (
        largest_difference(
            *(bench.folder / f"{name}/checkpoints/checkpoint-5" for name in ("whole", "resumed"))
        )
        == 0
    )


def test_micro_batches_and_activation_checkpointing_change_nothing(bench):
    train = {"max_steps": 2, "optimizer": "sgd"}
    plain = bench.train("plain", train=train, optimizer="sgd", **rewarded(bench, "ppo"))
    train |= {"micro_batch_size": 1, "gradient_checkpointing": True}
    frugal = bench.train("frugal", {"dropout": 0.5}, train, optimizer="sgd", **rewarded(bench, "ppo"))

    assert frugal["losses"] == pytest.approx(plain["losses"], abs=1e-5)
    assert largest_difference(plain["adapter_dir"], frugal["adapter_dir"]) < 1e-6


@pytest.mark.parametrize(("quantization", "dtype"), [("4bit", "float32"), ("none", "bfloat16")])
@pytest.mark.parametrize("method", ["ppo", "grpo"])
def test_a_base_of_low_precision_is_rehearsed(bench, method, quantization, dtype):
    if quantization == "4bit":
        pytest.importorskip("bitsandbytes")
    train = {"batch_size": 2, "max_new_tokens": 2, "settings": {"beta": 0.1} if method == "grpo" else {}}

    summary = bench.train(
        command="rehearse", train=train, dtype=dtype, **rewarded(bench, method, quantization=quantization)
    )

    assert summary["rehearsal"]["steps"] == 4
    assert summary["metrics"]["kl"][0] == pytest.approx(0, abs=1e-6)


def test_logged_rewards_raise_the_rewarded_answers_over_the_others(bench):
    data = {"train": bench.data(EPISODES), "dev": bench.data(EPISODES[:2], "dev")}
    train = {"max_steps": 8, "batch_size": 6, "learning_rate": 1e-3, "eval_steps": 4, "save_steps": 4}

    summary = bench.train(train=train, data=data, recipe=LOGGED)

    tokenizer, base = (
        AutoTokenizer.from_pretrained(bench.model),
        AutoModelForCausalLM.from_pretrained(bench.model),
    )
    before = [likelihood(base, tokenizer, row) for row in EPISODES]
    trained = PeftModel.from_pretrained(base, summary["adapter_dir"])
    gains = [likelihood(trained, tokenizer, row) - old for row, old in zip(EPISODES, before, strict=True)]
    assert min(gains[::2]) > 0 > max(gains[1::2])
    # Advantages are 1 and -1. Both answers have a call of 25 tokens and two end tokens, beside their words.
    good, bad = 27 + len("done"), 27 + len("I give up")
    assert summary["losses"][0] == pytest.approx((bad - good) / (bad + good))
    assert summary["dev_losses"][-1][1] < summary["losses"][0]
    assert summary["metrics"].keys() == {"kl"}

    start = bench.folder / "run/checkpoints/checkpoint-4"
    resumed = bench.train("resumed", train=train, data=data, launch={"resume": start}, recipe=LOGGED)
    assert resumed["losses"] == summary["losses"]


def test_equal_logged_rewards_are_refused_but_not_among_the_rehearsed_rows(bench):
    assert only_problem(probe(bench, EPISODES[::2], recipe=LOGGED)).startswith("reward.constant")
    assert (
        bench.refusal(data={"train": bench.data(EPISODES[::2])}, recipe=LOGGED)["code"] == "reward.constant"
    )

    data = {"train": bench.data(EPISODES)}
    summary = bench.train("trial", command="rehearse", train={"batch_size": 2}, data=data, recipe=LOGGED)
    assert summary["rehearsal"]["loss"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("settings", "recipe", "told"),
    [
        ({}, {"resources": {"strategy": "zero2"}}, "set resources.strategy to ddp"),
        ({"lam": 0.5}, {}, "lam is for sampling"),
        ({"kl_coef": "high"}, {}, "should be a number"),
        ({"cliprange": 0}, {}, "cliprange must be above 0"),
        ({"gamma": 1.5}, {"reward": {"builtin": "tool_call"}}, "at most 1"),
        ({"num_ppo_epochs": 1.5}, {"reward": {"builtin": "tool_call"}}, "should be a whole number"),
        ({"kl_coeff": 0.1}, {}, "Did you mean `kl_coef`"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_the_gate(bench, settings, recipe, told):
    problems = probe(bench, EPISODES, {"settings": settings}, recipe=LOGGED | recipe)["problems"]

    assert problems[-1]["code"].startswith("config.")
    assert told in f"{problems[-1]['message']} {problems[-1]['fix']}"


@pytest.mark.slow
def test_two_processes_have_the_logged_losses_of_one(bench):
    data = {"train": bench.data(EPISODES), "dev": bench.data(EPISODES[:3], "dev")}
    run = {
        "train": {"epochs": 2, "micro_batch_size": 1, "learning_rate": 1e-3},
        "data": data,
        "recipe": LOGGED,
    }

    one, two = bench.train("one", **run), bench.train("two", processes=2, **run)

    assert two["losses"] == pytest.approx(one["losses"], abs=1e-4)
    assert two["eval_loss"] == pytest.approx(one["eval_loss"], abs=1e-4)
    assert largest_difference(one["adapter_dir"], two["adapter_dir"]) < 1e-4


@pytest.mark.slow
def test_two_processes_sample_apart_keep_equal_weights_and_resume(bench):
    data = {"train": bench.data(), "dev": bench.data(EPISODES[:3], "dev")}
    train = {"max_steps": 3, "micro_batch_size": 1, "save_steps": 2, "eval_steps": 3}

    summary = bench.train(train=train, data=data, processes=2, **rewarded(bench, "ppo", NOTING))

    (first, first_samples), (second, second_samples) = (
        torch.load(bench.folder / "lab" / rank) for rank in "01"
    )
    assert all(map(torch.equal, first, second))
    assert first_samples != second_samples
    assert summary["metrics"]["kl"][-1] > 0

    launch = {"resume": bench.folder / "run/checkpoints/checkpoint-2"}
    resumed = bench.train(
        "resumed", train=train, data=data, launch=launch, processes=2, **rewarded(bench, "ppo", NOTING)
    )
    assert largest_difference(summary["adapter_dir"], resumed["adapter_dir"]) == 0
