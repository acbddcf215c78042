import json
import math
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.methods import passthrough
from podgate.trainer.problems import Problem
from support import tiny_model

DPO = {"method": "dpo"}
SYSTEM = {"role": "system", "content": "Call a tool when you are sure, and ask if not."}


def says(role, content):
    return {"role": role, "content": content}


def pair(number):
    return {
        "prompt_messages": [SYSTEM, says("user", f"go {number}")],
        "chosen": [says("assistant", "call" + "!" * number)],
        "rejected": [says("assistant", "refuse")],
    }


def pairs(bench, count=7):
    return {"train": bench.data(list(map(pair, range(count)))), "dev": bench.data([pair(8), pair(9)], "dev")}


def weights(summary):
    (file,) = Path(summary["adapter_dir"]).glob("*.safetensors")
    return {name: tensor.tolist() for name, tensor in load_file(file).items()}


@pytest.mark.parametrize("adapter", [{"rank": 4}, {"bias": "all"}, None], ids=["lora", "biases", "full"])
def test_the_margin_grows_from_nothing(bench, adapter):
    train = {"max_steps": 8, "learning_rate": 3e-3}
    summary = bench.train(adapter=adapter, train=train, data=pairs(bench), recipe=DPO)
    margins = summary["metrics"]["margin"]
    assert (summary["losses"][0], margins[0]) == pytest.approx((math.log(2), 0), abs=1e-5)
    assert margins[-1] > margins[1] > 0
    assert summary["metrics"]["accuracy"][-1] == pytest.approx(1)
    assert summary["eval_loss"] < math.log(2) / 2
    assert summary["sharing"]["path"] == "shared"


def test_the_reference_is_the_earlier_adapter_and_only_a_sides_own_turns_count(bench):
    earlier = bench.train("sft")["adapter_dir"]
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}
    row = {
        "prompt_messages": [SYSTEM, says("user", "hi"), says("assistant", "hello"), says("user", "go")],
        "chosen": [call, says("tool", "the long result of the tool"), says("assistant", "done")],
        "rejected": [says("assistant", "no"), says("user", "please"), says("assistant", "never")],
    }
    data = {"train": bench.data([row, pair(1)]), "dev": bench.data([row], "dev")}
    train = {"max_steps": 2, "save_steps": 2, "learning_rate": 1e-3}
    summary = bench.train(train=train, data=data, recipe=DPO, launch={"adapter": earlier})
    assert summary["losses"][0] == pytest.approx(math.log(2), abs=1e-5)

    def preference(adapter):
        model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(bench.model), adapter)
        sums = []
        for side in Encoder(tiny_model.tokenizer()).pair(row).sequences:
            labels = torch.tensor([side.labels])
            sums.append(
                -model(input_ids=torch.tensor([side.input_ids]), labels=labels).loss * (labels >= 0).sum()
            )
        return (sums[0] - sums[1]).item()

    margin = 0.1 * (preference(summary["adapter_dir"]) - preference(earlier))
    assert summary["eval_loss"] == pytest.approx(math.log1p(math.exp(-margin)), rel=1e-3)
    assert weights(summary).keys() == weights({"adapter_dir": earlier}).keys()
    assert not list((bench.folder / "run").rglob("ref"))


@pytest.mark.parametrize(
    ("adapter", "chained", "settings"),
    [
        ({"dropout": 0.2}, False, {"disable_dropout": False}),
        ({"rank": 8}, True, {}),
        (None, True, {}),
        (None, False, {"precompute_ref_log_probs": True}),
        (None, False, {"sync_ref_model": True, "ref_model_sync_steps": 2}),
    ],
    ids=["lora", "lora after sft", "full after sft", "precomputed", "moving reference"],
)
def test_a_resumed_run_ends_where_an_unbroken_one_does(bench, adapter, chained, settings):
    launch = {"adapter": bench.train("sft")["adapter_dir"]} if chained else {}
    train = {"max_steps": 5, "save_steps": 3, "learning_rate": 1e-3, "settings": settings}
    data = pairs(bench)
    unbroken = bench.train("run", adapter, train, data, launch, DPO)
    launch["resume"] = bench.folder / "run" / "checkpoints" / "checkpoint-3"
    resumed = bench.train("resumed", adapter, train, data, launch, DPO)
    assert unbroken["losses"][0] == pytest.approx(math.log(2), abs=1e-5)
    assert (resumed["losses"], resumed["metrics"]) == (unbroken["losses"], unbroken["metrics"])
    assert weights(resumed) == weights(unbroken)


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        ("dpo", {"loss_type": "sigmoidal"}, "sigmoid_norm"),
        ("dpo", {"loss_type": ["ipo", "hinge"], "loss_weights": [1.0]}, "same length"),
        ("dpo", {"loss_type": "exo_pair"}, "label_smoothing above 0"),
        ("dpo", {"loss_type": "robust", "label_smoothing": 0.5}, "below 0.5"),
        ("dpo", {"loss_type": "aot", "use_weighting": True}, "use_weighting"),
        ("dpo", {"f_divergence_type": "kl"}, "reverse_kl"),
        ("dpo", {"loss_type": "apo_zero", "f_divergence_type": "forward_kl"}, "works only with"),
        ("dpo", {"sync_ref_model": True}, "adapter: none"),
        ("dpo", {"beta": 0}, "above 0"),
        ("sft", {"loss_type": "hinge"}, "nll"),
        ("grpo", {"use_vllm": True}, "needs vLLM"),
        ("sft", {"auto_find_batch_size": True}, "micro_batch_size"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_a_launch(bench, monkeypatch, method, settings, words):
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", "")
    run_dir = bench.plan(train={"settings": settings}, recipe={"method": method})
    with pytest.raises(Problem, match=words):
        passthrough.check(json.loads((run_dir / "run_manifest.json").read_text())["recipe"], 1)


def test_a_4_bit_model_shares_prefixes_in_bfloat16_and_trains_in_float32(bench):
    pytest.importorskip("bitsandbytes")
    recipe, train = DPO | {"quantization": "4bit"}, {"max_steps": 3, "learning_rate": 3e-3}
    summary = bench.train(train=train, data=pairs(bench), recipe=recipe, dtype="bfloat16")
    assert summary["sharing"]["path"] == "shared"
    assert summary["losses"][-1] < summary["losses"][0] == pytest.approx(math.log(2), abs=1e-3)
    saved = load_file(Path(summary["adapter_dir"], "adapter_model.safetensors"))
    assert {tensor.dtype for tensor in saved.values()} == {torch.float32}
