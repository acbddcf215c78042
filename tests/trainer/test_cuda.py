"""The paths that need a GPU. Each skips without one; docs/guarantees.md says which have run on one."""

import importlib.util
import json

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

GPUS = torch.cuda.device_count()
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not GPUS, reason="needs a GPU")]
ASKED = [{"role": "user", "content": "go"}]
CALL, REFUSAL = (
    [{"role": "assistant", "content": json.dumps({"decision": word})}] for word in ("call", "no_tool")
)
ROWS = {
    "sft": {"messages": ASKED + CALL},
    "dpo": {"messages": ASKED + CALL, "prompt_messages": ASKED, "chosen": CALL, "rejected": REFUSAL},
}
SCORER = {"builtin": "tool_call", "function": None, "model": None}


def on_gpus(bench, name, method="sft", processes=1, strategy="ddp", dtype="bfloat16", recipe=None, **more):
    """In a process of its own, since the other tests hide the GPUs from this one."""
    recipe = {"method": method, "resources": {"strategy": strategy}, **(recipe or {})}
    data = {"train": bench.data([ROWS.get(method, ROWS["sft"])] * 8)}
    run_dir = bench.plan(
        name,
        recipe=recipe,
        data=data,
        device="cuda",
        dtype=dtype,
        processes=processes,
        train={"max_steps": 8, "save_steps": 4},
        **more,
    )
    assert bench.spawn("train", run_dir).wait() == 0
    return json.loads((run_dir / "training_summary.json").read_text())


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("method", ["sft", "dpo"])
def test_the_loss_falls(bench, method, dtype):
    summary = on_gpus(bench, "run", method, dtype=dtype)
    assert summary["device"] == "cuda"
    assert summary["losses"][-1] < summary["losses"][0]


@pytest.mark.parametrize("method", ["ppo", "grpo"])
def test_sampling_methods_step(bench, method):
    assert len(on_gpus(bench, "run", method, recipe={"reward": SCORER})["metrics"]["reward"]) == 8


def test_qlora_learns_with_an_8_bit_optimizer(bench):
    losses = on_gpus(bench, "run", recipe={"quantization": "4bit"}, optimizer="paged_adamw_8bit")["losses"]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "zero2", "zero3"])
def test_each_strategy_matches_one_gpu_and_saves_whole_weights(bench, strategy):
    if strategy.startswith("zero") and not importlib.util.find_spec("deepspeed"):
        pytest.skip("needs deepspeed")
    one = on_gpus(bench, "one")
    many = on_gpus(bench, "many", processes=min(2, GPUS), strategy=strategy)
    assert many["losses"] == pytest.approx(one["losses"], rel=0.05)
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(bench.model), many["adapter_dir"])
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_long_run_takes_flex_attention_and_compiled_layers_and_sizes_its_passes(bench, dtype):
    """Only its rehearsal is taken."""
    data, train = {"train": bench.data([ROWS["sft"]] * 8)}, {"max_steps": 10**9}
    run_dir = bench.plan("long", data=data, device="cuda", dtype=dtype, train=train)
    assert bench.spawn("rehearse", run_dir).wait() == 0
    chosen = json.loads((run_dir / "training_summary.json").read_text())["sharing"]
    assert (chosen["kernel"], chosen["compiled"], chosen["bytes_a_token"] > 0) == ("flex", True, True), chosen
