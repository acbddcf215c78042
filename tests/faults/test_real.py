"""Faults of the machine itself, in the middle of a flow."""

import contextlib
import errno
import os
import resource
import shutil
import signal
import socket
import subprocess

import psutil
import pytest
from faults.cases import check_end, check_safe, finish

from podgate.fleet import jobs, wire
from podgate.fleet.deadline import deadline
from podgate.practice.pods import write_key

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("faults")]


@pytest.fixture
def retire(bench, scenarios):
    bench.reset(scenarios["retire-shelf"])
    return scenarios["retire-shelf"]


def reach_by_ssh(bench, pod):
    archives = {"shelf": {"folder": str(bench.world / "shelf")}}
    bench.workspace.configure({"pod1": {**pod.entry(), "workspace": str(bench.pod)}}, archives=archives)


def while_watching(script):
    """Takes the generator one step on before each look at a job."""

    def on_operation(name):
        if name.startswith("jobs.status in jobs.") and "jobs.follow" in name:
            next(script, None)

    return on_operation


def has_started(bench, job):
    return any(bench.pod.glob(f".podgate/runs/*/pod1/{job}-1/started.json"))


def signal_sshd(pod, number):
    listener = psutil.Process(pod.daemon.pid)
    for process in (*listener.children(recursive=True), listener):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def test_a_retirement_waits_out_a_killed_and_a_frozen_sshd(bench, retire, ssh_pod, tmp_path):
    pod = ssh_pod(venv=False)
    reach_by_ssh(bench, pod)

    def script():
        while not has_started(bench, "send"):
            yield
        signal_sshd(pod, signal.SIGKILL)
        yield
        pod.start()
        while not has_started(bench, "delete"):
            yield
        signal_sshd(pod, signal.SIGSTOP)
        wire.deadline = lambda _, abort: deadline(1, abort)
        yield
        wire.deadline = deadline
        signal_sshd(pod, signal.SIGCONT)
        (tmp_path / "asked again").touch()

    record, _ = bench.run(retire.flow, retire.parameters, on_operation=while_watching(script()))
    assert (record.status, (tmp_path / "asked again").exists()) == ("done", True), record.findings
    assert len(list(bench.pod.glob(".podgate/runs/*/pod1/[sd]e*-*"))) == 2
    check_end(bench, retire, record)


def test_a_pod_comes_back_with_a_new_port_and_key(bench, retire, ssh_pod):
    pod = ssh_pod(venv=False)
    reach_by_ssh(bench, pod)

    def script():
        jobs.PATIENCE_SECONDS = 0
        yield
        while not has_started(bench, "send"):
            yield
        signal_sshd(pod, signal.SIGKILL)

    record, flow_run = bench.run(retire.flow, retire.parameters, on_operation=while_watching(script()))
    assert (record.status, record.findings[-1].code) == ("running", "run.unwatched")
    write_key(pod.host_key)
    with socket.create_server(("127.0.0.1", pod.port)):
        pod.start()
    reach_by_ssh(bench, pod)

    record, _ = bench.run(retire.flow, retire.parameters, flow_run)
    assert (record.status, record.findings[-2].code) == ("running", "pod.host_key")
    assert (bench.pod / "old/notes.txt").exists()
    bench.workspace("pods", "trust", "pod1")
    assert finish(bench, retire, record, flow_run) == "attach"


@contextlib.contextmanager
def small_disk(bench, folder):
    """The folder's files on a tmpfs of 2 MB."""
    shutil.move(folder, aside := bench.world / "aside")
    folder.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "small", folder], capture_output=True
    ).returncode:
        pytest.skip("a tmpfs cannot be mounted here")
    try:
        shutil.copytree(aside, folder, dirs_exist_ok=True)
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (folder / "ballast").write_bytes(bytes(3 << 20))


def test_a_full_pod_can_still_be_retired_from(bench, retire):
    with small_disk(bench, bench.pod):
        fill(bench.pod)
        assert finish(bench, retire, *bench.run(retire.flow, retire.parameters)) == "nothing"


def test_an_archive_over_its_quota_costs_no_file(bench, retire):
    bench.impose(quota=str(bench.world / "shelf/pod1"))
    record, flow_run = bench.run(retire.flow, retire.parameters)
    assert (record.status, os.strerror(errno.EDQUOT) in record.findings[-1].message) == ("failed", True)
    assert (bench.pod / "old/notes.txt").exists()
    bench.impose()
    assert finish(bench, retire, record, flow_run) == "a retry"


@pytest.mark.parametrize("limit", ["disk", "quota"])
def test_nothing_is_deleted_while_the_controller_cannot_store_the_receipt(bench, retire, limit):
    state = bench.workspace.root / ".podgate"

    def on_operation(name):
        if name.startswith("write in receipts.store"):
            bench.switch.meet = lambda *_: None
            fill(state) if limit == "disk" else resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))

    with small_disk(bench, state) if limit == "disk" else contextlib.nullcontext():
        record, flow_run = bench.run(retire.flow, retire.parameters, on_operation=on_operation)
        check_safe(bench, retire, record)
        assert (bench.ledger.receipts.of_run(record.id), (bench.pod / "old/notes.txt").exists()) == ({}, True)
        (state / "ballast").unlink(missing_ok=True)
        assert finish(bench, retire, record, flow_run) == "attach"


@pytest.mark.parametrize(("name", "seconds"), [("train", 3600), ("train", -3600), ("retire-shelf", -3600)])
def test_a_pod_clock_that_is_an_hour_off_changes_nothing(bench, scenarios, name, seconds):
    scenario = scenarios[name]
    bench.reset(scenario)
    bench.impose(clock=seconds)
    record, flow_run = bench.run(scenario.flow, scenario.parameters)
    assert finish(bench, scenario, record, flow_run) == "nothing"
    assert all(tried[-1].seconds < 1800 for tried in bench.ledger.attempts.of_run(record.id).values())
