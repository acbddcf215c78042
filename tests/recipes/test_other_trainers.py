import json

import pytest

from podgate.recipes.other_trainers import convert
from podgate.recipes.pipeline import load_pipeline
from support.data import jsonl, row

AXOLOTL = """
base_model: lab/small
load_in_8bit: false
adapter: qlora
lora_r: 32
lora_alpha: 16
lora_target_linear: true
datasets:
  - {path: rows.jsonl, type: chat_template, field_messages: talk}
  - {path: lab/more}
val_set_size: 0.05
sequence_len: 512
sample_packing: true
micro_batch_size: 2
gradient_accumulation_steps: 4
num_epochs: 2
saves_per_epoch: 2
optimizer: paged_adamw_32bit
warmup_ratio: 0.1
wandb_project:
"""
FACTORY = """
model_name_or_path: lab/small
stage: dpo
do_train: true
finetuning_type: lora
lora_target: all
pref_beta: 0.2
dataset: Pairs
template: qwen
per_device_train_batch_size: 1
gradient_accumulation_steps: 4
learning_rate: 5.0e-6
bf16: true
"""


def converted(workspace, text):
    (workspace.root / "theirs.yml").write_text(text)
    reply = workspace("init", "new", "--from", "theirs.yml")
    (stage,) = load_pipeline(workspace.root / "new" / reply["recipe"]).cells[0].stages
    return stage.recipe, reply["not_carried"]


def test_axolotl(workspace):
    jsonl(workspace.root / "rows.jsonl", row("Q"))
    recipe, left = converted(workspace, AXOLOTL)
    assert left == ["sample_packing", "optimizer", "datasets.1"]
    assert (recipe.quantization, recipe.adapter.rank, recipe.adapter.alpha, recipe.adapter.dropout) == (
        "4bit",
        32,
        16,
        0,
    )
    assert (recipe.data.train, recipe.data.dev, recipe.data.columns) == (
        "../../rows.jsonl",
        0.05,
        {"messages": ["talk"]},
    )
    train = recipe.train
    assert (train.batch_size, train.epochs, train.max_length, train.save_steps, train.warmup_steps) == (
        8,
        2,
        512,
        0.25,
        0.1,
    )


def test_llama_factory(workspace):
    jsonl(workspace.root / "data/pairs.json", {"ask": "Q", "chosen": "A", "rejected": "B"})
    entry = {"file_name": "pairs.json", "ranking": True, "columns": {"prompt": "ask", "images": "seen"}}
    (workspace.root / "data/dataset_info.json").write_text(json.dumps({"Pairs": entry}))
    recipe, left = converted(workspace, FACTORY)
    assert left == ["template", "dataset.Pairs.columns.images"]
    assert (recipe.method, recipe.dtype, recipe.adapter.rank, recipe.adapter.alpha) == (
        "dpo",
        "bfloat16",
        8,
        16,
    )
    assert (recipe.data.train, recipe.data.columns) == ("../../data/pairs.json", {"prompt": ["ask"]})
    train = recipe.train
    assert (train.batch_size, train.learning_rate, train.lr_scheduler, train.settings) == (
        4,
        5e-6,
        "linear",
        {"beta": 0.2},
    )


@pytest.mark.parametrize(
    ("text", "method", "columns", "settings"),
    [
        (
            "rl: kto\nkto_desirable_weight: 2\ndatasets: [{path: a/b, field_label: ok}]",
            "kto",
            {"label": ["ok"]},
            {"desirable_weight": 2},
        ),
        ("reward_model: true\ndatasets: [{path: a/b}]", "reward", {}, {}),
        ("datasets: [{path: a/b, type: completion, field: body}]", "pretrain", {"text": ["body"]}, {}),
        ("pretraining_dataset: [{path: a/b, text_column: body}]", "pretrain", {"text": ["body"]}, {}),
        (
            "stage: kto\nkto_rejected_weight: 2\ndataset: tagged",
            "kto",
            {"label": ["ok"]},
            {"undesirable_weight": 2},
        ),
        ("stage: rm\ndataset: plain", "reward", {"prompt": ["body"]}, {}),
        ("stage: pt\ndataset: plain", "pretrain", {"text": ["body"]}, {}),
    ],
)
def test_kto_reward_models_and_pretraining(tmp_path, text, method, columns, settings):
    sets = {"tagged": {"kto_tag": "ok"}, "plain": {"prompt": "body"}}
    index = {name: {"hf_hub_url": "a/b", "columns": own} for name, own in sets.items()}
    jsonl(tmp_path / "data/dataset_info.json", index)
    (tmp_path / "theirs.yml").write_text(
        f"{'model_name_or_path' if 'stage' in text else 'base_model'}: lab/m\n{text}"
    )
    made = convert(tmp_path / "theirs.yml", tmp_path)
    (tmp_path / "ours.json").write_text(json.dumps(made.recipe))
    recipe = load_pipeline(tmp_path / "ours.json").cells[0].stages[0].recipe
    assert (recipe.method, recipe.data.columns, recipe.train.settings) == (method, columns, settings)
    assert made.left == {}


@pytest.mark.parametrize(("text", "trainer"), [(AXOLOTL, "Axolotl"), (FACTORY, "LLaMA-Factory")])
def test_train_tells_them_by_their_keys(refusal, text, trainer):
    said = refusal(text, base="")
    assert f"a recipe of {trainer}" in said
    assert "podgate init --from" in said


@pytest.mark.parametrize(
    ("written", "key", "value"),
    [
        ("warmup_steps: 0.1", "warmup_steps", 0.1),
        ("warmup_ratio: 0.1", "warmup_steps", 0.1),
        ("warmup_ratio: 0.1, warmup_steps: 5", "warmup_steps", 5),
        ("max_steps: -1", "max_steps", None),
        ("save_steps: 0.25", "save_steps", 0.25),
        ("save_steps: 20.0", "save_steps", 20),
        ("optimizer: adamw_torch_8bit", "optimizer", "adamw_8bit"),
    ],
)
def test_values_mean_what_transformers_means(load, written, key, value):
    stored = load(f"train: {{{written}}}").cells[0].stages[0].recipe.train.model_dump_json()
    assert repr(json.loads(stored)[key]) == repr(value)


@pytest.mark.parametrize("written", ["warmup_ratio: 10", "save_steps: 1.5", "max_steps: -2"])
def test_values_that_mean_nothing(refusal, written):
    assert written.partition(":")[0] in refusal(f"train: {{{written}}}")


def test_aliases_that_multiply_are_refused(refusal):
    levels = "".join(f"_l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]\n" for n in range(1, 12))
    assert "100,000" in refusal("_l0: &l0 [1]\n" + levels)
