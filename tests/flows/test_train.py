import getpass
import hashlib
import json
import os
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest

from podgate.practice.pods import make_venv
from support.runs import read, stepping
from support.workspace import chat, finish, flow_run_of, script, until

GO = ("train", "recipe.yaml", "--confirm-experiment", "--no-rehearsal")


def test_a_model_is_trained_over_ssh_and_registered(served, ssh_pod, model, server):
    pod = ssh_pod("ssh-train")
    served.configure({pod.name: pod.entry()})
    served.recipe(model, data={"train": "train.jsonl", "eval": "eval.jsonl"})
    (served.root / "eval.jsonl").write_text(json.dumps(chat("sealed")))

    reply = served("train", "recipe.yaml", "--confirm-experiment", "--set", "train.max_steps=6")

    assert "Train tiny on ssh-train" in reply.err
    assert "Peak memory" in reply.err
    assert "LoRA rank 16" in reply.err
    shown = served("show", reply["run"])
    assert len(shown["losses"]) == 6
    assert shown["losses"][-1] < shown["losses"][0]
    assert shown["train_seconds"] > 0
    logged = served.text("logs", reply["run"]).out
    assert "step 6/6" in logged and "/rehearsals/" not in logged
    assert "/rehearsals/" in served.text("logs", reply["run"], "--rehearsal").out
    assert served("loss", reply["run"])["losses"] == shown["losses"]
    folder = Path(shown["dir"])
    assert folder.is_relative_to(pod.workspace)
    manifest = json.loads((folder / "run_manifest.json").read_text())
    assert manifest["python"]["prefix"] == str(pod.venv)
    assert (manifest["approval"]["by"], manifest["approval"]["note"]) == (
        getpass.getuser(),
        "--confirm-experiment",
    )
    assert json.loads((folder / "progress.json").read_text())["status"] == "done"
    (registered,) = served("models")["models"]
    weights = (folder / "adapter/adapter_model.safetensors").read_bytes()
    assert registered["files"]["adapter_model.safetensors"] == hashlib.sha256(weights).hexdigest()
    assert [b"sealed" in file.read_bytes() for file in pod.workspace.glob(".podgate/data/*")] == [False]
    assert set(server.artifacts(flow_run_of(reply))) == {
        "train-plan",
        "train-report",
        "train-progress",
        "train-loss",
    }
    assert server.artifacts(flow_run_of(reply))["train-progress"] == 100
    assert 0 < shown["health"] <= 1


def test_the_flag_skips_no_check(direct, ssh_pod, model):
    stale, gpu, empty = (
        ssh_pod("stale"),
        ssh_pod("gpu", env={"CUDA_VISIBLE_DEVICES": ""}),
        ssh_pod("empty", venv=False),
    )
    (stale.workspace / "old/.venv").mkdir(parents=True)
    script(gpu.bin / "nvidia-smi", "echo '0, GPU-1, 81559, 0, 0, H100'")
    make_venv(empty.venv)
    pods = {
        "stale": stale.entry(),
        "cpu": {"local": True, "gpus": 0},
        "gpu": {**gpu.entry(), "gpus": 1},
        "empty": empty.entry(),
    }
    direct.configure(pods, policy={"stale": ["{workspace}/old"]}).recipe(model)

    for pod, change, code, exit_status in [
        ("stale", "seed=1", "venv.stale", 1),
        ("cpu", "resources.gpus=1", "blocked_no_cuda", 1),
        ("gpu", "seed=1", "blocked_no_cuda", 1),
        ("empty", "seed=1", "lib.missing", 1),
        ("cpu", "gates.min_train=9", "data.too_few", 1),
        ("cpu", "data.eval=train.jsonl", "leakage.exact", 1),
        ("cpu", "status=template", "recipe.template", 1),
        ("cpu", "train.max_length=8", "data.cut_off", 1),
        ("cpu", "data.train=absent.jsonl", "file.missing", 2),
        ("cpu", "base_model=/no/such/model", "model.unknown", 2),
    ]:
        reply = direct(
            "train", "recipe.yaml", "--pod", pod, "--set", change, "--confirm-experiment", expect=exit_status
        )
        assert (reply["status"], list(reply.errors)) == ("blocked", [code])
    assert direct("gates")["gates"] == direct("models")["models"] == []


def test_a_dry_run_measures_and_leaves_no_record(direct, model):
    direct.recipe(model, output_dir="mirror", train={"max_length": 256, "optimizer": "adamw_8bit"})
    dry = direct("train", "recipe.yaml", "--dry-run")
    # Rank 16 on seven matrices in each of two layers: four of 32 by 32, and three of 32 by 64.
    assert dry["estimate"]["trainable_parameters"] == 2 * 16 * (4 * 64 + 3 * 96)
    assert min(dry["estimate"][key] for key in ("peak_memory_bytes", "seconds", "disk_bytes")) > 0
    assert dry.codes == ["promotion.impossible", "baseline.missing", "recipe.optimizer"]
    assert direct("gates")["gates"] == direct("models")["models"] == []
    assert not (direct.root / ".podgate/runs").exists()
    assert not (direct.root / "mirror").exists()


@pytest.mark.slow
def test_trainer_venv_serves_a_pod_whose_canonical_venv_is_too_old(direct, ssh_pod, model):
    pod = ssh_pod("old-venv")
    (packages,) = pod.venv.glob("lib/*/site-packages")
    (packages / "trl-0.9.6.dist-info").mkdir()
    (packages / "trl-0.9.6.dist-info/METADATA").write_text("Name: trl\nVersion: 0.9.6\n")
    direct.configure({pod.name: pod.entry()}).recipe(model)
    assert "0.9.6" in direct(*GO, expect=1).errors["lib.unsupported"]

    make_venv(pod.workspace / "second", borrow=True)
    direct.configure({pod.name: {**pod.entry(), "trainer_venv": str(pod.workspace / "second")}})
    manifest = read(Path(direct(*GO)["dir"], "run_manifest.json"))
    assert manifest["python"]["prefix"] == str(pod.workspace / "second")


@pytest.mark.slow
def test_a_killed_run_resumes_here_and_on_another_pod_to_the_same_weights(direct, ssh_pod, model):
    one, two = ssh_pod("resume-1"), ssh_pod("resume-2")
    pods = {pod.name: pod.entry() for pod in (one, two)}
    direct.configure(
        {**pods, "home": {"local": True}}, archives={"shelf": {"folder": "shelf", "pod": "home"}}
    )
    train = {"learning_rate": 0.001, "max_steps": 500, "batch_size": 2, "max_length": 256, "save_steps": 25}
    direct.recipe(model, train=train)
    direct(*GO, "--pod", "home")

    cli = direct.spawn(*GO, "--pod", one.name, "--set", "archive=shelf", "--json")
    run, pid = stepping(one.workspace, checkpoint=True)
    os.kill(pid, signal.SIGKILL)
    failed = finish(cli)
    assert "killed by signal 9" in failed.errors["train.failed"]
    folder = Path(failed["dir"])
    assert read(folder / "progress.json")["status"] == "failed"
    assert not (folder / "training_summary.json").exists()
    differing = direct("train", "recipe.yaml", "--resume", run, "--set", "seed=1", expect=1)
    assert "seed" in differing.errors["resume.differs"]

    sealed = max(folder.glob("checkpoints/*/podgate_seal.json"), key=lambda seal: read(seal)["step"]).parent
    half = shutil.copytree(sealed, sealed.with_name("checkpoint-475"))
    (half / "adapter_model.safetensors").write_bytes(b"half")
    manifest = (folder / "run_manifest.json").read_bytes()
    cli = direct.spawn("train", "recipe.yaml", "--resume", run, "--json")
    until(lambda: (told := read(folder / "progress.json"))["pid"] not in (pid, None) and told["step"] > 100)
    os.kill(read(folder / "progress.json")["pid"], signal.SIGKILL)
    assert "checkpoint-475 was passed over" in finish(cli).out

    one.stop()
    resumed = direct("train", "--resume", run, "--pod", two.name)
    assert (resumed["pod"], resumed["attempts"], resumed["resumed_from"] >= 75) == (two.name, 3, True)
    assert Path(resumed["dir"], "run_manifest.json").read_bytes() == manifest
    unbroken, broken = direct("models")["models"]
    assert broken["files"]["adapter_model.safetensors"] == unbroken["files"]["adapter_model.safetensors"]
    assert (resumed["losses"], broken["status"]) == (direct("show", unbroken["run"])["losses"], "archived")


@pytest.mark.slow
def test_a_run_stopped_at_its_limit_goes_on_under_a_new_approval(direct, model):
    train = {"learning_rate": 0.001, "max_steps": 600, "batch_size": 2, "max_length": 256, "save_steps": 20}
    direct.recipe(model, train=train, limits={"stall_minutes": 0.1})
    cli = direct.spawn(*GO, "--json")
    run, pid = stepping(direct.root, checkpoint=True)
    frozen, progress = psutil.Process(pid), direct.root / ".podgate/runs" / run / "progress.json"
    until(
        lambda: (
            frozen.suspend() or time.sleep(0.1) or read(progress)["status"] == "training" or frozen.resume()
        )
    )
    assert list(finish(cli).errors) == ["train.stalled"]
    carried = direct(*GO, "--set", f"resume_from={run}", "--set", "limits.stall_minutes=30")
    assert (carried["run"] != run, carried["resumed_from"] >= 20, len(carried["losses"])) == (True, True, 600)


@pytest.mark.slow
def test_a_two_by_two_sweep_of_two_stages_finishes_on_two_pods(served, ssh_pod, model):
    pods = [ssh_pod(f"sweep-{number}") for number in (1, 2)]
    served.configure({pod.name: pod.entry() for pod in pods})
    conditions = {"slow": {"train.learning_rate": 0.001}, "fast": {"train.learning_rate": 0.01}}
    stages = [{"name": "first"}, {"name": "second", "train": {"max_steps": 3}}]
    served.recipe(model, stages=stages, sweep={"seeds": [1, 2], "conditions": conditions})

    done = served(*GO)

    assert [stage["status"] for stage in done["stages"]] == ["done"] * 8
    assert {stage["pod"] for stage in done["stages"]} == {pod.name for pod in pods}
    by_name = {(stage["cell"], stage["stage"]): stage for stage in done["stages"]}
    assert by_name["fast-seed1", "second"]["losses"][0] < by_name["fast-seed1", "first"]["losses"][1]
    groups = served("compare", done["run"])["groups"]
    assert [group["n"] for group in groups] == [2] * 4
    chain = served("lineage", by_name["slow-seed2", "second"]["checkpoint"])["lineage"]
    assert [link["stage"] for link in chain] == ["slow-seed2/first", "slow-seed2/second"]
