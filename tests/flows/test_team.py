"""A shared Prefect server and the ledger on PostgreSQL, and workers that take themselves for other machines."""

import contextlib
import sys
import uuid

import httpx
import psutil
import pytest

from podgate.agent.ports import free_port
from podgate.daemons import Daemon
from support.runs import commit_script, script_recipe, started
from support.workspace import Server, until

pytestmark = pytest.mark.slow


@pytest.fixture
def prefect(workspace):
    """Starts one of Prefect's own commands."""
    daemons = []

    def start(*words, **env):
        log = workspace.root.parent / f"prefect-{len(daemons)}.log"
        daemons.append(Daemon.start([sys.executable, "-m", "prefect", *words], {**workspace.env, **env}, log))
        return daemons[-1]

    yield start
    for daemon in reversed(daemons):
        daemon.stop()


@pytest.fixture
def team(workspace, postgres, prefect):
    port, password = free_port(), workspace.root.parent / "password"
    password.write_text(f"lab:{uuid.uuid4().hex}")
    server = Server({"ui": "", "api": f"http://127.0.0.1:{port}/api", "password_file": password})
    workspace.env.update(
        server.env,
        PREFECT_HOME=str(workspace.root.parent / "prefect"),
        PREFECT_WORKER_QUERY_SECONDS="1",
        PODGATE_LEDGER_URL=f"postgresql+psycopg://{postgres()}",
    )
    prefect(
        *("server", "start", "--no-ui", "--analytics-off", "--host", "127.0.0.1", "--port", str(port)),
        PREFECT_SERVER_DATABASE_CONNECTION_URL=f"postgresql+asyncpg://{postgres()}",
        PREFECT_SERVER_API_AUTH_STRING=server.password,
    )

    def answers():
        with contextlib.suppress(httpx.TransportError):
            return server.http.get("/health").is_success

    until(answers)
    return server


def test_runs_move_between_workers_and_local_pods_stay_with_theirs(workspace, team, prefect, ssh_pod):
    box, remote, go = (
        f"box-{uuid.uuid4().hex[:6]}",
        ssh_pod(f"far-{uuid.uuid4().hex[:6]}"),
        workspace.root / "go",
    )
    workspace.configure({box: {"local": True, "machine": box, "gpus": 0}, remote.name: remote.entry()})
    for folder in (workspace.root, remote.workspace):
        commit_script(folder)
    script_recipe(workspace, "--wait", go)
    workspace("up")
    assert list(workspace("train", "recipe.yaml", "--pod", box, expect=1).errors) == ["pod.elsewhere"]

    first = prefect("worker", "start", "--pool", "control", "--name", "first")
    prefect("worker", "start", "--pool", "cuda", "--work-queue", box, PODGATE_MACHINE=box)
    flow_run = team.start("train", recipe="recipe.yaml", dry_run=False, pod=remote.name)
    assert team.at_rest(flow_run) == "Suspended"
    until(lambda: not psutil.Process(first.pid).children())
    first.stop()
    (gate,) = workspace.lab().ledger.gates.waiting()
    assert team.resume(flow_run, decision=gate.label("approve"), approver="ada") == "ACCEPT"
    prefect("worker", "start", "--pool", "control", "--name", "second")
    started(remote.workspace)

    until(lambda: team.http.get(f"/work_pools/cuda/queues/{box}").json().get("status") == "READY")
    stopped = workspace("train", "recipe.yaml", "--pod", box, "--confirm-experiment", "--detach")["run"]
    started(workspace.root)
    until(lambda: workspace("tracks")["owners"].get(box, {}).get("slots") == {"the CPU slot": stopped})
    assert workspace("cancel", stopped)["status"] == "cancelled"

    go.touch()
    assert workspace.settled(gate.run_id)["status"] == "done"
    done = workspace("train", "recipe.yaml", "--pod", box, "--confirm-experiment")
    placed = team.flow_run(done["url"].rpartition("/")[2])
    assert (done["pod"], placed["work_pool_name"], placed["work_queue_name"]) == (box, "cuda", box)
    assert [pod["healthy"] for pod in workspace("audit")["pods"].values()] == [True, True]
    assert not (workspace.root / ".podgate/ledger.db").exists()
