"""FSDP and DeepSpeed's ZeRO, really sharded over two processes on the CPU."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from podgate.trainer.models.weights import load
from support import families
from support.reinforcing import rewarded

pytestmark = pytest.mark.slow
STRATEGIES = ["fsdp", "zero3"]
STEPS = {"max_steps": 4, "save_steps": 2}
ASKED = [{"role": "user", "content": "go"}]
YES, NO = ([{"role": "assistant", "content": word}] for word in ("yes", "not at all"))
PAIR = {"messages": ASKED + YES, "prompt_messages": ASKED, "chosen": YES, "rejected": NO}


def sharded(strategy, **recipe):
    return {"processes": 2, "recipe": {"resources": {"strategy": strategy}, **recipe}}


def assert_sharded(summary, strategy, whole, adapter=0):
    first, second = summary["parameters_held"]
    assert all(0.4 * whole < one["trained"] < 0.6 * whole for one in (first, second))
    if strategy == "fsdp":
        assert (first["loaded"], second["loaded"]) == (whole, adapter)
    else:  # An adapter is whole until DeepSpeed starts.
        assert first["loaded"] == second["loaded"] < 0.7 * whole


def weights(summary):
    (file,) = Path(summary["adapter_dir"]).glob("*.safetensors")
    return load_file(file)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_adapter_is_trained_in_shards_merged_and_resumed(bench, strategy):
    one = bench.train("one", train=STEPS, recipe={"merge": True})
    many = bench.train("many", train=STEPS, **sharded(strategy, merge=True))
    assert_sharded(many, strategy, one["parameters_held"][0]["loaded"], adapter=2 * 8 * (4 * 64 + 3 * 96))
    assert (many["sharing"]["kernel"], many["losses"]) == ("stripes", pytest.approx(one["losses"], rel=1e-3))
    torch.testing.assert_close(weights(many), weights(one), atol=1e-3, rtol=0)

    resume = shutil.copytree(bench.folder / "many/checkpoints/checkpoint-2", bench.folder / "checkpoint-2")
    again = bench.train("again", train=STEPS, launch={"resume": resume}, **sharded(strategy))
    assert (again["resumed_from"], again["losses"]) == (2, pytest.approx(many["losses"], rel=1e-4))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_all_weights_go_on_from_an_adapter_against_a_reference(bench, strategy):
    launch = {"adapter": bench.train("sft")["adapter_dir"]}
    same = {"adapter": None, "launch": launch, "data": {"train": bench.data([PAIR] * 4, "pairs")}}
    train = {"max_steps": 3, "learning_rate": 1e-4}
    one = bench.train("one", train=train, recipe={"method": "dpo"}, **same)
    many = bench.train("many", train=train, **sharded(strategy, method="dpo"), **same)
    assert_sharded(many, strategy, one["parameters_held"][0]["loaded"])
    assert many["losses"] == pytest.approx(one["losses"], rel=1e-2)
    torch.testing.assert_close(weights(many), weights(one), atol=1e-3, rtol=0)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_grpo_on_all_weights_measures_its_kl_from_the_starting_policy(bench, strategy):
    launch = {"adapter": bench.train("sft")["adapter_dir"]}
    train = {"max_steps": 2, "learning_rate": 1e-3, "settings": {"beta": 0.1, "num_generations": 2}}
    data = {"train": bench.data(), "dev": bench.data(name="dev")}
    own = rewarded(bench, "grpo", resources={"strategy": strategy})
    first, second = bench.train("run", None, train, data, launch, processes=2, **own)["metrics"]["kl"]
    assert first == pytest.approx(0, abs=1e-6)
    assert second > 1e-4


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_experts_are_rehearsed_in_shards(bench, strategy):
    bench.model = families.build("qwen3_moe", bench.folder / "experts")
    one = bench.train("one", command="rehearse")["rehearsal"]
    many = bench.train("many", command="rehearse", **sharded(strategy))["rehearsal"]
    assert many["trainable_parameters"] == one["trainable_parameters"]
    assert many["loss"] == pytest.approx(one["loss"], rel=1e-2)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_dpo_goes_on_with_a_dora_adapter_and_whole_modules(bench, strategy):
    adapter = {"dora": True, "modules_to_save": ["lm_head"]}
    launch = {"adapter": bench.train("sft", adapter)["adapter_dir"]}
    same = {"adapter": adapter, "launch": launch, "data": {"train": bench.data([PAIR] * 4, "pairs")}}
    train = {"max_steps": 3, "learning_rate": 1e-3}
    one = bench.train("one", train=train, recipe={"method": "dpo"}, **same)
    many = bench.train("many", train=train, **sharded(strategy, method="dpo"), **same)
    assert many["losses"] == pytest.approx(one["losses"], rel=1e-2)


def test_under_fsdp_a_frozen_base_stays_in_the_runs_dtype(bench):
    manifest = json.loads((bench.plan(dtype="bfloat16", **sharded("fsdp")) / "run_manifest.json").read_text())
    model = load(manifest, {}, bench.pin(), bench.model, None, None)
    kinds = {(weight.requires_grad, weight.dtype) for weight in model.parameters()}
    assert kinds == {(False, torch.bfloat16), (True, torch.float32)}
