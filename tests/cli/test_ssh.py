"""`podgate ssh`, against real SSH servers on loopback."""

import getpass
import os
import subprocess

import pytest

from podgate.fleet.keys import write_key


@pytest.fixture
def pod(direct, ssh_pod):
    made = ssh_pod(venv=False)
    direct.configure({"pod1": made.entry(), "mine": {"local": True}})
    return made


@pytest.mark.parametrize("name", ["pod1", "mine"])
def test_a_command_has_its_words_its_streams_and_its_exit_status(direct, pod, name):
    words = ("--json", "--help", "--config", "a b", "$HOME", "--", "-h", "--version", "")
    assert direct.text("ssh", name, "--", "printf", "[%s]", *words).out == "".join(f"[{w}]" for w in words)

    reply = direct.text("ssh", name, "--", "echo out | tr a-z A-Z; echo err >&2; exit 7")
    assert (reply.status, reply.out, reply.err) == (7, "OUT\n", "err\n")

    told = direct.text("ssh", name, "--json", "--", "sh", "-c", "echo out; exit 3")
    assert (told.status, told["ok"], told["exit_status"], told["stdout"]) == (3, False, 3, "out\n")


def test_bytes_pass_both_ways_unchanged(workspace, pod):
    sent = os.urandom(3_000_000)
    argv = [workspace.podgate, "ssh", "pod1", "--", "cat"]
    assert subprocess.check_output(argv, input=sent, cwd=workspace.root, env=workspace.env) == sent


def test_a_terminal_gets_a_shell_with_a_terminal(direct, pod):
    if pod.server != "OpenSSH":
        pytest.skip("The stand-in server only runs commands")
    reply = direct.at_terminal("test -t 0 && echo in-$((6 * 7)); exit 5\n", "ssh", "pod1")
    assert (reply.status, "in-42" in reply.out) == (5, True)


def test_it_goes_through_the_jump_host(direct, pod, ssh_pod):
    jump = ssh_pod("jump", venv=False)
    if jump.server != "OpenSSH":
        pytest.skip("The stand-in server forwards nothing")
    direct.configure({"pod1": {**pod.entry(), "jump": f"{getpass.getuser()}@127.0.0.1:{jump.port}"}})
    assert direct.text("ssh", "pod1", "--", "echo $HOME").out == f"{pod.home}\n"
    jump.stop()
    assert direct.text("ssh", "pod1", "--", "true").status == 255


def test_a_changed_host_key_runs_nothing(direct, pod):
    assert direct.text("ssh", "pod1", "--", "true").status == 0
    write_key(pod.host_key)
    pod.start(port=pod.port)
    reply = direct.text("ssh", "pod1", "--", "touch", pod.home / "ran")
    assert (reply.status, "[pod.host_key]" in reply.err, (pod.home / "ran").exists()) == (255, True, False)
