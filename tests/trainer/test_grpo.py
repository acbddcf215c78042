import statistics
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from podgate.trainer.encoding import in_parts
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.methods import grpo, order
from podgate.trainer.prefix_sharing.forward import Forests
from support.reinforcing import only_problem, probe, rewarded

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {}}}]
ROWS = [
    {"prompt": [{"role": "user", "content": "with tools"}], "tools": TOOLS},
    {"prompt": [{"role": "user", "content": "hi"}]},
]


@pytest.fixture
def trained_on(monkeypatch):
    """Each micro-batch that TRL computes a loss for, with its tokens' log-probabilities."""
    seen, usual = [], grpo.Trainer._get_per_token_logps_and_entropies

    def noting(self, model, input_ids, attention_mask, logits_to_keep, **more):
        result = usual(self, model, input_ids, attention_mask, logits_to_keep, **more)
        for ids, mask, log_probs in zip(input_ids, attention_mask.bool(), result[0].detach(), strict=True):
            cut = len(ids) - logits_to_keep
            prompt, answer = ids[:cut][mask[:cut]].tolist(), ids[cut:][mask[cut:]].tolist()
            seen.append((prompt, answer, log_probs[mask[cut:]].tolist()))
        return result

    monkeypatch.setattr(grpo.Trainer, "_get_per_token_logps_and_entropies", noting)
    return seen


def test_the_reward_rises(bench):
    train = {"max_steps": 20, "batch_size": 8, "learning_rate": 2e-2, "max_new_tokens": 2}

    summary = bench.train(train=train, **rewarded(bench, "grpo"))

    reward = [4 * value for value in summary["metrics"]["reward"]]  # The share of letters.
    assert statistics.fmean(reward[-4:]) > statistics.fmean(reward[:4]) + 0.2


def test_trl_trains_on_our_prompts_with_their_tools(bench, trained_on):
    train = {"batch_size": 2, "settings": {"num_generations": 3}}

    bench.train(train=train, data={"train": bench.data(ROWS)}, **rewarded(bench, "grpo"))

    tokenizer = AutoTokenizer.from_pretrained(bench.model)
    ours = [Encoder(tokenizer).prompt(row).input_ids for row in ROWS]
    assert "look" in tokenizer.decode(ours[0])
    assert sorted(prompt for prompt, _, _ in trained_on) == sorted(ours * 3)


def test_padding_does_not_move_learned_positions(bench, trained_on):
    model = GPT2LMHeadModel(
        GPT2Config(vocab_size=259, n_embd=16, n_layer=1, n_head=2, eos_token_id=2, bos_token_id=0)
    )
    model.eval().save_pretrained(bench.own_model())
    train = {"batch_size": 2, "settings": {"num_generations": 2}}

    bench.train("run", None, train, {"train": bench.data(ROWS)}, **rewarded(bench, "grpo"))

    assert len(trained_on) == 4
    for prompt, answer, log_probs in trained_on:
        alone = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        assert log_probs == pytest.approx(alone[range(len(answer)), answer].tolist(), abs=1e-5)


def test_each_epoch_has_every_row_whatever_the_number_of_processes():
    def steps(world_size, epoch):
        same = {"train_sampling_strategy": "random", "data_seed": 1, "world_size": world_size}
        places = [SimpleNamespace(process_index=rank, **same) for rank in range(world_size)]
        shares = [
            [order.share_of(args, rows) for rows in in_parts(order.filled(args, 10, 4, epoch), 4)]
            for args in places
        ]
        return [[row for share in step for row in share] for step in zip(*shares, strict=True)]

    assert [len(step) for step in steps(1, 0)] == [4, 4, 4]
    assert {row for step in steps(1, 0) for row in step} == set(range(10))
    assert steps(1, 0) == steps(2, 0) != steps(2, 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"num_generations": 1},
        {"num_iterations": 2},
        {"steps_per_generation": 2},
        {"sync_ref_model": True},
        {"beta": -1},
    ],
    ids=str,
)
def test_settings_that_cannot_work_are_refused_before_the_gate(bench, settings):
    told = only_problem(probe(bench, train={"settings": settings}, **rewarded(bench, "grpo")))

    assert told.startswith("config.invalid")
    assert next(iter(settings)) in told


@pytest.mark.slow
def test_two_processes_share_a_steps_prompts(bench):
    source = "def reward(n, completion_ids): return [k + i % 2 for i, k in enumerate(n)]"
    rows = [{**ROWS[1], "n": n} for n in (1, 2, 4, 9)]
    data = {"train": bench.data(rows), "dev": bench.data(rows[:1], "dev")}
    train = {"epochs": 2, "save_steps": 1, "settings": {"beta": 0.1, "num_generations": 2}}

    summary = bench.train(train=train, data=data, processes=2, **rewarded(bench, "grpo", source))

    assert summary["metrics"]["reward"] == [4.5, 4.5]
    assert summary["metrics"]["kl"][0] == 0 < summary["metrics"]["kl"][1]
    assert summary["eval_loss"] == -1


@pytest.mark.parametrize("method", ["grpo", "ppo"])
def test_an_update_runs_a_prompt_once_and_is_the_same_for_that(bench, monkeypatch, method):
    usual, sizes = Forests.inputs, []
    monkeypatch.setattr(
        Forests,
        "inputs",
        lambda self, model, tree, device: sizes.append(len(tree)) or usual(self, model, tree, device),
    )
    rows = [
        {"prompt": [{"role": "user", "content": letter * 100}]}
        for letter in ("ab" if method == "grpo" else "aa")
    ]
    settings = {"num_generations": 4} if method == "grpo" else {}
    train = {
        "max_steps": 2,
        "batch_size": 2,
        "max_new_tokens": 4,
        "learning_rate": 1e-3,
        "settings": settings,
    }
    shared, plain = (
        bench.train(
            str(allowed),
            train={**train, "share_prefixes": allowed},
            data={"train": bench.data(rows)},
            **rewarded(bench, method),
        )
        for allowed in (True, False)
    )
    assert (shared["sharing"]["kernel"], 100 < max(sizes) < 150) == ("stripes", True)
    assert shared["losses"] == pytest.approx(plain["losses"], rel=1e-3, abs=1e-5)
    assert shared["metrics"]["reward"] == plain["metrics"]["reward"]
