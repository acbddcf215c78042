import contextlib
import http.server
import json
import os
import pwd
import signal
import threading
import time
import uuid
from pathlib import Path

import paramiko
import psutil
import pytest

from podgate.agent import facts, idle, jobs, presence, processes, protocol, rules, usage
from support.workspace import script, until

KEY = "own-key-5f1c9a"
WAIT_FOR_GO = "while [ ! -e go ]; do sleep 0.05; done"


class Provider(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.asked.append((self.path, dict(self.headers), json.loads(body)))
        self.send_response(self.server.status, KEY)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        """The tests read `asked`."""


@pytest.fixture
def provider():
    with http.server.HTTPServer(("127.0.0.1", 0), Provider) as server:
        server.asked, server.status = [], 200
        server.stop = {
            "files": ["~/absent", "~/variables"],
            "key": "POD_KEY",
            "id": "POD_ID",
            "method": "POST",
            "url": f"http://127.0.0.1:{server.server_port}/pods/{{id}}",
            "body": {"action": "stop"},
        }
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def rent(ssh_pod, workspace):
    with contextlib.ExitStack() as stack:

        def make(**options):
            pod = ssh_pod(f"pod-{uuid.uuid4().hex[:6]}", venv=False, **options)
            (pod.home / "variables").write_text(f'export POD_KEY="{KEY}"\nPOD_ID=abc\n')
            script(pod.bin / "nvidia-smi", "echo No devices were found")
            lab = stack.enter_context(workspace.configure({pod.name: pod.entry()}).lab())
            pod.link = lab.link(lab.fleet.pod(pod.name))
            pod.ask = lambda function, *arguments: pod.link.remote(function)(pod.link.site, *arguments)
            stack.callback(idle.end, pod.link.site)
            return pod

        yield make


def record(pod):
    return json.loads(Path(idle._file(pod.link.site)).read_text())


def looks(pod, number):
    """Wait until the watcher has found the pod busy so many more times."""
    seen = {record(pod)["busy_at"]}
    until(lambda: seen.add(record(pod)["busy_at"]) or len(seen) > number, 60)


@contextlib.contextmanager
def login(pod, command, terminal=False):
    with paramiko.SSHClient() as client:
        client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
        user, key = pod.entry()["user"], str(pod.identity_file)
        client.connect("127.0.0.1", pod.port, user, key_filename=key, allow_agent=False, look_for_keys=False)
        typed, shown, _ = client.exec_command(f"echo in; {command}", get_pty=terminal)
        shown.readline()
        yield
        typed.close()


def test_an_idle_pod_stops_itself_with_nobody_connected(rent, provider):
    pod = rent()
    assert pod.ask(idle.watch, 0, provider.stop)["self_stop"] is None
    first = record(pod)
    pod.ask(idle.watch, 0, provider.stop)
    assert record(pod) == first
    pod.ask(idle.watch, 1, provider.stop)
    assert record(pod)["busy_at"] == first["busy_at"]
    until(lambda: not processes.alive(first["watcher"]), 60)
    pod.link.route.close()
    pod.stop()

    ((path, headers, body),) = until(lambda: provider.asked, 60)
    assert (path, body) == ("/pods/abc", {"action": "stop"})
    assert (headers["Authorization"], headers["User-Agent"]) == (f"Bearer {KEY}", "podgate")
    stopped = until(lambda: record(pod)["stopping"] and record(pod), 60)
    pod.start()
    pod.ask(idle.watch, 3600, provider.stop)
    assert record(pod)["busy_at"] > stopped["busy_at"]


def test_a_refused_stop_is_told_without_the_key_and_tried_again(rent, provider):
    pod, provider.status = rent(), 302
    pod.ask(idle.watch, 0.5, provider.stop)
    until(lambda: len(provider.asked) > 1, 60)
    assert pod.ask(idle.activity)["self_stop"].endswith("status 302")
    watcher = psutil.Process(record(pod)["watcher"]["pid"])
    assert KEY not in json.dumps([record(pod), watcher.cmdline()])
    Path(idle._file(pod.link.site)).unlink()  # As when /tmp is emptied.
    provider.status = 200
    until(lambda: os.path.exists(idle._file(pod.link.site)) and record(pod)["stopping"], 60)
    assert pod.ask(idle.activity)["self_stop"] is None
    assert {path for path, _, _ in provider.asked} == {"/pods/abc"}


def test_a_pod_says_why_it_cannot_stop_itself_and_its_watcher_is_no_work(rent, provider):
    pod = rent()
    assert "no idle watcher" in pod.ask(idle.activity)["self_stop"]
    assert "no key of its own" in pod.ask(idle.watch, 3600, None)["self_stop"]
    (pod.home / "variables").write_text("POD_ID=abc")
    assert "no POD_KEY in ~/absent or ~/variables" in pod.ask(idle.watch, 3600, provider.stop)["self_stop"]

    site = {**pod.link.site, "price_per_hour": 1}
    assert "pod.idle" in {f.code for f in rules.judge(site, pod.link.remote(facts.gather)(site))}
    assert pod.link.remote(usage.users)([str(pod.workspace), str(pod.home)]) == []

    before = record(pod)
    os.kill(before["watcher"]["pid"], signal.SIGKILL)
    until(lambda: not processes.alive(before["watcher"]), 60)
    assert pod.ask(idle.watch, 3600, provider.stop)["busy"] == []
    assert record(pod)["busy_at"] > before["busy_at"] and processes.alive(record(pod)["watcher"])


def test_a_job_keeps_its_own_pod_alive_and_no_other(rent, provider):
    pod, other = rent(), rent()
    folder = pod.workspace / "job"
    pod.ask(jobs.start, str(folder), ["sh", "-c", WAIT_FOR_GO], None)
    assert pod.ask(idle.watch, 0.5, provider.stop)["jobs"] == [f"the job in {folder}"]
    with login(pod, "cat"):
        assert other.ask(idle.activity)["busy"] == []
    looks(pod, 6)
    assert provider.asked == []
    (folder / "go").touch()
    until(lambda: provider.asked, 60)


def test_a_job_between_two_looks_counts_and_an_agents_call_does_not(rent):
    pod = rent()
    pod.ask(idle.watch, 3600, None)
    began = record(pod)["busy_at"]
    assert pod.ask(idle.activity)["idle_seconds"] > 0 and record(pod)["busy_at"] == began
    pod.ask(jobs.start, str(pod.workspace / "job"), ["true"], None)
    until((pod.workspace / "job/exit.json").exists, 60)
    ended = time.monotonic()
    assert pod.ask(idle.activity)["busy"] == [] and record(pod)["busy_at"] > ended


@pytest.mark.parametrize("openssh", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_login_is_busy_and_no_job(rent, openssh):
    pod = rent(openssh=openssh)
    with login(pod, "cat", terminal=openssh):
        found = pod.ask(idle.activity)
    assert (found["busy"], found["jobs"]) == (["a login"], [])
    until(lambda: not pod.ask(idle.activity)["busy"], 60)


def test_a_failing_nvidia_smi_never_stops_a_pod(rent, provider):
    pod = rent()
    script(pod.bin / "nvidia-smi", "exit 9")
    pod.ask(idle.watch, 0.5, provider.stop)
    looks(pod, 6)
    assert provider.asked == []


@pytest.mark.parametrize(
    ("card", "listing", "work", "is_unknown"),
    [
        ("echo 0, GPU-a, 81559, 3, 0, H100", "true", [], False),
        ("echo 0, GPU-a, '[N/A]', '[N/A]', 0, GB10", "true", [], False),
        ("echo 0, GPU-a, 81559, 3, 0, H100", "echo GPU-a, '[N/A]'", ["a process on GPU 0"], False),
        ("echo 0, GPU-a, 81559, 9000, 0, H100", "true", ["9,000 MiB in use on GPU 0"], False),
        ("echo 0, GPU-a, 81559, 3, 40, H100", "true", ["a load of 40% on GPU 0"], False),
        ("echo 0, GPU-a, 81559, 3, 0, H100", "exit 1", [], True),
        ("echo 0, GPU-a, 81559, '[Unknown Error]', 0, H100", "true", [], True),
        ("echo Failed to initialize NVML", "true", [], True),
        ("exec sleep 60", "true", [], True),
    ],
)
def test_what_the_gpus_say(tmp_path, monkeypatch, card, listing, work, is_unknown):
    script(tmp_path / "bin/nvidia-smi", f"case $1 in --query-gpu*) {card};; *) {listing};; esac")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    policy = {"require_env": [], "probe_seconds": 0.2 if "sleep" in card else 60}
    found = presence.look(
        {"workspace": str(tmp_path), "venv": str(tmp_path), "project": None, "policy": policy}
    )
    assert (found.work, bool(found.others)) == (work, is_unknown)


PTS_0, PTS_1, TTY_1 = os.makedev(136, 0), os.makedev(136, 1), os.makedev(4, 1)
AGENT = f"python3 -c {protocol.LAUNCH}9))"


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ([("sshd: root@notty", 0, 9000)], []),
        ([("sshd: root@notty", 0, 9000), (f"bash -c {AGENT}", 0, 1), ("git status", 0, 1)], []),
        ([("sshd: root@notty", 0, 9000), (AGENT, 0, 900)], ["a transfer of podgate's"]),
        ([(AGENT, 0, 9000)], []),
        ([("sshd: ubuntu [priv]", 0, 1), ("run-parts /etc/update-motd.d", 0, 1)], []),
        ([("sshd-session: ubuntu@notty", 0, 1), ("rsync --server", 0, 1)], ["a login"]),
        ([("sshd: root@notty", 0, 1), ("sshd: root@internal-sftp", 0, 1)], ["a login"]),
        ([("sshd: root", 0, 900)], ["a login"]),
        ([("python -P /src/podgate/practice/sshd.py 2222", 0, 900), ("cat", 0, 1)], ["a login"]),
        ([("jupyter-lab", PTS_0, 9000)], []),
        ([("jupyter-lab", PTS_0, 9000), ("bash", PTS_1, 9)], ["a login"]),
        ([("tmux new -d", 0, 9000), ("-bash", PTS_1, 9000), ("htop", PTS_1, 9000)], []),
        ([("agetty", TTY_1, 9000)], []),
    ],
)
def test_logins_on_a_whole_machine(chain, expected):
    table = {
        pid: presence.Seen(title, processes.Standing(pid - 1, terminal, age), protocol.LAUNCH in title, True)
        for pid, (title, terminal, age) in enumerate([("init", PTS_0, 9000), *chain], 1)
    }
    assert list(presence.logins(table)) == expected


@pytest.mark.parametrize(
    ("home", "server", "is_practice"),
    [("/pod/home", "127.0.0.1", True), ("/workspace", "172.17.0.2", False), (None, "127.0.0.1", False)],
)
def test_only_a_practice_pod_overlooks_processes(monkeypatch, home, server, is_practice):
    monkeypatch.setenv("HOME", home or pwd.getpwuid(os.getuid()).pw_dir)
    monkeypatch.setenv("SSH_CONNECTION", f"203.0.113.7 50000 {server} 22")
    assert presence.practice_home() == (home if is_practice else None)
