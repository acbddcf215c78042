import pytest
from safetensors.torch import load_file

from podgate.trainer import rehearsal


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
    # Each row has 22 tokens besides its answer, and an epoch has four steps.
    share = (365 + 7 * 22) / 4 / (350 + 2 * 22)
    assert measured["step_seconds"] == pytest.approx(measured["longest_step_seconds"] * share)
    assert measured["peak_memory_bytes"] > 50_000_000


def test_a_slow_cpu_takes_one_step(bench, monkeypatch):
    monkeypatch.setattr(rehearsal, "CHEAP_SECONDS", 0)
    assert len(bench.train(command="rehearse")["losses"]) == 1
