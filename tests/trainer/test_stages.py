import json
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

from podgate.agent import seals

LORA = {"rank": 8, "alpha": 16, "dropout": 0.0, "bias": "none", "target_modules": ["q_proj", "v_proj"]}
# Each step sees every row, so a stage's first loss is the dev loss that the last one ended with.
WHOLE = {"max_steps": 3, "batch_size": 8, "learning_rate": 3e-3}


def stage(bench, name, adapter, launch=None, **changes):
    data = {"train": bench.data(), "dev": bench.data(name="dev")}
    return bench.train(name, adapter, WHOLE, data, launch, **changes)


def assert_follows(later, earlier):
    assert later["eval_loss"] < later["losses"][0] == pytest.approx(earlier["eval_loss"], rel=1e-5)


def config(summary):
    return json.loads(Path(summary["adapter_dir"], "adapter_config.json").read_text())


def test_each_stage_starts_where_the_last_ended(bench):
    first = stage(bench, "first", LORA)
    second = stage(bench, "second", LORA | {"target_modules": None}, {"adapter": first["adapter_dir"]})
    assert_follows(second, first)
    assert set(config(second)["target_modules"]) == {"q_proj", "v_proj"}
    assert config(second)["base_model_name_or_path"] == str(bench.model)

    merged = stage(bench, "merged", None, {"adapter": second["adapter_dir"]})
    assert_follows(merged, second)
    before, after = (load_file(Path(at, "model.safetensors")) for at in (bench.model, merged["adapter_dir"]))
    assert not any(torch.equal(before[name], after[name]) for name in before)

    last = stage(bench, "last", LORA, {"model": merged["adapter_dir"]})
    assert_follows(last, merged)
    assert config(last)["base_model_name_or_path"] == merged["adapter_dir"]
    assert AutoPeftModelForCausalLM.from_pretrained(last["adapter_dir"]).active_peft_config.r == 8


def test_an_adapter_that_differs_is_refused(bench):
    folder = stage(bench, "first", LORA)["adapter_dir"]
    for key, value in {"rank": 4, "alpha": 8, "target_modules": ["q_proj"]}.items():
        failed = bench.refusal(adapter=LORA | {key: value}, launch={"adapter": folder})
        assert failed["code"] == "adapter.mismatch"
        assert f"has {key}" in failed["error"]
    assert bench.refusal(launch={"model": folder})["code"] == "model.changed"
    Path(folder, "README.md").write_text("A model card, which the seal does not cover.")
    assert seals.whole(folder)
    Path(folder, "added_tokens.json").write_text("{}")
    assert bench.refusal(adapter=LORA, launch={"adapter": folder})["code"] == "model.changed"


@pytest.mark.parametrize(
    ("bias", "dtype"), [("all", "float32"), ("lora_only", "float32"), ("all", "bfloat16")]
)
def test_trained_biases_are_saved(bench, bias, dtype):
    folder = bench.own_model()
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder, attention_bias=True)).save_pretrained(
        folder
    )
    first = stage(bench, "first", LORA | {"bias": bias}, dtype=dtype)
    saved = load_file(Path(first["adapter_dir"], "adapter_model.safetensors"))
    biases = [tensor for name, tensor in saved.items() if name.endswith("bias")]
    assert {(tensor.dtype, bool(tensor.any())) for tensor in biases} == {(torch.float32, True)}
    if dtype == "float32":
        assert_follows(
            stage(bench, "second", LORA | {"bias": bias}, {"adapter": first["adapter_dir"]}), first
        )
