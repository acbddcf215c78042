"""Each family's architecture under its own template, with the default adapter."""

import json
from pathlib import Path

import pytest
from safetensors.torch import load_file
from transformers import AutoTokenizer

from support import families, templates

DEFAULT = {"dropout": 0.05}
WITH_EXPERTS = ("qwen3_moe", "mixtral", "deepseek_v3", "glm4_moe", "gpt_oss")
# Plain, with linear attention, with a vision tower, and with either layout of experts.
QUICK = ("llama", "qwen3_5_text", "gemma3", "qwen3_moe", "gpt_oss")


def use(bench, kind):
    folder = templates.save_tokenizer(templates.SHIPPED[families.FAMILIES[kind][0]], bench.folder / "tokens")
    bench.model = families.build(kind, bench.folder / kind, AutoTokenizer.from_pretrained(folder))


def probe(bench, adapter=DEFAULT, strategy="ddp"):
    recipe = json.loads(
        (
            bench.plan("planned", adapter, recipe={"resources": {"strategy": strategy}}) / "run_manifest.json"
        ).read_text()
    )["recipe"]
    data = {"train": bench.data()["path"]}
    return bench.ask("probe", base_model=bench.model, recipe=recipe, processes=1, data=data, max_length=1999)


def trained_names(summary):
    saved = load_file(Path(summary["adapter_dir"], "adapter_model.safetensors"))
    return [name for name, weight in saved.items() if "lora_B" in name and weight.any()]


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=[] if kind in QUICK else pytest.mark.slow) for kind in families.FAMILIES],
)
def test_it_trains_what_the_plan_says_and_merges(bench, kind):
    use(bench, kind)
    planned = probe(bench)
    assert planned["problems"] == []
    train = {"max_steps": 6, "max_length": 1999}
    summary = bench.train(adapter=DEFAULT, train=train, chat=planned["chat"], recipe={"merge": True})
    assert summary["losses"][-1] < summary["losses"][0]
    names = trained_names({"adapter_dir": Path(summary["adapter_dir"]).with_name("adapter")})
    has_experts = kind in WITH_EXPERTS
    assert (
        any(".experts." in name for name in names)
        == ("experts.down_proj" in planned["adapted"])
        == has_experts
    )
    assert ("no dropout" in planned["adapted"]) == has_experts
    assert ("frozen: vision_tower" in planned["adapted"]) == (kind in ("gemma3", "mistral3"))
    assert not any("vision" in name or "projector" in name for name in names)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "adapter"), [("gemma3", DEFAULT), ("gemma3", None), ("gpt_oss", DEFAULT)])
def test_it_trains_on_two_processes(bench, kind, adapter):
    use(bench, kind)
    losses = bench.train(adapter=adapter, train={"max_steps": 4, "max_length": 999}, processes=2)["losses"]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("kind", "adapter", "words"),
    [
        ("qwen3_moe", {"dora": True}, "no DoRA for a model's experts"),
        ("llama", {"modules_to_save": ["embeddings"]}, "no such module"),
        ("llama", {"target_modules": ["query"]}, "does not fit this model"),
    ],
)
def test_an_adapter_that_cannot_be_made_is_refused_before_the_gate(bench, kind, adapter, words):
    use(bench, kind)
    (problem,) = probe(bench, adapter)["problems"]
    assert words in problem["message"]


def test_named_layers_leave_the_vision_tower_and_the_experts_alone(bench):
    use(bench, "gemma3")
    assert probe(bench, {"target_modules": ["q_proj"]})["adapted"].startswith("q_proj (2); frozen")
    use(bench, "qwen3_moe")
    assert probe(bench, DEFAULT | {"target_modules": ["q_proj"]})["adapted"] == "q_proj (2)"


@pytest.mark.parametrize("kind", ["llama", "gemma2"], ids=["untied", "tied"])
def test_dora_and_whole_modules_are_trained_saved_and_merged(bench, kind):
    use(bench, kind)
    adapter = {"dora": True, "modules_to_save": ["embed_tokens", "lm_head"]}
    assert "whole: embed_tokens, lm_head" in probe(bench, adapter)["adapted"]
    assert len(probe(bench, adapter, "fsdp")["problems"]) == (kind == "gemma2")
    merged = Path(
        bench.train(adapter=adapter, train={"max_length": 999}, recipe={"merge": True})["adapter_dir"]
    )
    assert any(
        "lora_magnitude_vector" in name
        for name in load_file(merged.with_name("adapter") / "adapter_model.safetensors")
    )
    before, after = (
        load_file(one / "model.safetensors")["model.embed_tokens.weight"] for one in (bench.model, merged)
    )
    assert not before.equal(after)
