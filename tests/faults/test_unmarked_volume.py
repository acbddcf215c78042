import subprocess

from podgate.fleet.volumes import Volumes
from support.trees import write


def test_pods_whose_volume_takes_no_marker_are_all_asked_what_is_in_use(workspace, tmp_path):
    volume = write(tmp_path / "volume", {".podgate": "no folder, so nothing can be written", "old/a": ""})
    lab = workspace.configure({name: {"local": True, "workspace": str(volume)} for name in "ab"}).lab()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=volume / "old") as user:
        found = Volumes(lab).in_use(lab.fleet.pod("a"), [str(volume / "old")], "retire.in_use")
    assert [finding.message.partition(" is using")[0] for finding in found] == [
        f"cat (pid {user.pid}) on {name}" for name in "ab"
    ]
