import hashlib
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from podgate.agent import files
from podgate.errors import PodError, PodLost
from podgate.fleet import keeper, ssh
from podgate.practice.pods import PracticePod, make_venv, write_key


@pytest.fixture
def linked(workspace):
    labs = []

    def link(entry):
        labs.append(workspace.configure({"pod1": entry}).lab())
        return labs[-1].link(labs[-1].fleet.pod("pod1"))

    yield link
    for lab in labs:
        lab.__exit__()


@pytest.mark.parametrize("kind", ["openssh", "asyncssh", "local"])
def test_bytes_and_odd_names_arrive_whole(kind, linked, ssh_pod, tmp_path):
    entry = {"local": True} if kind == "local" else ssh_pod(openssh=kind == "openssh", venv=False).entry()
    link, content = linked(entry), os.urandom(5_000_000)
    target = tmp_path / "it's $(a) `name`\né \udcff"
    link.ensure(str(target), hashlib.sha256(content).hexdigest(), lambda: [content[:7], content[7:]])
    assert target.read_bytes() == content


@pytest.mark.skipif(not os.environ.get("CI"), reason="only CI is sure to have OpenSSH's server")
def test_practice_pods_prefer_openssh(ssh_pod):
    assert ssh_pod(venv=False).server == "OpenSSH"


def test_damaged_bytes_are_not_stored(linked, tmp_path):
    with pytest.raises(PodError, match="changed while it was being sent"):
        linked({"local": True}).ensure(str(tmp_path / "to" / "file"), "0" * 64, lambda: [b"other"])
    assert list((tmp_path / "to").iterdir()) == []


def test_a_failure_in_mid_transfer_is_reported_as_itself(linked, ssh_pod, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(PodError, match="File exists"):
        linked(ssh_pod(venv=False).entry()).remote(files.put)(
            str(tmp_path / "file/x"), "", [bytes(1 << 20)] * 20
        )


def connections_to(pod):
    return [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == pod.port]


@pytest.fixture
def strict_pod(ssh_pod, monkeypatch):
    """Makes a pod whose sshd allows so many sessions on a connection."""

    def make(sessions):
        usual = PracticePod._sshd_config

        def config(pod, variables):
            path = usual(pod, variables)
            path.write_text(f"{path.read_text()}MaxSessions {sessions}\n")
            return path

        monkeypatch.setattr(PracticePod, "_sshd_config", config)
        pod = ssh_pod(venv=False)
        if pod.server != "OpenSSH":
            pytest.skip("MaxSessions is OpenSSH's")
        return pod

    return make


@pytest.mark.parametrize("sessions", [10, 2, 1])
def test_many_calls_at_once_are_all_answered_and_leave_one_connection(sessions, linked, strict_pod, tmp_path):
    pod = strict_pod(sessions)
    link = linked(pod.entry())
    (tmp_path / "file").write_text("hello")
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda _: link.remote(files.tail)(str(tmp_path / "file"), 3), range(20)))
    assert answers == ["llo"] * 20
    assert len(connections_to(pod)) == 1


ECHO = ["-c", "print(input())"]


def test_only_a_call_that_sshd_refuses_gets_another_connection_and_the_others_go_on(linked, strict_pod):
    pod = strict_pod(2)
    route = linked(pod.entry()).route
    channels = [route.open(ECHO), route.open(ECHO)]
    assert len(connections_to(pod)) == 1
    channels.append(route.open(ECHO))
    assert len(connections_to(pod)) == 2
    for channel in channels:
        channel.send(b"here\n")
        assert b"".join(iter(channel.receive, b"")) == b"here\n"
        channel.close()
    assert len(connections_to(pod)) == 1


def test_closing_a_route_ends_its_spare_connections_too(linked, strict_pod):
    pod = strict_pod(1)
    route = linked(pod.entry()).route
    channels = [route.open(ECHO), route.open(ECHO)]
    route.close()
    assert [channel.receive() for channel in channels] == [b"", b""]
    assert connections_to(pod) == []


def test_health_works_again_and_again_with_one_session_a_connection(workspace, strict_pod):
    pod = strict_pod(1)
    make_venv(pod.venv, borrow=True)
    workspace.configure({"pod1": pod.entry()}).env["PODGATE_KEEP_CONNECTIONS"] = "1"
    try:
        assert [workspace("health").codes for _ in range(3)] == [[]] * 3
    finally:
        keeper.stop(workspace.root)


def test_an_sshd_that_allows_no_session_is_named(linked, strict_pod):
    with pytest.raises(PodLost, match=r"accepted the key, but runs no command.*MaxSessions"):
        linked(strict_pod(0).entry()).remote(files.holds)("/nowhere", "")


def test_giving_up_a_call_on_a_lost_connection_leaves_the_new_one_alone(linked, ssh_pod):
    route = linked(ssh_pod(venv=False).entry()).route
    old = route.open(ECHO)
    route.close()
    new = route.open(ECHO)
    old.abort()
    new.send(b"here\n")
    assert b"".join(iter(new.receive, b"")) == b"here\n"


def test_a_noisy_login_and_a_damaged_or_unwritable_cache_change_nothing(linked, ssh_pod, tmp_path):
    pod = ssh_pod(venv=False)
    (pod.home / ".bashrc").write_text("printf 'R\\0\\0\\0\\4true'; seq 50000; echo oops >&2\n")
    holds = linked(pod.entry()).remote(files.holds)
    assert holds("/nowhere", "") is False
    (cached,) = pod.home.glob(".cache/podgate/*.zip")
    whole = cached.read_bytes()
    cached.write_bytes(whole[:100])
    assert holds("/nowhere", "") is False
    assert cached.read_bytes() == whole
    cached.unlink()
    cached.mkdir()
    assert holds("/nowhere", "") is False


def test_the_host_key_follows_the_name_and_a_new_one_needs_trust(workspace, ssh_pod):
    pod = ssh_pod()
    workspace.configure({"pod1": pod.entry()})("health")
    pod.stop()
    with socket.create_server(("127.0.0.1", pod.port)):
        pod.start()
    workspace.configure({"pod1": pod.entry()})("health")

    write_key(pod.host_key)
    pod.start()
    refused = workspace.configure({"pod1": pod.entry()})("health", expect=1)
    assert refused.codes == ["pod.host_key"]
    assert "podgate pods trust pod1" in refused["findings"][0]["fix"]
    trusted = workspace("pods", "trust", "pod1")
    assert trusted["previous"] != trusted["host_key"]
    workspace("health")


def test_a_wrong_key_is_named(linked, ssh_pod, tmp_path):
    write_key(tmp_path / "other")
    with pytest.raises(PodLost, match="accepted none of the SSH keys"):
        linked({**ssh_pod(venv=False).entry(), "identity_file": str(tmp_path / "other")}).remote(files.holds)(
            "/", ""
        )


def test_a_call_that_hangs_ends_at_its_deadline_and_the_link_recovers(linked, ssh_pod, tmp_path):
    link = linked(ssh_pod(venv=False).entry())
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(PodLost, match="no answer in 2 s"):
        link.remote(files.sha256_of, seconds=2)(str(tmp_path / "fifo"))
    os.close(os.open(tmp_path / "fifo", os.O_WRONLY))
    assert link.remote(files.holds)("/nowhere", "") is False


def test_a_frozen_sshd_ends_at_the_deadline(linked, ssh_pod, monkeypatch):
    pod = ssh_pod(venv=False)
    link = linked(pod.entry())
    link.remote(files.holds)("/nowhere", "")
    monkeypatch.setattr(ssh, "CONNECT_SECONDS", 1)
    listener = psutil.Process(pod.daemon.pid)
    frozen = [listener, *(child for child in listener.children() if child.is_running())]
    for process in frozen:
        process.send_signal(signal.SIGSTOP)
    try:
        for _ in ("on the open connection", "on a new one"):
            with pytest.raises(PodLost):
                link.remote(files.holds, seconds=1)("/nowhere", "")
    finally:
        for process in frozen:
            process.send_signal(signal.SIGCONT)
