import shutil
import sys

from podgate.fleet.health import examine
from podgate.practice.pods import make_venv
from support.workspace import script

H200 = "0, GPU-aaaa, 143771, 1, 0, NVIDIA H200"


def test_each_pod_gets_exactly_its_findings(workspace, ssh_pod):
    pods = {name: ssh_pod(name) for name in ("clean", "stale", "dead", "bare", "foreign", "short", "hung")}
    (pods["stale"].workspace / "old_project/.venv").mkdir(parents=True)
    pods["dead"].stop()
    shutil.rmtree(pods["bare"].venv)
    make_venv(pods["foreign"].workspace / "other")
    (pods["foreign"].venv / "bin/python").unlink()
    script(pods["foreign"].venv / "bin/python", f'exec {pods["foreign"].workspace}/other/bin/python "$@"')
    script(pods["short"].bin / "nvidia-smi", f"echo '{H200}'")
    script(pods["hung"].bin / "nvidia-smi", "sleep 60")
    entries = {
        name: {**pod.entry(), "gpus": 2 if name in ("short", "hung") else 0} for name, pod in pods.items()
    }
    workspace.configure(entries, policy={"stale": ["{workspace}/old-project"], "probe_seconds": 4})

    reply = workspace("health", expect=1)

    assert {(f["pod"], f["code"], f["severity"]) for f in reply["findings"]} == {
        ("stale", "venv.stale", "error"),
        ("dead", "pod.unreachable", "error"),
        ("bare", "venv.missing", "error"),
        ("foreign", "venv.not_active", "error"),
        ("short", "gpu.missing", "error"),
        ("hung", "gpu.unknown", "unknown"),
    }
    assert all(finding["fix"] for finding in reply["findings"])
    assert reply["pods"]["clean"] == {"reachable": True, "healthy": True, "venv_canonical": True}
    assert reply["pods"]["stale"] == {"reachable": True, "healthy": False, "venv_canonical": False}
    assert reply["pods"]["dead"] == {"reachable": False, "healthy": False, "venv_canonical": False}
    assert reply["pods"]["hung"] == {"reachable": True, "healthy": False, "venv_canonical": True}


def test_a_venv_that_was_not_looked_at_is_not_shown_as_ok(workspace, ssh_pod):
    stock = ssh_pod("stock", venv=False).entry()
    del stock["venv"]
    workspace.configure({"stock": stock, "own": ssh_pod("own").entry()})

    rows = {
        cells[0]: cells[1:3] for cells in map(str.split, workspace.text("health").out.splitlines()) if cells
    }

    assert rows["Pod"] == ["Health", "Venv"]
    assert (rows["stock"], rows["own"]) == (["healthy", "-"], ["healthy", "ok"])


def test_low_disk_can_be_allowed_and_stays_on_show(workspace):
    assert workspace.configure(policy={"min_free_gb": 1e9})("health", expect=1).codes == ["disk.low"]
    (finding,) = workspace.configure(policy={"min_free_gb": 1e9, "allow": ["disk.low"]})("health")["findings"]
    assert (finding["code"], finding["severity"]) == ("disk.low", "warning")


def test_with_no_fleet_the_pod_is_this_machine_and_its_venv(workspace):
    pod = workspace.configure().lab().fleet.pod("here")
    assert (pod.address, pod.venv, pod.workspace) == (None, sys.prefix, str(workspace.root))


def test_a_local_pod_is_unknown_from_another_machine(workspace):
    lab = workspace.configure().lab()
    health = examine(lab, lab.fleet.pod("here").model_copy(update={"machine": "another"}))
    assert [(f.code, f.severity) for f in health.findings] == [("pod.elsewhere", "unknown")]
    assert not health.healthy
