"""Where pods come from, and which machine a local one is on."""

import socket

import pytest

from podgate.errors import UsageError
from podgate.fleet import machine, sources
from podgate.fleet.pods import Pod


def test_a_pod_from_another_source_is_seen_and_no_name_is_taken_twice(workspace, monkeypatch):
    monkeypatch.setattr(sources, "SOURCES", [lambda *_: [Pod(name="other", workspace="/data", venv="/venv")]])
    assert list(workspace.configure().lab().fleet.pods) == ["here", "other"]
    with pytest.raises(UsageError, match="lists a pod `other`"):
        workspace.configure({"other": {"local": True}}).lab()


@pytest.mark.parametrize("system_id", ["4f1c", None])
def test_a_local_pod_stays_here_when_the_host_name_changes(workspace, monkeypatch, tmp_path, system_id):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(machine, "SYSTEM_ID", tmp_path / "machine-id")
    if system_id:
        machine.SYSTEM_ID.write_text(system_id)
    (pod,) = workspace.lab().fleet.pods.values()
    monkeypatch.setattr(socket, "gethostname", lambda: "cafe-wifi-17")
    assert (pod.is_elsewhere, machine.this_machine()) == (False, pod.machine)

    machine.SYSTEM_ID.write_text("another machine, with the same home")
    assert pod.is_elsewhere


def test_a_machine_as_the_first_release_named_it_is_still_here(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(machine, "SYSTEM_ID", tmp_path / "none")
    assert machine.is_here(f"{socket.gethostname()}-e3b0c442")
