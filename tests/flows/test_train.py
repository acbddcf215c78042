import getpass
import hashlib
import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from podgate.practice.pods import make_venv
from support.workspace import chat, finish, flow_run_of, script, until

LONG = {"learning_rate": 0.001, "max_steps": 100_000, "batch_size": 2, "max_length": 256}


def test_a_model_is_trained_over_ssh_and_registered(served, ssh_pod, model, server):
    pod = ssh_pod("ssh-train")
    served.configure({pod.name: pod.entry()})
    served.recipe(model, data={"train": "train.jsonl", "eval": "eval.jsonl"})
    (served.root / "eval.jsonl").write_text(json.dumps(chat("sealed")))

    reply = served("train", "recipe.yaml", "--confirm-experiment", "--set", "train.max_steps=6")

    assert "Train tiny on ssh-train" in reply.err
    shown = served("show", reply["run"])
    assert len(shown["losses"]) == 6
    assert shown["losses"][-1] < shown["losses"][0]
    assert shown["train_seconds"] > 0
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
    assert set(server.artifacts(flow_run_of(reply))) == {"train-plan", "train-report"}


def test_the_flag_skips_no_check(served, ssh_pod, model):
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
    served.configure(pods, policy={"stale": ["{workspace}/old"]}).recipe(model)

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
        reply = served(
            "train", "recipe.yaml", "--pod", pod, "--set", change, "--confirm-experiment", expect=exit_status
        )
        assert (reply["status"], reply.codes) == ("blocked", [code])
    assert served("gates")["gates"] == served("models")["models"] == []


def training(workspace):
    """The run's id and its trainer's pid, once it takes steps."""
    (file,) = until(lambda: list(workspace.root.glob(".podgate/runs/*/progress.json")))
    until(lambda: json.loads(file.read_text())["step"])
    return file.parent.name, json.loads(file.read_text())["pid"]


@pytest.mark.slow
def test_training_outlives_a_killed_cli_and_attach_records_its_end(served, model):
    served.recipe(model, train={**LONG, "max_steps": 300})
    cli = served.spawn("train", "recipe.yaml", "--confirm-experiment")
    run, pid = training(served)
    cli.kill()
    cli.communicate()
    (served.root / "train.jsonl").unlink()  # The operation goes on with its frozen inputs.
    attached = served("attach", run)
    assert (attached["status"], len(attached["losses"])) == ("done", 300)
    assert json.loads(Path(attached["dir"], "progress.json").read_text())["pid"] == pid


@pytest.mark.slow
def test_a_killed_trainer_fails_the_run_and_retry_does_not_train_again(served, model, server):
    served.recipe(model, train=LONG)
    cli = served.spawn("train", "recipe.yaml", "--confirm-experiment", "--json")
    run, pid = training(served)
    os.kill(pid, signal.SIGKILL)
    reply = finish(cli)
    assert (reply.status, reply["status"], reply.codes) == (1, "failed", ["train.failed"])
    assert "killed by signal 9" in reply["findings"][0]["message"]
    assert server.retry(flow_run_of(reply)) == "Failed"
    assert training(served) == (run, pid)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["cli", "ui"])
def test_ctrl_c_leaves_the_run_to_the_worker_and_cancel_ends_it(served, model, server, where):
    served.recipe(model, train=LONG)
    cli = served.spawn(
        "train",
        "recipe.yaml",
        "--confirm-experiment",
        "--json",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    run, pid = training(served)
    try:
        cli.send_signal(signal.SIGINT)
        assert "goes on in the background" in finish(cli).out
        flow_run = served.lab().ledger.runs.get(run).flow_run_id
        until(lambda: server.flow_run(flow_run)["state_type"] == "RUNNING")
        assert psutil.pid_exists(pid)
        if where == "cli":
            served("cancel", run)
        else:
            server.set_state(flow_run, "CANCELLING", "Cancelling")
        assert served.settled(run)["status"] == "cancelled"
        assert not psutil.pid_exists(pid)
        assert server.at_rest(flow_run) == "Cancelled"
    finally:
        served.text("cancel", run)
