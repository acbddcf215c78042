import json
import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from podgate.agent import jobs
from podgate.fleet.jobs import Job, how_it_ended, run_job
from support.workspace import script, until

WAIT_FOR_GO = "while [ ! -e go ]; do sleep 0.05; done"


@pytest.fixture
def pod(ssh_pod):
    return ssh_pod(f"pod-{uuid.uuid4().hex[:6]}")


@pytest.fixture
def link(workspace, pod):
    with workspace.configure({pod.name: pod.entry()}).lab() as lab:
        yield lab.link(lab.fleet.pod(pod.name))


def start(link, folder, command, claim=None):
    return link.remote(jobs.start)(link.site, str(folder), ["sh", "-c", command], claim)


def ended(link, folder):
    return run_job(link, Job(str(folder), ["false"]))


def test_racing_starts_run_the_job_once(link, tmp_path):
    with ThreadPoolExecutor(6) as pool:
        list(
            pool.map(
                lambda _: start(link, tmp_path / "job", "echo ran >> count; echo why >&2; exit 7"), range(6)
            )
        )
    assert how_it_ended(ended(link, tmp_path / "job")) == "it exited with status 7: why"
    assert (tmp_path / "job/count").read_text() == "ran\n"


def test_a_job_outlives_sshd_and_runs_in_the_canonical_venv(link, pod, tmp_path):
    start(link, tmp_path / "job", f"{WAIT_FOR_GO}; command -v python")
    pod.stop()
    (tmp_path / "job/go").touch()
    until((tmp_path / "job/exit.json").exists)
    pod.start()
    status = ended(link, tmp_path / "job")
    assert (status["exit_status"], status["detail"].strip()) == (0, str(pod.venv / "bin/python"))


def test_a_job_killed_with_its_supervisor_is_lost_and_not_started_again(link, tmp_path):
    start(link, tmp_path / "job", "exec sleep 600")
    for process in json.loads((tmp_path / "job/started.json").read_text())["processes"]:
        os.kill(process["pid"], signal.SIGKILL)
    assert ended(link, tmp_path / "job")["state"] == "lost"


def test_cancel_ends_a_descendant_that_left_the_session(link, tmp_path):
    start(link, tmp_path / "job", "(setsid sh -c 'echo $$ > p; mv p pid; exec sleep 600' &); sleep 600")
    until((tmp_path / "job/pid").exists)
    assert link.remote(jobs.cancel)(str(tmp_path / "job"))["state"] == "cancelled"
    assert not psutil.pid_exists(int((tmp_path / "job/pid").read_text()))


def test_a_job_cancelled_first_never_starts(link, tmp_path):
    link.remote(jobs.cancel)(str(tmp_path / "job"))
    assert start(link, tmp_path / "job", "touch ran")["state"] == "cancelled"
    assert not (tmp_path / "job/ran").exists()


def test_the_cpu_slot_has_one_owner(link, tmp_path):
    assert start(link, tmp_path / "first", WAIT_FOR_GO, claim=0)["state"] == "running"
    assert start(link, tmp_path / "second", "true", claim=0)["state"] == "queued"
    (tmp_path / "first/go").touch()
    assert run_job(link, Job(str(tmp_path / "second"), ["true"], claim=0))["exit_status"] == 0


def test_a_gpu_has_one_owner_and_a_busy_one_is_not_free(link, pod, tmp_path):
    busy, idle = (f"GPU-{uuid.uuid4()}" for _ in range(2))
    script(
        pod.bin / "nvidia-smi",
        f"echo '0, {busy}, 81559, 40000, 99, H100'; echo '1, {idle}, 81559, 1, 0, H100'",
    )
    start(link, tmp_path / "first", f"echo $CUDA_VISIBLE_DEVICES; {WAIT_FOR_GO}", claim=1)
    second = start(link, tmp_path / "second", "true", claim=1)
    (tmp_path / "first/go").touch()
    assert (second["state"], second["detail"]) == (
        "queued",
        "0 of the pod's 2 GPUs are free, and the run needs 1",
    )
    assert ended(link, tmp_path / "first")["detail"].strip() == idle
