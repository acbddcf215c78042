"""Connections that are kept between commands, on a real sshd, whose log counts the sign-ins."""

import contextlib
import json
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from podgate.agent import presence, staying
from podgate.agent.processes import Standing
from podgate.agent.protocol import LAUNCH
from podgate.fleet import keeper
from podgate.fleet.health import examine
from podgate.fleet.keys import write_key
from podgate.workspace.config import Policy
from support.workspace import script, until


@pytest.fixture
def pod(ssh_pod, workspace, monkeypatch):
    made = ssh_pod()
    workspace.configure({"pod1": made.entry()})
    monkeypatch.delenv(keeper.SWITCH)
    for limit in ("SILENCE_SECONDS", "WAKE_SECONDS"):
        monkeypatch.setattr(keeper, limit, 120)  # A busy machine is no reason to start afresh here.
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        monkeypatch.setattr(keeper, "FOLDER", Path(short, "sockets"))
        yield made
        keeper.stop(workspace.root)


@pytest.fixture
def look(workspace):
    def as_a_new_command(depth="full"):
        with workspace.lab() as lab:
            return [finding.code for finding in examine(lab, lab.fleet.pod("pod1"), depth).findings]

    return as_a_new_command


def sign_ins(pod):
    return (pod.folder / "sshd.log").read_text().count("Accepted publickey")


def keepers():
    everyone = psutil.process_iter(["cmdline"])
    return [one for one in everyone if str(keeper.FOLDER) in "".join(one.info["cmdline"] or ())]


def sessions(pod):
    """The command line of each process below the pod's listener."""
    found = {}
    for process in psutil.Process(pod.daemon.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found[process] = " ".join(filter(None, process.cmdline()))
    return found


def end_the_agent(pod):
    for process, title in sessions(pod).items():
        with contextlib.suppress(psutil.NoSuchProcess):
            if LAUNCH in title:
                process.kill()


@contextlib.contextmanager
def frozen(processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()


def test_one_sign_in_serves_many_looks_and_each_is_fresh(pod, look, workspace, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    workspace.configure({"pod1": pod.entry()}, policy={"require_env": ["WANTED"]})
    assert look() == ["env.missing"]
    (pod.home / ".bashrc").write_text("export WANTED=1\n")
    assert (look(), look("quick"), sign_ins(pod)) == ([], [], 1)
    assert (look("write"), sign_ins(pod)) == ([], 2)

    (process,) = keepers()
    assert "HF_TOKEN" not in process.environ()
    keeper.stop(workspace.root)
    until(lambda: not keepers() and not sessions(pod), 60)
    assert list(keeper.FOLDER.iterdir()) == []


def test_the_agent_is_used_again_only_while_a_login_has_its_variables(pod, look):
    def started():
        return len((pod.home / "starts").read_text().split())

    (pod.bin / "python3").unlink()
    script(pod.bin / "python3", f'echo 1 >> ~/starts; exec {os.path.realpath(sys.executable)} "$@"')
    (pod.home / ".bashrc").write_text("printf $RANDOM; . ~/more\n")
    (pod.home / "more").touch()
    assert look() == []
    pod.venv.rename(pod.home / "away")
    assert (look(), started()) == (["venv.missing"], 1)
    (pod.home / "more").write_text("export NEW=1\n")
    assert (look(), started()) == (["venv.missing"], 2)
    end_the_agent(pod)
    assert (look(), started(), sign_ins(pod)) == (["venv.missing"], 3, 1)


def test_what_is_kept_is_nobody_to_the_idle_check(pod, look):
    def logins(age):
        table = {}
        for one, title in sessions(pod).items():
            table[one.pid] = presence.Seen(title, Standing(one.ppid(), 0, age), LAUNCH in title, True)
        assert table
        return list(presence.logins(table))

    look()
    assert logins(age=staying.STAY_SECONDS + Policy().probe_seconds + 1) == []
    end_the_agent(pod)
    until(lambda: all(title.startswith("sshd") for title in sessions(pod).values()), 60)
    assert logins(age=9000) == []


def test_an_agent_that_is_not_asked_leaves(monkeypatch):
    monkeypatch.setattr(staying, "STAY_SECONDS", 0.05)
    monkeypatch.setattr(staying.threading, "active_count", lambda: 1)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        monkeypatch.setattr(sys, "stdin", theirs)
        (reply,) = staying.answer({"module": "os.path", "function": "basename", "arguments": {"p": "/a/b"}})
    assert json.loads(reply)[1] == "b"


def test_a_connection_is_not_used_past_a_change_of_pin_key_address_or_login(pod, look, workspace, tmp_path):
    assert look() == []
    pins = workspace.lab().ledger.host_keys
    true = pins.pinned("pod1")
    pins.replace("pod1", "ssh-ed25519 SHA256:another")
    assert look() == ["pod.host_key"]
    pins.forget("pod1")
    assert (look(), pins.pinned("pod1"), sign_ins(pod)) == ([], true, 2)

    write_key(tmp_path / "other")
    shutil.copy(pod.identity_file, tmp_path / "right")
    shutil.copy(tmp_path / "other", pod.identity_file)
    assert look() == ["pod.unreachable"]
    shutil.copy(tmp_path / "right", pod.identity_file)
    assert (look(), sign_ins(pod)) == ([], 3)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        workspace.configure({"pod1": {**pod.entry(), "port": closed.getsockname()[1]}})
        assert look() == ["pod.unreachable"]
    workspace.configure({"pod1": pod.entry()})
    assert (look(), sign_ins(pod)) == ([], 3)

    (pod.home / ".ssh").mkdir()
    (pod.home / ".ssh/authorized_keys").touch()
    assert (look(), look(), sign_ins(pod)) == ([], [], 4)


def test_a_frozen_connection_is_replaced_and_a_dead_pod_is_unreachable(pod, look, monkeypatch):
    look()
    monkeypatch.setattr(keeper, "WAKE_SECONDS", 0.2)
    with frozen(sessions(pod)):
        assert (look(), sign_ins(pod)) == ([], 2)
    pod.stop()
    assert look() == ["pod.unreachable"]
    write_key(pod.host_key)
    pod.start()
    assert look() == ["pod.host_key"]


def test_a_stuck_or_killed_keeper_is_done_without_and_then_replaced(pod, look, monkeypatch, caplog):
    look()
    with frozen(stuck := keepers()), monkeypatch.context() as hasty:
        hasty.setattr(keeper, "SILENCE_SECONDS", 0.2)
        assert (look(), sign_ins(pod)) == ([], 2)
    assert "keeper gave no answer" in caplog.text
    stuck[0].wait(60)
    look()
    (killed,) = keepers()
    killed.kill()
    killed.wait(60)
    assert (look(), look(), sign_ins(pod)) == ([], [], 4)


def test_it_ends_by_itself(pod, look, monkeypatch):
    monkeypatch.setattr(keeper, "KEEP_SECONDS", 0)
    assert (look(), look(), sign_ins(pod)) == ([], [], 2)
    until(lambda: not keepers() and not sessions(pod), 60)
    assert list(keeper.FOLDER.iterdir()) == []


def test_other_code_gets_another_keeper_or_none(pod, look, monkeypatch):
    look()
    monkeypatch.setattr(keeper, "_version", lambda: "0" * 16)
    assert (look(), sign_ins(pod)) == ([], 2)


def test_none_is_started_when_turned_off_or_in_a_folder_that_others_can_enter(pod, look, monkeypatch, caplog):
    monkeypatch.setenv(keeper.SWITCH, "0")
    assert (look(), keeper.FOLDER.exists()) == ([], False)
    monkeypatch.delenv(keeper.SWITCH)
    keeper.FOLDER.mkdir()
    keeper.FOLDER.chmod(0o755)
    assert (look(), keepers(), list(keeper.FOLDER.iterdir())) == ([], [], [])
    assert "is not yours alone" in caplog.text
