import errno
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from podgate.agent import seals
from podgate.fleet.bundles import bundle
from podgate.trainer import checkpoints
from podgate.trainer.history import History
from podgate.trainer.methods import sft

DROPOUT = {"rank": 8, "alpha": 16, "dropout": 0.3, "bias": "none", "target_modules": None}
# Eight rows make three steps an epoch, the last of them short.
UNEVEN = {"batch_size": 3, "micro_batch_size": 1, "max_steps": 7, "lr_scheduler": "cosine", "warmup_steps": 2}
KEEP_ALL = {"save_steps": 1, "save_total_limit": 99}


def weights(folder):
    (file,) = Path(folder).glob("*.safetensors")
    return {name: tensor.tolist() for name, tensor in load_file(file).items()}


def kept(bench, name="run"):
    return [step for step, _ in seals.checkpoints_in(str(bench.folder / name / "checkpoints"))]


def checkpoint(bench, step, name="run"):
    return bench.folder / name / "checkpoints" / f"checkpoint-{step}"


def logged(bench, name="run"):
    return [json.loads(line) for line in (bench.folder / name / "losses.jsonl").read_text().splitlines()]


def overfitting(bench):
    """The dev answer is unlike those trained on, so its loss soon rises."""
    chat = [
        {"role": "user", "content": "go 1"},
        {"role": "assistant", "content": "QWERTYUPASDFGHJKLZXCVBNM#%&"},
    ]
    return {"train": bench.data(), "dev": bench.data([chat], "dev")}


@pytest.mark.parametrize(("adapter", "steps"), [(DROPOUT, [3, 4, 7]), (None, [4, 7])], ids=["lora", "full"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(bench, adapter, steps):
    unbroken = bench.train(adapter=adapter, train=UNEVEN | KEEP_ALL)
    for step in steps:
        name, start = f"from-{step}", checkpoint(bench, step)
        resumed = bench.train(name, adapter, UNEVEN | {"save_steps": 1}, launch={"resume": start})
        assert weights(resumed["adapter_dir"]) == weights(unbroken["adapter_dir"])
        assert (resumed["losses"], resumed["epochs"]) == (unbroken["losses"], unbroken["epochs"])
        assert resumed["resumed_from"] == step
        assert resumed["train_seconds"] >= History.load(start).seconds > 0
        assert logged(bench, name) == logged(bench)
    assert kept(bench) == [1, 2, 3, 4, 5, 6, 7]


def test_saving_by_the_clock_and_evaluating_leave_the_weights_alone(bench, monkeypatch):
    plain = bench.train("plain", DROPOUT, UNEVEN)
    assert kept(bench, "plain") == []
    monkeypatch.setattr(checkpoints, "SAVE_EVERY_SECONDS", 0)
    timed = bench.train("run", DROPOUT, UNEVEN, {"train": bench.data(), "dev": bench.data(name="dev")})
    assert (kept(bench), [step for step, _ in timed["dev_losses"]]) == ([5, 6], [1, 2, 3, 4, 5, 6, 7])
    assert weights(timed["adapter_dir"]) == weights(plain["adapter_dir"])
    progress = json.loads((bench.folder / "run" / "progress.json").read_text())
    # 7 times 3 accumulation steps, 7 times 8 dev batches, and 6 seals.
    assert (progress["checkpoint"], progress["beat"]) == ("checkpoint-6", 21 + 56 + 6)


@pytest.mark.parametrize("adapter", [DROPOUT, None], ids=["lora", "full"])
def test_the_best_on_dev_is_the_result_even_on_another_pod(bench, adapter):
    train, data = (
        {"max_steps": 11, "save_steps": 2, "save_total_limit": 1, "learning_rate": 0.03},
        overfitting(bench),
    )
    summary = bench.train("run", adapter, train, data)
    best, lowest = min(summary["dev_losses"], key=lambda pair: pair[1])
    assert [step for step, _ in summary["dev_losses"]] == [2, 4, 6, 8, 10, 11]
    assert (summary["best_step"], summary["eval_loss"], kept(bench)) == (best, lowest, [best, 10])
    expected = weights(checkpoint(bench, best))
    assert weights(summary["adapter_dir"]) == expected

    moved = shutil.move(checkpoint(bench, 10), bench.folder / "fetched")
    lines = logged(bench)
    shutil.rmtree(bench.folder / "run")
    resumed = bench.train("elsewhere", adapter, train, data, {"resume": moved})
    assert weights(resumed["adapter_dir"]) == expected
    assert (resumed["dev_losses"], logged(bench, "elsewhere")) == (summary["dev_losses"], lines)


def test_eval_steps_sets_when_to_evaluate(bench):
    summary = bench.train(train={"max_steps": 5, "save_steps": 3, "eval_steps": 2}, data=overfitting(bench))
    assert [step for step, _ in summary["dev_losses"]] == [2, 4, 5]
    assert summary["best_step"] == 5  # No checkpoint has a dev loss.


def test_a_held_checkpoint_stays_and_leftovers_go(bench):
    checkpoint(bench, 9).mkdir(parents=True)
    (checkpoint(bench, 9).parent / "held").write_text("checkpoint-1\n")
    bench.train(train={"max_steps": 5, "save_steps": 1})
    assert kept(bench) == [1, 4, 5]
    assert all(seals.whole(str(checkpoint(bench, step))) for step in kept(bench))


def test_a_full_disk_keeps_the_last_checkpoint_and_the_run_resumes(bench, monkeypatch):
    train = {"max_steps": 4, "save_steps": 1, "save_total_limit": 1}
    unbroken = bench.train(train=train)
    save = History.save

    def fill_up(history, folder):
        if history.step == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(history, folder)

    with monkeypatch.context() as patch:
        patch.setattr(History, "save", fill_up)
        failed = bench.refusal("broken", train=train)
    assert (failed["code"], failed["checkpoint"]) == ("train.disk_full", "checkpoint-2")
    newest, passed_over = seals.newest_whole(str(bench.folder / "broken" / "checkpoints"), "f1")
    assert len(passed_over) == 1
    resumed = bench.train("broken", train=train, launch={"resume": newest})
    assert weights(resumed["adapter_dir"]) == weights(unbroken["adapter_dir"])
    assert (kept(bench, "broken"), logged(bench, "broken")) == ([4], logged(bench))


@pytest.mark.parametrize("part", ["loss", "gradient norm"])
def test_nothing_of_a_diverged_step_is_saved(bench, monkeypatch, part):
    usual = sft.Trainer.compute_loss

    def spoiled(trainer, *arguments, **options):
        loss = usual(trainer, *arguments, **options)
        if trainer.state.global_step < 2:
            return loss
        loss.register_hook(lambda gradient: gradient * torch.nan)
        return loss * torch.nan if part == "loss" else loss

    monkeypatch.setattr(sft.Trainer, "compute_loss", spoiled)
    failed = bench.refusal(train={"max_steps": 4, "save_steps": 1})
    assert (failed["code"], kept(bench)) == ("train.diverged", [1, 2])
    assert f"The {part} is nan at step 3" in failed["error"]
    assert [line["loss"] is None for line in logged(bench)] == [False, False, part == "loss"]


def test_a_loss_that_jumps_to_zero_and_stays_ends_the_run(bench, monkeypatch):
    usual = sft.Trainer.compute_loss

    def spoiled(trainer, *arguments, **options):
        return usual(trainer, *arguments, **options) * (trainer.state.global_step < 2)

    monkeypatch.setattr(sft.Trainer, "compute_loss", spoiled)
    failed = bench.refusal(train={"max_steps": 12, "save_steps": 0.25})
    assert (failed["code"], kept(bench), len(logged(bench))) == ("train.diverged", [3, 6], 7)
    assert "exactly 0 at step 3" in failed["error"]


def test_a_foreign_or_damaged_checkpoint_is_refused(bench):
    bench.train(train={"save_steps": 1})
    launch = {"resume": checkpoint(bench, 1)}
    assert bench.refusal(launch=launch, fingerprint="f2")["code"] == "run.changed"
    (checkpoint(bench, 1) / "optimizer.pt").write_bytes(b"")
    assert bench.refusal(launch=launch)["code"] == "checkpoint.damaged"


@pytest.mark.slow
def test_a_killed_trainer_resumes_to_the_same_weights(bench):
    train = UNEVEN | {"max_steps": 30, "save_steps": 2}
    zipped = bench.folder / "bundle.zip"
    zipped.write_bytes(bundle("trainer", main="podgate.trainer.main").content)
    command = [sys.executable, "-I", "-u", zipped, "train", bench.plan("run", DROPOUT, train)]
    with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}) as trainer:
        while trainer.poll() is None and max(kept(bench), default=0) < 6:
            time.sleep(0.005)
        trainer.kill()
    newest, _ = seals.newest_whole(str(bench.folder / "run" / "checkpoints"), "f1")
    resumed = bench.train("run", DROPOUT, train, launch={"resume": newest})
    assert 4 <= resumed["resumed_from"] < 30
    assert weights(resumed["adapter_dir"]) == weights(bench.train("unbroken", DROPOUT, train)["adapter_dir"])
