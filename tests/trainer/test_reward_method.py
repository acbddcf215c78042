"""`method: reward`. test_rewards.py has the rewards that PPO and GRPO are given."""

import json
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer
from trl import RewardConfig, RewardTrainer

from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.scoring import Samples
from podgate.trainer.scoring.reward_model import ModelReward
from support import tiny_model
from support.reinforcing import largest_difference, only_problem, probe, weights

REWARD = {"method": "reward"}
OWN = {"name": "stage:judge", "revision": None, "digest": None}


def pair(number):
    asked, chosen = f"go {number}", "call" + "!" * (number % 3)
    sides = {
        "prompt_messages": ("user", asked),
        "chosen": ("assistant", chosen),
        "rejected": ("assistant", "refuse"),
    }
    return {key: [{"role": role, "content": text}] for key, (role, text) in sides.items()}


PAIRS, UNSEEN = [pair(number) for number in range(8)], [pair(number) for number in (8, 9, 10)]


def trained(bench, *name, train=None, **changes):
    data = {"train": bench.data(PAIRS), "dev": bench.data(UNSEEN, "dev")}
    return bench.train(
        *name, **{"recipe": REWARD, "data": data, "train": train or {"max_steps": 2}, **changes}
    )


def as_ppo_scores(folder, side):
    tokenizer = tiny_model.tokenizer()
    prompts = [Encoder(tokenizer).prompt({"line": 1, "prompt": row["prompt_messages"]}) for row in UNSEEN]
    answers = [
        tokenizer(row[side][0]["content"] + "<|im_end|>", add_special_tokens=False).input_ids
        for row in UNSEEN
    ]
    manifest = {"reward_model": OWN, "dtype": "float32", "device": "cpu"}
    return torch.tensor(ModelReward(manifest, tokenizer, 2, Path(folder))(Samples(prompts, answers)))


@pytest.mark.parametrize("ending", ["\\n", ""], ids=["newline", "padding-token"])
@pytest.mark.parametrize("adapter", [{"rank": 8}, None], ids=["lora", "full"])
def test_it_learns_to_rank_and_scores_samples_as_it_scored_its_rows(bench, adapter, ending):
    template = tiny_model.TEMPLATE.replace("'<|im_end|>\\n'", f"'<|im_end|>{ending}'")
    tiny_model.tokenizer(template).save_pretrained(bench.own_model())
    summary = trained(bench, adapter=adapter, train={"max_steps": 8, "learning_rate": 2e-3})

    margins = as_ppo_scores(summary["adapter_dir"], "chosen") - as_ppo_scores(
        summary["adapter_dir"], "rejected"
    )
    assert summary["seal"]["kind"] == "model"
    assert summary["metrics"]["accuracy"][-1] == 1 and margins.min() > 1
    assert -torch.nn.functional.logsigmoid(margins).mean().item() == pytest.approx(
        summary["eval_loss"], rel=1e-3
    )


def test_each_step_has_the_loss_of_trls_own_trainer(bench):
    bench.model = tiny_model.judge(bench.model, bench.folder / "judge")
    tiny_model.tokenizer().save_pretrained(bench.model)
    settings = {"center_rewards_coefficient": 0.01, "train_sampling_strategy": "sequential"}
    theirs = RewardTrainer(
        AutoModelForSequenceClassification.from_pretrained(bench.model),
        RewardConfig(bench.folder / "trl", **tiny_model.AS_THE_BENCH, **settings),
        train_dataset=Dataset.from_list(PAIRS).rename_column("prompt_messages", "prompt"),
        processing_class=AutoTokenizer.from_pretrained(bench.model),
    )
    theirs.train()
    train = {"learning_rate": 1e-3, "max_steps": 4, "micro_batch_size": 2, "settings": settings}
    ours = trained(bench, adapter=None, train=train)
    assert ours["losses"] == pytest.approx([step["loss"] for step in theirs.state.log_history[:4]], abs=1e-4)


@pytest.mark.parametrize("adapter", [{"rank": 8}, None], ids=["lora", "full"])
def test_it_starts_from_the_earlier_stages_adapter_and_resumes(bench, adapter):
    earlier = bench.train("sft", train={"max_steps": 2})["adapter_dir"]
    run = {
        "adapter": adapter,
        "train": {"max_steps": 2, "save_steps": 1, "eval_steps": 2, "learning_rate": 1e-5},
    }
    whole = trained(bench, launch={"adapter": earlier}, **run)["adapter_dir"]
    launch = {"adapter": earlier, "resume": bench.folder / "run/checkpoints/checkpoint-1"}
    assert largest_difference(whole, trained(bench, "again", launch=launch, **run)["adapter_dir"]) == 0

    policy = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(bench.model), earlier
    ).merge_and_unload()
    name = "model.layers.0.mlp.up_proj.weight"
    assert (weights(whole)[name] - policy.state_dict()[name]).abs().max() < 1e-3
    assert (weights(whole)[name] - weights(bench.model)[name]).abs().max() > 1e-2


def test_a_later_stage_is_rehearsed_before_it_exists_and_then_trains_on_it(bench):
    ppo = {"recipe": {"method": "ppo", "reward": {"model": OWN["name"]}}, "reward_model": OWN}
    train = {"max_steps": 1, "batch_size": 2, "max_new_tokens": 3}
    assert bench.train("trial", command="rehearse", train=train, **ppo)["rehearsal"]["steps"] == 1

    judge = Path(trained(bench, "judge")["adapter_dir"])
    assert bench.train(train=train, launch={"reward_model": judge}, **ppo)["metrics"]["reward"][0]

    base, bench.model = bench.model, judge
    assert "is a reward model" in only_problem(probe(bench))
    (judge / "config.json").write_text(
        json.dumps({**json.loads((judge / "config.json").read_text()), "pad_token_id": 0})
    )
    bench.model = base
    assert (
        bench.refusal("late", train=train, launch={"reward_model": judge}, **ppo)["code"] == "model.changed"
    )


def test_a_sharded_strategy_is_refused_before_the_gate(bench):
    recipe = {**REWARD, "resources": {"strategy": "fsdp"}}
    assert "only the strategy ddp" in only_problem(probe(bench, PAIRS, recipe=recipe))


@pytest.mark.slow
def test_two_processes_take_the_steps_of_one(bench):
    one, two = (trained(bench, f"by{count}", processes=count) for count in (1, 2))
    assert [*two["losses"], two["eval_loss"]] == pytest.approx([*one["losses"], one["eval_loss"]], abs=1e-3)


@pytest.mark.slow
def test_on_a_4_bit_base(bench):
    pytest.importorskip("bitsandbytes")
    summary = trained(
        bench, recipe={**REWARD, "quantization": "4bit"}, train={"max_steps": 6, "learning_rate": 2e-3}
    )
    assert (
        as_ppo_scores(summary["adapter_dir"], "chosen") > as_ppo_scores(summary["adapter_dir"], "rejected")
    ).all()
