import pytest
import torch
from safetensors.torch import load_file

from podgate.trainer import rehearsal
from podgate.trainer.distributed import strategies
from podgate.trainer.prefix_sharing.forward import Forests
from podgate.trainer.prefix_sharing.passes import Costs


def chat(length):
    return [{"role": "user", "content": "go"}, {"role": "assistant", "content": "x" * length}]


def test_a_rehearsal_measures_what_the_run_then_needs(bench):
    data = {"train": bench.data([chat(length) for length in (1, 200, 2, 3, 150, 4, 5)])}
    train = {"batch_size": 2, "micro_batch_size": 1, "save_steps": 1, "epochs": 1.5}
    recipe = {"report_to": ["wandb", "tensorboard"], "job_name": "nightly"}
    summary = bench.train("dry", train=train, data=data, recipe=recipe, command="rehearse")
    measured = summary["rehearsal"]
    assert {
        "dry_run": True,
        "adapter_dir": None,
        "train_examples": 7,
        "job_name": "nightly",
    }.items() <= summary.items()
    written = {path.name for path in (bench.folder / "dry").rglob("*") if path.is_file()}
    assert written == {
        "run_manifest.json",
        "launch.json",
        "progress.json",
        "losses.jsonl",
        "training_summary.json",
    }

    longest = bench.train(
        "longest", train=train, data={"train": bench.data([chat(200), chat(150)], "longest")}
    )
    assert measured["loss"] == pytest.approx(longest["losses"][0], rel=1e-5)
    real = bench.train(train=train, data=data)
    assert measured["steps"] == len(real["losses"])
    assert measured["output_bytes"] == pytest.approx(real["seal"]["bytes"], abs=16_000)
    checkpoint = bench.folder / "run" / "checkpoints" / "checkpoint-6"
    size = sum(file.stat().st_size for file in checkpoint.iterdir())
    assert measured["checkpoint_bytes"] == pytest.approx(size, abs=80_000)
    trained = sum(tensor.numel() for tensor in load_file(checkpoint / "adapter_model.safetensors").values())
    frozen = sum(tensor.numel() for tensor in load_file(bench.model / "model.safetensors").values())
    assert (measured["trainable_parameters"], measured["parameters"]) == (trained, trained + frozen)
    assert 0 < measured["step_seconds"] < measured["longest_step_seconds"]
    assert measured["peak_memory_bytes"] > 50_000_000


def test_a_slow_cpu_takes_one_step(bench, monkeypatch):
    monkeypatch.setattr(rehearsal, "CHEAP_SECONDS", 0)
    assert len(bench.train(command="rehearse")["losses"]) == 1


def test_the_estimate_knows_that_other_rows_share_less_than_the_longest(bench, monkeypatch):
    monkeypatch.setattr(
        Costs, "of", lambda *_, **__: Costs(fixed=32, span=2000, crowding=1e4)
    )  # As of a real model.

    def asked(system):
        return [{"role": "system", "content": system}, *chat(3)]

    data = {"train": bench.data([asked("s" * 200)] * 4 + [asked(letter * 190) for letter in "abcd"])}
    shared, plain = (
        bench.train(str(allowed), train={"share_prefixes": allowed}, data=data, command="rehearse")[
            "rehearsal"
        ]
        for allowed in (True, False)
    )
    assert (shared["sharing"]["path"], plain["sharing"]["path"]) == ("shared", "plain")
    assert shared["step_seconds"] > 1.3 * shared["longest_step_seconds"]
    assert plain["step_seconds"] <= plain["longest_step_seconds"]


def test_a_rehearsal_falls_back_when_real_rows_differ_as_a_tree(bench, monkeypatch):
    """The fault is past the reach of the short rows that every run checks."""
    usual = Forests.inputs

    def windowed(*given):
        inputs = usual(*given)
        return inputs | {"position_ids": inputs["position_ids"] % 40}

    prompt = [{"role": "user", "content": "a prompt that is long enough to be worth sharing"}]
    rows = [{"prompt_messages": prompt, "chosen": chat(n)[1:], "rejected": chat(9)[1:]} for n in range(1, 5)]
    plan = {"data": {"train": bench.data(rows)}, "recipe": {"method": "dpo"}, "command": "rehearse"}
    sound = bench.train("sound", **plan)
    monkeypatch.setattr(Forests, "inputs", windowed)
    faulty = bench.train("faulty", **plan)
    assert sound["rehearsal"]["sharing"]["path"] == "shared"
    assert "differed" in faulty["rehearsal"]["sharing"]["reason"]
    assert faulty["losses"] == pytest.approx(sound["losses"], rel=1e-4)


def test_packed_and_sharded_weights_count_whole():
    bitsandbytes = pytest.importorskip("bitsandbytes")
    packed = bitsandbytes.nn.Params4bit(torch.randn(64, 64), requires_grad=False, quant_type="nf4").to("cpu")
    shard = torch.nn.Parameter(torch.empty(0))
    shard.ds_numel = 100
    assert packed.numel() < strategies.count(packed) == 64 * 64
    assert rehearsal._bytes([shard]) == 400


def test_a_run_that_groups_its_rows_is_rehearsed_and_resumes_in_the_same_order(bench):
    data = {
        "train": bench.data(
            [[{"role": "system", "content": letter * 60}, *chat(n)] for n in range(4) for letter in "ab"]
        )
    }
    plan = {"train": {"group_by_prefix": True, "max_steps": 4, "save_steps": 2}, "data": data}
    assert bench.train("trial", command="rehearse", **plan)["sharing"]["saved"] > 0.4
    whole = bench.train("whole", **plan)
    resumed = bench.train(
        "resumed", launch={"resume": bench.folder / "whole/checkpoints/checkpoint-2"}, **plan
    )
    assert resumed["losses"] == pytest.approx(whole["losses"], rel=1e-5)
