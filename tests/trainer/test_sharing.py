"""The prefix tree and the plain path, against stock TRL."""

import copy
import dataclasses
import random
import re

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, TrainerCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from podgate.trainer.encoding import IGNORED, Example, Pair
from podgate.trainer.methods import Loaded, dpo, settings, sft
from podgate.trainer.prefix_sharing import checks, choice, cpu_kernels, kernels, sharing
from podgate.trainer.prefix_sharing.forward import Forests
from podgate.trainer.prefix_sharing.passes import Costs, Layout
from podgate.trainer.prefix_sharing.tree import Tree
from support import tiny_model

SMALL = {"vocab_size": 259, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
WIDTHS = {"intermediate_size": 48, "num_key_value_heads": 2}
MIXED = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
KINDS = {
    "gpt2": {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
    "bloom": {},
    "mamba": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
}


def model_of(kind, lora=False, **changes):
    torch.manual_seed(0)
    special = {"bos_token_id": 0, "eos_token_id": 2, "initializer_range": 0.2}
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(kind, **SMALL, **special, **KINDS.get(kind, WIDTHS), **changes)
    )
    # As after an earlier stage, the adapter is not zero.
    config = LoraConfig(task_type="CAUSAL_LM", r=4, target_modules="all-linear", init_lora_weights=False)
    config.fan_in_fan_out = kind == "gpt2"
    return get_peft_model(model, config) if lora else model


def items_of(method, count=8, shared=30):
    """Two system prompts. Answers differ in length, and some begin alike."""
    draw = random.Random(1)

    def tokens(length):
        return [draw.randrange(3, 259) for _ in range(length)]

    def answered(prompt):
        answer = [5, 6, *tokens(draw.randint(1, 6))]
        return Example(prompt + answer, [IGNORED] * len(prompt) + answer)

    systems = [tokens(shared), tokens(shared)]
    prompts = [systems[row % 2] + tokens(draw.randint(1, 5)) for row in range(count)]
    return [answered(one) if method == "sft" else Pair(answered(one), answered(one)) for one in prompts]


def loaded_of(folder, model, items, own=None, **train):
    train = {
        "batch_size": 4,
        "micro_batch_size": 2,
        "epochs": 2,
        "max_steps": None,
        "learning_rate": 0.02,
        "lr_scheduler": "constant",
        "warmup_steps": 0,
        "weight_decay": 0.0,
        "share_prefixes": True,
        "gradient_checkpointing": False,
        "settings": own or {},
        **train,
    }
    adapter = {"bias": "none"} if hasattr(model, "peft_config") else None
    recipe = {
        "seed": 3,
        "train": train,
        "adapter": adapter,
        "report_to": [],
        "reward": None,
        "resources": {"strategy": "ddp"},
    }
    manifest = {"run": "run", "recipe": recipe, "device": "cpu", "dtype": "float32", "optimizer": "sgd"}
    manifest |= {"processes": 1, "nodes": 1, "sharing": None}
    arguments, start = settings.training_arguments(manifest, folder, 1), copy.deepcopy(model)
    splits = {"train": items, "dev": items[:4]}
    return Loaded(manifest, model, lambda: copy.deepcopy(start), tiny_model.tokenizer(), splits, arguments)


class Gradients(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        self.steps.append(torch.cat([one.grad.flatten() for one in model.parameters() if one.requires_grad]))


class EncodedDPOTrainer(DPOTrainer):
    def _prepare_dataset(self, dataset, *arguments):
        return dataset


def stock(method, loaded, callbacks):
    arguments = loaded.arguments | loaded.recipe["train"]["settings"] | {"max_length": None}
    common = {"model": loaded.starting_model(), "processing_class": loaded.tokenizer, "callbacks": callbacks}
    if method == "sft":
        rows = Dataset.from_list([vars(item) for item in loaded.items["train"]])
        config = SFTConfig(**arguments, dataset_kwargs={"skip_prepare_dataset": True})
        return SFTTrainer(args=config, train_dataset=rows, **common)

    def row(pair):
        start, chosen, rejected = (
            pair.chosen.labels.count(IGNORED),
            pair.chosen.input_ids,
            pair.rejected.input_ids,
        )
        return {"prompt_ids": chosen[:start], "chosen_ids": chosen[start:], "rejected_ids": rejected[start:]}

    rows = Dataset.from_list([row(pair) for pair in loaded.items["train"]])
    reference = None if loaded.recipe["adapter"] else loaded.starting_model()
    return EncodedDPOTrainer(args=DPOConfig(**arguments), train_dataset=rows, ref_model=reference, **common)


def logged(trainer, name):
    return [line[name] for line in trainer.state.log_history if name in line]


def assert_matches_stock(method, loaded):
    """Returns podgate's trainer and TRL's."""
    ours, theirs = Gradients(), Gradients()
    trainers = {"sft": sft, "dpo": dpo}[method].build_trainer(loaded, [ours]), stock(method, loaded, [theirs])
    for trainer in trainers:
        trainer.train()
    for name in ("loss", "grad_norm", "rewards/margins"):
        assert logged(trainers[0], name) == pytest.approx(logged(trainers[1], name), rel=1e-4, abs=1e-5)
    assert len(ours.steps) >= 2
    for one, other in zip(ours.steps, theirs.steps, strict=True):
        assert (one - other).norm() < 1e-4 * other.norm()
    return trainers


@pytest.fixture(autouse=True)
def _settled(monkeypatch):
    torch.set_num_threads(1)
    monkeypatch.setitem(kernels.STRIPE_TOKENS, "cpu", 9)  # So that small models use both.
    monkeypatch.setattr(cpu_kernels, "LEAST_WEIGHTS", 1)
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", "")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.mark.parametrize("method", ["sft", "dpo"])
@pytest.mark.parametrize("kind", ["llama", "qwen2", "gpt2"])
@pytest.mark.parametrize(
    ("lora", "checkpointing"),
    [
        pytest.param(True, True, id="lora-recomputed"),
        pytest.param(False, False, id="full"),
        pytest.param(True, False, id="lora", marks=pytest.mark.slow),
        pytest.param(False, True, id="full-recomputed", marks=pytest.mark.slow),
    ],
)
def test_trees_give_trls_losses_and_gradients(tmp_path, method, kind, lora, checkpointing):
    loaded = loaded_of(tmp_path, model_of(kind, lora), items_of(method), gradient_checkpointing=checkpointing)
    ours, _ = assert_matches_stock(method, loaded)
    assert ours.record["sharing"]["path"] == "shared"


@pytest.mark.parametrize(
    ("method", "own", "reason"),
    [
        ("sft", {"loss_type": "dft"}, "computed once"),
        ("sft", {"train_sampling_strategy": "sequential"}, "computed once"),
        ("sft", {"label_smoothing_factor": 0.1}, "label_smoothing_factor"),
        ("sft", {"padding_free": True}, "computed once"),
        ("dpo", {"loss_type": "ipo", "ld_alpha": 0.5}, "computed once"),
        ("dpo", {"f_divergence_type": "js_divergence", "use_weighting": True}, "computed once"),
        ("dpo", {"precompute_ref_log_probs": True}, "computed once"),
        ("dpo", {"loss_type": ["sigmoid", "sft"], "loss_weights": [1.0, 0.5]}, "loss_type sft"),
        ("dpo", {"loss_type": "aot"}, "loss_type aot"),
        ("dpo", {"loss_type": "aot_unpaired"}, "loss_type aot_unpaired"),
        *(
            pytest.param(
                "dpo", {"loss_type": kind, "label_smoothing": 0.1}, "computed once", marks=pytest.mark.slow
            )
            for kind in sorted(set(dpo.LOSS_TYPES) - {"sigmoid", "ipo", "sft", *dpo.SORTING})
        ),
    ],
    ids=str,
)
def test_trls_settings_keep_their_meaning(tmp_path, method, own, reason):
    loaded = loaded_of(tmp_path, model_of("llama", lora=True), items_of(method), own, max_steps=2)
    ours, _ = assert_matches_stock(method, loaded)
    assert reason in ours.record["sharing"]["reason"]


@pytest.mark.parametrize(
    ("kind", "changes", "reason"),
    [
        ("mistral", {"sliding_window": 16}, "variable-length"),
        ("qwen2", MIXED, "variable-length"),
        ("qwen2", {**MIXED, "attn_implementation": "eager"}, "dense mask"),
        ("mistral", {"sliding_window": 44}, "computed once"),  # Longer than a row, and shorter than a tree.
        ("llama", {"attn_implementation": "eager"}, "computed once"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "recurrent"),
        ("bloom", {}, "no position ids"),
        ("gpt_neo", {}, "attention code of its own"),
    ],
)
def test_the_model_decides_the_path(tmp_path, kind, changes, reason):
    loaded = loaded_of(tmp_path, model_of(kind, **changes), items_of("sft"), max_steps=2)
    ours, _ = assert_matches_stock("sft", loaded)
    assert reason in ours.record["sharing"]["reason"]


def test_flash_attention_and_balanced_experts_take_the_plain_path(tmp_path):
    model = model_of("llama")
    model.config._attn_implementation = "flash_attention_2"
    assert checks.obstacle(model, 40) == "flash_attention_2 takes no tree mask"
    loaded = loaded_of(tmp_path, model_of("mixtral", num_local_experts=2), items_of("dpo"), max_steps=2)
    ours, _ = assert_matches_stock("dpo", loaded)
    assert "auxiliary loss" in ours.record["sharing"]["reason"]


@pytest.mark.parametrize(
    ("method", "shared", "allowed", "reason"),
    [("sft", 0, True, "little to share"), ("dpo", 30, False, "share_prefixes is false")],
)
def test_the_plain_path_gives_trls_gradients_too(tmp_path, method, shared, allowed, reason):
    loaded = loaded_of(tmp_path, model_of("llama"), items_of(method, shared=shared), share_prefixes=allowed)
    ours, _ = assert_matches_stock(method, loaded)
    assert ours.record["sharing"]["path"] == "plain"
    assert reason in ours.record["sharing"]["reason"]


@pytest.mark.parametrize("lost", ["attention_mask", "position_ids"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_model_that_misreads_a_tree_is_caught(tmp_path, monkeypatch, lost, dtype):
    def chosen():
        loaded = loaded_of(tmp_path, model_of("llama").to(getattr(torch, dtype)), items_of("sft"))
        loaded.manifest["dtype"] = dtype
        return sft.build_trainer(loaded, []).record["sharing"]

    assert chosen()["kernel"] == "stripes"
    usual, without = Forests.inputs, dict.fromkeys([lost, *["forest_kernels"] * (lost == "attention_mask")])
    monkeypatch.setattr(Forests, "inputs", lambda *given: usual(*given) | without)
    assert re.fullmatch("not used: stripes differed by .*; dense differed by .*", chosen()["reason"])


@pytest.mark.parametrize("fault", ["ignored", "backwards", "compiler"])
def test_a_kernel_that_fails_its_check_gives_way_to_the_next(tmp_path, monkeypatch, fault):
    usual, attend, said = Forests.inputs, kernels.Stripes.__call__, "stripes differed"
    if fault == "ignored":  # As by a model that does not hand its keyword arguments on.
        monkeypatch.setattr(Forests, "inputs", lambda *given: usual(*given) | {"forest_kernels": None})
    elif fault == "backwards":
        monkeypatch.setattr(
            kernels.Stripes,
            "__call__",
            lambda self, query, *rest: attend(self, 2 * query - query.detach(), *rest),
        )
    else:  # On a CPU, FlexAttention really has no backward pass.
        monkeypatch.setattr(choice, "FLEX_SECONDS", -1)
        said = "flex failed"
    ours, _ = assert_matches_stock(
        "sft", loaded_of(tmp_path, model_of("llama"), items_of("sft"), max_steps=2)
    )
    assert ours.record["sharing"]["kernel"] == ("stripes" if fault == "compiler" else "dense")
    assert said in ours.record["sharing"]["reason"]


@pytest.mark.parametrize("broken", [pytest.param(False, marks=pytest.mark.slow), True])
def test_compiled_layers_share_prefixes_or_are_given_up(tmp_path, monkeypatch, broken):
    loaded = loaded_of(
        tmp_path, model_of("llama", lora=True), items_of("sft"), max_steps=3, gradient_checkpointing=True
    )
    theirs = stock("sft", loaded, [expected := Gradients()])
    loaded.recipe["train"]["settings"]["torch_compile"] = True
    if broken:
        monkeypatch.setattr(torch, "compile", lambda *_, **__: lambda *_, **__: 1 / 0)
    ours = sft.build_trainer(loaded, [found := Gradients()])
    ours.train(), theirs.train()
    assert (ours.record["sharing"]["path"], ours.record["sharing"]["compiled"]) == ("shared", not broken), (
        ours.record
    )
    for one, other in zip(found.steps, expected.steps, strict=True):
        assert (one - other).norm() < 1e-4 * other.norm()


def test_passes_are_sized_from_the_rehearsals_memory_and_the_runs_own_card(tmp_path, monkeypatch):
    def most(card, **train):
        monkeypatch.setattr("podgate.trainer.pace.card_bytes", lambda _: card)
        loaded = loaded_of(
            tmp_path, model_of("llama"), items_of("sft"), **{"micro_batch_size": None, **train}
        )
        loaded.manifest["sharing"] = {"kernel": "stripes", "resident_bytes": 3000, "bytes_a_token": 10}
        return sft.build_trainer(loaded, []).choice.planner.tree_tokens

    longest = max(len(item.input_ids) for item in items_of("sft"))
    assert [most(10_000), most(10**9), most(10), most(10**9, micro_batch_size=2)] == [
        500,
        16384,
        4 * longest,
        2 * longest,
    ]


def test_grouped_steps_each_have_one_prompt_and_every_row_comes_once_an_epoch(tmp_path):
    items = items_of("sft", count=23)
    trainer = sft.build_trainer(loaded_of(tmp_path, model_of("llama"), items, group_by_prefix=True), [])
    first, second = trainer.order_of(0), trainer.order_of(1)
    assert sorted(first) == sorted(second) == list(range(23)) and first != second == trainer.order_of(1)
    assert [len({row % 2 for row in first[at : at + 4]}) for at in range(0, 23, 4)] == [1] * 6
    mixed = sft.build_trainer(loaded_of(tmp_path, model_of("llama"), items), [])
    assert trainer.record["sharing"]["saved"] > mixed.record["sharing"]["saved"]


def test_a_rehearsals_refusal_holds_for_the_run(tmp_path):
    loaded = loaded_of(tmp_path, model_of("llama"), items_of("sft"))
    loaded.manifest["sharing"] = refusal = {"path": "plain", "reason": "not used: a batch differed"}
    trainer = sft.build_trainer(loaded, [])
    assert (trainer.record["sharing"], trainer.choice.planner.layout) == (refusal, Layout.BY_LENGTH)


def test_a_prefix_runs_once_a_step_whatever_the_micro_batches(tmp_path):
    items = items_of("sft", shared=60)[::2]
    loaded = loaded_of(tmp_path, model_of("llama"), items, max_steps=1)
    trainer, shapes = sft.build_trainer(loaded, []), []
    loaded.model.get_input_embeddings().register_forward_hook(
        lambda _, given, __: shapes.append(given[0].shape)
    )
    trainer.train()
    prefixes = {tuple(item.input_ids[: end + 1]) for item in items for end in range(len(item.input_ids))}
    assert shapes == [(1, len(prefixes))]
    assert trainer.record["speed"]["tokens_a_second"] > 0 and trainer.record["speed"]["share_of_peak"] is None


def one_by_one(model, examples):
    with torch.no_grad():
        losses = [
            model(input_ids=torch.tensor([one.input_ids]), labels=torch.tensor([one.labels])).loss.item()
            for one in examples
        ]
    return [
        -loss * (len(one.labels) - one.labels.count(IGNORED))
        for loss, one in zip(losses, examples, strict=True)
    ]


@pytest.mark.parametrize("allowed", [True, False])
def test_the_dev_loss_is_the_mean_over_all_labelled_tokens(tmp_path, allowed):
    loaded = loaded_of(tmp_path, model_of("llama"), items_of("sft"), share_prefixes=allowed)
    dev = loaded.items["dev"]
    expected = -sum(one_by_one(loaded.model, dev)) / sum(
        label != IGNORED for one in dev for label in one.labels
    )
    assert sft.build_trainer(loaded, []).evaluate()["eval_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "lora"), [("llama", True), ("gpt2", False), ("bloom", False), ("mamba", False)]
)
def test_log_probabilities_are_those_of_each_row_alone(kind, lora):
    model, examples = model_of(kind, lora).eval(), items_of("sft")
    whole = examples[0]
    examples += [whole, Example(whole.input_ids[:-1], whole.labels[:-1])]
    assert sharing.log_probabilities(model, examples) == pytest.approx(one_by_one(model, examples), rel=1e-5)


def test_nodes_that_fill_a_tree_change_nothing(monkeypatch):
    model, examples = model_of("llama"), items_of("sft")
    monkeypatch.setattr(Forests, "size", lambda _, nodes: kernels.bucket(nodes))
    monkeypatch.setattr(checks, "fault_of", lambda *_: None)
    assert sharing.log_probabilities(model, examples) == pytest.approx(one_by_one(model, examples), rel=1e-5)


@pytest.mark.parametrize("method", ["sft", "dpo"])
@pytest.mark.parametrize("layout", Layout)
@pytest.mark.parametrize("processes", [1, 3, 32])
def test_every_row_is_in_one_pass_no_larger_than_a_micro_batch(method, layout, processes):
    items = items_of(method, count=23)
    bound = (
        2 * len(items[0].sequences) * max(len(side.input_ids) for item in items for side in item.sequences)
    )
    planner = dataclasses.replace(
        sharing.planner_for(model_of("llama"), items, Forests("stripes"), 2, processes),
        layout=layout,
        costs=Costs(1e6, 1e6, 1e6),
    )
    passes = [one for own in planner.everyones(items, range(23)) for one in own]
    assert sorted(row for one in passes for row in one.rows) == list(range(23))
    for one in passes:
        nodes = len(Tree.of([side for row in one.rows for side in items[row].sequences]))
        assert nodes <= one.tokens <= bound


@pytest.mark.parametrize("rows", [1, 5, 7])
def test_sharded_processes_take_as_many_passes_as_each_other(tmp_path, monkeypatch, rows):
    loaded = loaded_of(tmp_path, model_of("llama"), items_of("sft"))
    loaded.recipe["resources"]["strategy"] = "zero3"
    trainer, everyones = sft.build_trainer(loaded, []), []
    trainer.choice.planner = dataclasses.replace(trainer.choice.planner, processes=2)
    for process in (0, 1):
        monkeypatch.setattr(SFTConfig, "process_index", process)
        everyones.append([slot["passes"] for slot in trainer.inputs_of(list(range(rows)))])
    assert trainer.record["sharing"]["path"] == "shared"
    assert list(map(len, everyones[0])) == list(map(len, everyones[1]))
    counted = [work for slots in everyones for slot in slots for work in slot if work.share]
    assert sorted(row for work in counted for row in work.rows) == list(range(rows))
    assert sum(work.share for work in counted) == pytest.approx(1)
