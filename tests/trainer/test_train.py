import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM, PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from podgate.agent import seals
from podgate.trainer.encoding import IGNORED, read_rows
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.methods import settings, sft
from podgate.trainer.recorder import Recorder


def progress(run_dir):
    return json.loads((run_dir / "progress.json").read_text())


def failure(bench, run_dir, status="failed"):
    error = bench.run("train", run_dir)
    assert (progress(run_dir)["status"], progress(run_dir)["error"]) == (status, error)
    assert not (run_dir / "training_summary.json").exists()
    return error


def plain_loss(model, tokenizer_folder, path):
    """The mean over trained tokens, row by row: no TRL, and no padding."""
    encoder = Encoder(AutoTokenizer.from_pretrained(tokenizer_folder))
    total = count = 0
    for example in map(encoder.example, read_rows(path)):
        tokens = sum(label != IGNORED for label in example.labels)
        total += tokens * model(torch.tensor([example.input_ids]), labels=torch.tensor([example.labels])).loss
        count += tokens
    return (total / count).item()


def test_a_run_learns_and_records_itself(bench):
    sealed = {"sha256": "0" * 64, "rows": 30}
    data = {"train": bench.data(), "dev": bench.data(name="dev"), "eval": sealed}
    summary = bench.train(data=data, train={"max_steps": 20, "save_steps": 10, "batch_size": 8})
    run_dir, adapter, losses = bench.folder / "run", summary["adapter_dir"], summary["losses"]

    base = AutoModelForCausalLM.from_pretrained(bench.model)
    assert losses[0] == pytest.approx(plain_loss(base, bench.model, data["train"]["path"]), rel=1e-5)
    assert len(losses) == 20
    assert losses[-1] < losses[0] / 2
    tuned = PeftModel.from_pretrained(base, adapter)
    assert summary["eval_loss"] == pytest.approx(plain_loss(tuned, adapter, data["dev"]["path"]), rel=1e-4)

    assert summary["seal"] == seals.whole(str(run_dir / "adapter"))
    assert summary["files"] == summary["seal"]["files"]
    assert summary["dev_losses"][-1] == [20, summary["eval_loss"]]
    assert (summary["best_step"], summary["resumed_from"]) == (20, None)
    assert 0 < summary["train_seconds"] < summary["minutes"] * 60
    expected = {"train_examples": 8, "eval_examples": 30, "git_sha": "abc123", "device": "cpu"}
    assert expected.items() <= summary.items()
    expected = {"status": "done", "step": 20, "max_steps": 20, "loss": losses[-1], "pid": os.getpid()}
    assert expected.items() <= progress(run_dir).items()
    assert {path.name for path in run_dir.glob("checkpoints/checkpoint-*")} == {
        "checkpoint-10",
        "checkpoint-20",
    }


def test_accumulation_and_checkpointing_leave_the_losses_alone(bench):
    whole = bench.train("whole", train={"epochs": 2.0, "batch_size": 6})
    changes = {"micro_batch_size": 2, "gradient_checkpointing": True}
    pieces = bench.train("pieces", train={"epochs": 2.0, "batch_size": 6, **changes})
    assert (whole["micro_batch_size"], len(whole["losses"])) == (6, 4)
    assert pieces["losses"] == pytest.approx(whole["losses"], rel=1e-4)


@pytest.mark.parametrize(
    ("batch", "longest", "micro"), [(8, 100, 8), (12, 800, 4), (7, 800, 1), (8, 9000, 1)]
)
def test_the_micro_batch_divides_the_batch_and_fits(batch, longest, micro):
    assert settings.micro_batch_size(batch, longest) == micro


def test_a_full_fine_tune_saves_a_model(bench):
    summary = bench.train(adapter=None, train={"epochs": 3.0})
    folder = bench.folder / "run" / "model"
    loss = plain_loss(AutoModelForCausalLM.from_pretrained(folder), folder, bench.data()["path"])
    assert loss < summary["losses"][0] - 1


def test_an_adapter_names_its_hub_base_and_commit(bench, cached):
    summary = bench.train(base_model={"name": "lab/tiny", "revision": cached.name, "digest": None})
    adapter = Path(summary["adapter_dir"])
    config = json.loads((adapter / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("lab/tiny", cached.name)
    assert AutoPeftModelForCausalLM.from_pretrained(adapter).active_peft_config.r == 8


def test_changed_data_fails_the_run(bench):
    run_dir = bench.plan()
    (bench.folder / "train.jsonl").write_text("")
    assert "differs from what was approved" in failure(bench, run_dir)


def test_a_changed_model_fails_the_run(bench):
    folder = bench.own_model()
    run_dir = bench.plan()
    (folder / "chat_template.jinja").write_text("changed")
    assert "changed after the run was planned" in failure(bench, run_dir)


def test_rows_are_not_truncated_unasked(bench):
    assert "too short for 8 train rows" in failure(bench, bench.plan(train={"max_length": 30}))


def test_a_loss_that_is_not_finite_fails_the_run(bench):
    path = bench.own_model() / "model.safetensors"
    save_file({name: tensor * torch.nan for name, tensor in load_file(path).items()}, path)
    assert "The loss is nan at step 1" in failure(bench, bench.plan())


def test_running_out_of_memory_says_what_to_change(bench, monkeypatch):
    def exhaust(*arguments, **options):
        raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2 GiB")

    monkeypatch.setattr(sft.SFTTrainer, "training_step", exhaust)
    failed = bench.refusal()
    assert failed["code"] == "train.out_of_memory"
    assert "Lower train.micro_batch_size" in failed["error"]


def test_a_terminated_run_is_cancelled(bench, monkeypatch):
    monkeypatch.setattr(Recorder, "on_step_begin", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    run_dir = bench.plan()
    assert bench.run("train", run_dir) == "Cancelled."
    assert progress(run_dir)["status"] == "cancelled"


def in_new_process(run_dir, **environment):
    command = [sys.executable, "-m", "podgate.trainer.main", "train", run_dir]
    return subprocess.run(command, env=os.environ | environment, check=False).returncode


def test_a_gpu_run_without_a_gpu_is_blocked(bench):
    run_dir = bench.plan(device="cuda", dtype="bfloat16")
    assert in_new_process(run_dir, CUDA_VISIBLE_DEVICES="") == 1
    assert (progress(run_dir)["status"], progress(run_dir)["step"]) == ("blocked_no_cuda", 0)
    assert {path.name for path in run_dir.iterdir()} == {"run_manifest.json", "launch.json", "progress.json"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_run_trains_in_bfloat16(bench):
    run_dir = bench.plan(device="cuda", dtype="bfloat16", train={"max_steps": 30})
    assert in_new_process(run_dir) == 0
    summary = json.loads((run_dir / "training_summary.json").read_text())
    assert (summary["device"], summary["dtype"]) == ("cuda", "bfloat16")
    assert summary["losses"][-1] < summary["losses"][0] / 2


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"launch": {"python": "/old/venv"}}, "not /old/venv"), ({"libraries": {"trl": "0.9"}}, "not 0.9")],
)
def test_another_environment_is_refused(bench, changes, words):
    failed = bench.refusal(**changes)
    assert failed["code"] == "run.changed"
    assert words in failed["error"]


def test_tensorboard_gets_the_losses(bench):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    summary = bench.train(recipe={"report_to": ["tensorboard"]})
    scalars = (
        events.EventAccumulator(str(bench.folder / "run" / "tensorboard")).Reload().Scalars("train/loss")
    )
    assert [scalar.value for scalar in scalars] == pytest.approx(summary["losses"])


@pytest.mark.parametrize(
    ("optimizer", "scheduler", "dtype", "state"),
    [
        ("sgd", "polynomial", "float32", set()),
        ("adafactor", "inverse_sqrt", "float32", {"step", "RMS", "exp_avg_sq_row", "exp_avg_sq_col"}),
        ("adamw", "cosine_with_restarts", "float16", {"step", "exp_avg", "exp_avg_sq"}),
    ],
)
def test_the_manifests_optimizer_is_used(bench, optimizer, scheduler, dtype, state):
    train = {"lr_scheduler": scheduler, "batch_size": 8, "max_steps": 2, "save_steps": 2}
    losses = bench.train(train=train, optimizer=optimizer, dtype=dtype)["losses"]
    assert losses[1] < losses[0]
    saved = torch.load(bench.folder / "run" / "checkpoints" / "checkpoint-2" / "optimizer.pt")
    assert {key for values in saved["state"].values() for key in values} == state
