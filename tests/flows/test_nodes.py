"""One run on two practice pods, on the CPU with gloo."""

import os
import signal
import uuid
from pathlib import Path

import psutil
import pytest

from podgate.agent import claims
from support.runs import commit_script, read, script_recipe, started, stepping
from support.workspace import finish, until

pytestmark = pytest.mark.slow
GO = ("train", "recipe.yaml", "--confirm-experiment", "--no-rehearsal")


def owners(workspace):
    with workspace.lab() as lab:
        links = [lab.link(pod) for pod in lab.fleet.select(None)]
        return [link.remote(claims.slots)(link.site, False)[0]["taken_by"] for link in links]


def test_two_pods_start_together_end_together_and_match_one_process(direct, ssh_pod, model):
    first, second = (ssh_pod(f"node-{uuid.uuid4().hex[:6]}") for _ in range(2))
    direct.configure({pod.name: pod.entry() for pod in (first, second)})
    commit_script(second.workspace)
    script_recipe(direct, "--wait", direct.root / "go")
    (direct.root / "recipe.yaml").rename(direct.root / "other.yaml")
    train = {"learning_rate": 0.001, "max_steps": 150, "batch_size": 4, "max_length": 256, "save_steps": 10}
    direct.recipe(model, rows=10, train=train, adapter={"dropout": 0})
    alone = direct(*GO, "--pod", second.name)["losses"]
    assert list(direct(*GO, "--set", "nodes=4", expect=1).errors) == ["nodes.too_few"]

    other = direct.spawn("train", "other.yaml", "--confirm-experiment", "--pod", second.name)
    ((holder, _),) = started(second.workspace)
    cli = direct.spawn(*GO, "--set", "nodes=2", "--json")
    runs = direct.lab().ledger.runs
    until(lambda: any(run.progress and f"taken by {holder}" in run.progress.doing for run in runs.open()))
    assert owners(direct) == [None, holder]
    (direct.root / "go").touch()
    finish(other)

    run, pid = stepping(first.workspace, checkpoint=True)
    os.kill(read(second.workspace / f".podgate/runs/{run}/nodes/1/progress.json")["pid"], signal.SIGKILL)
    assert f"on {second.name}" in finish(cli).errors["rank.died"]
    assert (psutil.pid_exists(pid), owners(direct)) == (False, [None, None])

    resumed = direct("train", "--resume", run)
    assert resumed["resumed_from"] >= 10
    assert resumed["losses"] == pytest.approx(alone, abs=1e-3)
    assert list(Path(resumed["dir"]).glob("checkpoints/checkpoint-150/rng_state_1.pth"))
