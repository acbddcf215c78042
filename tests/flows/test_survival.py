"""Every kill here is a real one."""

import os
import signal
import uuid
from pathlib import Path

import psutil
import pytest

from podgate.agent import claims
from support.runs import commit_script, read, script_recipe, started
from support.workspace import finish, flow_run_of, until

GO = ("train", "recipe.yaml", "--confirm-experiment", "--json")


@pytest.fixture
def go(workspace):
    commit_script(workspace.root)
    script_recipe(workspace, "--wait", workspace.root / "go")
    yield workspace.root / "go"
    (workspace.root / "go").touch()


def kill_family(pid):
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        process.kill()


def ran_once(reply, pid):
    return (reply["status"], reply["attempts"], Path(reply["output"], "started").read_text()) == (
        "done",
        1,
        str(pid),
    )


def reconcile(workspace, server, run):
    flow_run = server.flow_run(workspace.lab().ledger.runs.get(run).flow_run_id)
    assert server.at_rest(server.start("reconcile", fleet=flow_run["parameters"]["fleet"])) == "Completed"


def test_a_run_that_ends_after_its_cli_was_killed_is_recorded_by_reconcile(served, server, go):
    cli = served.spawn(*GO)
    ((run, pid),) = started(served.root)
    cli.kill()
    cli.communicate()
    go.touch()
    until(lambda: not psutil.pid_exists(pid))
    assert served("show", run)["status"] == "running"
    reconcile(served, server, run)
    assert ran_once(served.settled(run), pid)


@pytest.mark.slow
def test_a_run_outlives_its_worker_and_server(workspace, go):
    run = workspace(*GO[:-1], "--detach")["run"]
    ((_, pid),) = started(workspace.root)
    state = read(workspace.root / ".podgate/server/state.json")
    for daemon in ("worker", "server"):
        kill_family(state[daemon]["pid"])
    assert psutil.pid_exists(pid)
    attached = workspace.spawn("attach", run, "--json")
    go.touch()
    assert ran_once(finish(attached), pid)


@pytest.mark.slow
def test_the_end_is_recorded_while_the_server_is_dead(workspace, go):
    cli = workspace.spawn(*GO)
    ((run, pid),) = started(workspace.root)
    kill_family(read(workspace.root / ".podgate/server/state.json")["server"]["pid"])
    go.touch()
    assert ran_once(workspace.settled(run), pid)
    assert finish(cli)["status"] == "done"


@pytest.mark.slow
def test_a_cut_connection_is_waited_out_and_a_reboot_is_a_failure(direct, ssh_pod, go):
    pod = ssh_pod(f"cut-{uuid.uuid4().hex[:6]}")
    commit_script(pod.workspace)
    direct.configure({pod.name: pod.entry()})
    cli = direct.spawn(*GO)
    ((_, pid),) = started(pod.workspace)
    pod.stop()
    go.touch()
    until(lambda: not psutil.pid_exists(pid))
    pod.start()
    assert ran_once(finish(cli), pid)

    go.unlink()
    cli = direct.spawn(*GO)
    ((run, pid),) = (found for found in started(pod.workspace, 2) if found[1] != pid)
    pod.stop()
    kill_family(psutil.Process(pid).ppid())
    pod.start()
    rebooted = finish(cli)
    assert (rebooted["run"], rebooted["status"]) == (run, "failed")
    assert "restart of the pod" in rebooted.errors["train.failed"]
    assert read(Path(rebooted["dir"], "progress.json"))["status"] == "failed"


@pytest.mark.parametrize("where", ["cli", "ui", "ui, with a terminal following"])
@pytest.mark.slow
def test_cancel_ends_the_work_and_frees_the_slot(served, server, go, where):
    cli = served.spawn(*GO, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    ((run, pid),) = started(served.root)
    flow_run = served.lab().ledger.runs.get(run).flow_run_id
    if "terminal" not in where:
        cli.send_signal(signal.SIGINT)
        assert "goes on in the background" in finish(cli).out
        until(lambda: server.flow_run(flow_run)["state_type"] == "RUNNING")
    assert psutil.pid_exists(pid)
    if where == "cli":
        served("cancel", run)
    else:
        server.set_state(flow_run, "CANCELLING", "Cancelling")
    cancelled = served.settled(run)
    assert (cancelled["status"], psutil.pid_exists(pid)) == ("cancelled", False)
    assert read(Path(cancelled["dir"], "progress.json"))["status"] == "cancelled"
    assert server.at_rest(flow_run) == "Cancelled"
    with served.lab() as lab:
        link = lab.link(lab.fleet.select(None)[0])
        assert link.remote(claims.slots)(link.site, False)[0]["taken_by"] is None
    cli.wait()


@pytest.mark.slow
def test_retry_does_not_start_a_killed_script_again(served, server, go):
    cli = served.spawn(*GO)
    ((run, pid),) = started(served.root)
    os.kill(pid, signal.SIGKILL)
    reply = finish(cli)
    assert "killed by signal 9" in reply.errors["train.failed"]
    assert server.retry(flow_run_of(reply)) == "Failed"
    assert started(served.root) == [(run, pid)]
    assert list(served("train", "--resume", run, expect=1).errors) == ["resume.no_checkpoint"]


def test_the_resume_flow_hands_a_failed_cell_to_the_worker(served, server):
    commit_script(served.root)
    script_recipe(served, "--fail", 2, sweep={"seeds": [1, 2]})
    failed = served(*GO[:-1], expect=1)
    flow_run = flow_run_of(failed)
    assert server.tasks(flow_run, "train ", 2) == {"train seed1": "Completed", "train seed2": "Failed"}
    (served.root / "mended").touch()

    fleet = server.flow_run(flow_run)["parameters"]["fleet"]
    assert server.at_rest(server.start("resume", training=failed["run"], fleet=fleet)) == "Completed"

    assert [stage["attempts"] for stage in served.settled(failed["run"])["stages"]] == [1, 2]
    assert server.at_rest(flow_run) == "Completed"
