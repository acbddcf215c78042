"""rsLoRA, 4-bit bases and merging, judged by what plain peft and transformers load."""

import json
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from podgate.trainer.encoding.encoder import Encoder

TOKENS = torch.tensor([list(range(3, 40))])
STEPS = {"max_steps": 8}


def logits(model):
    with torch.no_grad():
        return model.eval()(input_ids=TOKENS).logits


def attached(base, adapter, **options):
    return PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base, **options), adapter)


def test_rslora_scales_by_the_root_of_the_rank(bench):
    summary = bench.train(adapter={"rank": 16, "alpha": 8, "rslora": True}, train={"max_steps": 1})
    layer = attached(bench.model, summary["adapter_dir"]).base_model.model.model.layers[0].self_attn.q_proj
    assert layer.scaling["default"] == 8 / 4


def test_a_merged_model_has_the_adapters_outputs_and_the_same_ids(bench):
    summary = bench.train(recipe={"merge": True}, train=STEPS)
    folder = Path(summary["adapter_dir"])
    merged = logits(AutoModelForCausalLM.from_pretrained(folder))
    assert (folder.name, summary["seal"]["kind"]) == ("model", "model")
    assert torch.allclose(merged, logits(attached(bench.model, folder.with_name("adapter"))), atol=1e-4)
    assert not torch.allclose(merged, logits(AutoModelForCausalLM.from_pretrained(bench.model)), atol=0.1)
    row = json.loads((bench.folder / "train.jsonl").read_text().splitlines()[0])
    saved, original = (Encoder(AutoTokenizer.from_pretrained(place)) for place in (folder, bench.model))
    assert saved.example(row) == original.example(row)


def test_qlora_learns_and_merges_into_the_rounded_base(bench):
    pytest.importorskip("bitsandbytes")
    summary = bench.train(recipe={"quantization": "4bit", "merge": True}, train=STEPS)
    assert summary["losses"][-1] < 0.8 * summary["losses"][0]
    folder = Path(summary["adapter_dir"])
    nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    trained = attached(bench.model, folder.with_name("adapter"), quantization_config=nf4, device_map="cpu")
    merged = logits(AutoModelForCausalLM.from_pretrained(folder))
    with torch.enable_grad():  # Without it, bitsandbytes may take a half-precision path on the CPU.
        assert torch.allclose(merged, trained.train()(input_ids=TOKENS).logits, atol=1e-2)
    assert not torch.allclose(merged, logits(attached(bench.model, folder.with_name("adapter"))), atol=1e-2)


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({"max_grad_nrom": 1}, "config.unknown_key", "`max_grad_norm`"),
        ({"beta": 0.1}, "config.unknown_key", "SFT has no such setting"),
        ({"max_grad_norm": "high"}, "config.invalid", "a number"),
        ({"shuffle_dataset": "no"}, "config.invalid", "true or false"),
        ({"torch_empty_cache_steps": -1}, "config.invalid", "torch_empty_cache_steps"),
    ],
)
def test_settings_are_checked_before_the_gate(bench, settings, code, words):
    recipe = json.loads((bench.plan(train={"settings": settings}) / "run_manifest.json").read_text())[
        "recipe"
    ]
    (problem,) = bench.ask("probe", base_model=None, recipe=recipe, processes=1)["problems"]
    assert problem["code"] == code
    assert words in problem["message"] + problem["fix"]


def test_a_setting_reaches_the_trainer(bench):
    free = bench.train("free", train=STEPS)["losses"]
    damped = bench.train("damped", train={**STEPS, "settings": {"adam_epsilon": 1000.0}})["losses"]
    assert free[0] == damped[0]
    assert free[-1] < 0.8 * damped[-1]
