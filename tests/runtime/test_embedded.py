import json
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

from podgate.daemons import Daemon
from podgate.fleet.bundles import SOURCE
from support.trees import write
from support.workspace import BIN, Server, finish, flow_run_of


def test_the_server_wants_its_password_and_serves_no_other_origin(server):
    with httpx.Client(base_url=server.env["PREFECT_API_URL"], trust_env=False) as stranger:
        assert stranger.post("/flow_runs/filter").status_code == 401
        asking = {"Origin": "http://127.0.0.1:1", "Access-Control-Request-Method": "POST"}
        assert (
            "access-control-allow-origin" not in stranger.options("/flow_runs/filter", headers=asking).headers
        )
    assert server.http.get("/admin/settings").json()["server"]["analytics_enabled"] is False


def test_every_flow_is_deployed(server):
    flows = {file.stem for file in (SOURCE / "flows").glob("*.py") if "flow(" in file.read_text()}
    listed = server.post("/deployments/filter", sort="NAME_ASC")
    names = [deployment["name"] for deployment in listed if not deployment["tags"]]
    assert names == ["1-train", *sorted(flows)]


def test_submissions_that_race_are_all_stored_at_the_first_try(server):
    """Prefect's own transactions fail here: each reads, and another commits before it writes."""
    audit = server.http.get("/deployments/name/audit/audit").json()["id"]
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2099-01-01T00:00:00Z"}}
    with ThreadPoolExecutor(8) as pool:
        made = pool.map(
            lambda _: server.post(f"/deployments/{audit}/create_flow_run", state=later), range(24)
        )
        assert len({run["id"] for run in made}) == 24


def test_a_wrong_password_is_one_clear_message(served):
    served.env["PREFECT_API_AUTH_STRING"] = "podgate:wrong"
    fix = served("audit", expect=1)["findings"][0]["fix"]
    assert all(name in fix for name in ("PREFECT_API_AUTH_STRING", "PREFECT_API_KEY"))


def test_plain_prefect_deploy_is_enough_for_a_run_from_the_ui(served, server):
    (served.root / "prefect.yaml").write_text((SOURCE / "configs/prefect.yaml").read_text())
    env = {**served.env, "PREFECT_HOME": str(served.root / "prefect-home")}
    subprocess.run([BIN / "prefect", "--no-prompt", "deploy", "--all"], cwd=served.root, env=env, check=True)
    assert server.at_rest(server.start("audit")) == "Completed"
    assert [run["status"] for run in served("runs")["runs"]] == ["done"]


@pytest.mark.slow
def test_racing_commands_start_one_server_and_a_gate_survives_down_and_up(workspace, model):
    workspace.recipe(model)
    racers = [workspace.spawn("audit", "--json"), workspace.spawn("train", "recipe.yaml", "--json")]
    audit, waiting = map(finish, racers)
    assert (audit.status, waiting.status) == (0, 3)
    assert (audit.err + waiting.err).count("Starting a Prefect server") == 1

    state = json.loads((workspace.root / ".podgate/server/state.json").read_text())
    listening = [
        c.laddr for c in psutil.Process(state["server"]["pid"]).net_connections() if c.status == "LISTEN"
    ]
    assert listening == [("127.0.0.1", state["port"])]
    assert workspace("down")["stopped"]
    assert not Daemon(**state["server"]).alive
    assert not Daemon(**state["worker"]).alive
    assert not workspace("down")["stopped"]

    with socket.create_server(("127.0.0.1", state["port"])):
        up = workspace("up")
    assert str(state["port"]) not in up["api"]
    assert stat.S_IMODE(Path(up["password_file"]).stat().st_mode) == 0o600
    assert Server(up).flow_run(flow_run_of(waiting))["state_name"] == "Suspended"
    assert workspace("approve", waiting["gate"]["id"], "--by", "ada", "--detach")["status"] == "running"
    assert workspace.settled(waiting["run"])["status"] == "done"


def test_the_server_of_prefects_active_profile_is_used(workspace, server, tmp_path):
    settings = "".join(f'{name} = "{value}"\n' for name, value in server.env.items())
    write(tmp_path, {"prefect/profiles.toml": f'active = "lab"\n[profiles.lab]\n{settings}'})
    workspace.env["PREFECT_HOME"] = str(tmp_path / "prefect")
    assert server.flow_run(flow_run_of(workspace("audit")))["state_name"] == "Completed"
    assert not (workspace.root / ".podgate/server/state.json").exists()
