import functools
import json
import os
import signal
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from podgate.agent import claims, facts, jobs, processes, rules, supervisor
from podgate.fleet import jobs as watching
from podgate.fleet.jobs import Job, follow, how_it_ended
from support.workspace import script, until

WAIT_FOR_GO = "while [ ! -e go ]; do sleep 0.05; done"


@pytest.fixture
def pod(ssh_pod):
    return ssh_pod(f"pod-{uuid.uuid4().hex[:6]}")


@pytest.fixture
def link(workspace, pod):
    with workspace.configure({pod.name: pod.entry()}).lab() as lab:
        yield lab.link(lab.fleet.pod(pod.name))


def claim_of(folder, gpus, since=0):
    return {"gpus": gpus, "owner": folder.name, "since": since}


def start(link, folder, command, claim=None, since=0):
    claimed = None if claim is None else claim_of(folder, claim, since)
    return link.remote(jobs.start)(link.site, str(folder), ["sh", "-c", command], claimed)


def scripted_gpus(pod, *used_mib, with_process=()):
    uuids = [f"GPU-{uuid.uuid4()}" for _ in used_mib]
    devices = "".join(f"{n}, {uuids[n]}, 81559, {used}, 0, H100\n" for n, used in enumerate(used_mib))
    apps = "".join(f"{uuids[n]}, 4242\n" for n in with_process)
    script(pod.bin / "nvidia-smi", f"case $1 in --query-gpu*) printf '{devices}';; *) printf '{apps}';; esac")
    return uuids


def run_job(link, job):
    until(lambda: watching.start(link, job)["state"] != "queued")
    return list(follow(link, job.folder))[-1]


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


def test_of_runs_that_race_for_the_cpu_slot_exactly_one_holds_it(link, tmp_path):
    folders = [tmp_path / f"run{number}" for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        states = list(pool.map(lambda folder: start(link, folder, WAIT_FOR_GO, claim=0)["state"], folders))
    assert sorted(states) == ["queued"] * 5 + ["running"]
    winner = folders[states.index("running")]
    assert link.remote(claims.slots)(link.site, False)[0]["taken_by"] == winner.name
    (winner / "go").touch()


def test_a_gpu_has_one_owner_and_a_busy_one_is_not_free(link, pod, tmp_path):
    _, _, idle = scripted_gpus(pod, 40000, 400, 1, with_process=[1])
    start(link, tmp_path / "first", f"echo $CUDA_VISIBLE_DEVICES; {WAIT_FOR_GO}", claim=1)
    second = start(link, tmp_path / "second", "true", claim=1)
    (tmp_path / "first/go").touch()
    assert (second["state"], second["detail"]) == (
        "queued",
        "0 of 3 GPUs are free, and the run needs 1; GPU 0 is taken by another process (40,000 MiB); "
        "GPU 1 is taken by another process (400 MiB); GPU 2 is taken by first",
    )
    assert ended(link, tmp_path / "first")["detail"].strip() == idle


def test_gpus_are_claimed_all_or_none_and_in_order(link, pod, tmp_path):
    uuids = scripted_gpus(pod, 0, 0)
    start(link, tmp_path / "first", WAIT_FOR_GO, claim=1)
    assert start(link, tmp_path / "both", "true", claim=2, since=1)["state"] == "queued"
    assert [slot["taken_by"] for slot in link.remote(claims.slots)(link.site, True)] == ["first", None]
    assert start(link, tmp_path / "late", "true", claim=1, since=2)["detail"].endswith(
        "ahead in the queue: both"
    )
    (tmp_path / "first/go").touch()
    ended(link, tmp_path / "first")
    assert start(link, tmp_path / "late", "true", claim=1, since=2)["state"] == "queued"
    start(link, tmp_path / "both", "echo $CUDA_VISIBLE_DEVICES", claim=2, since=1)
    assert ended(link, tmp_path / "both")["detail"].strip() == ",".join(uuids)
    assert start(link, tmp_path / "late", "true", claim=1, since=2)["state"] != "queued"


def test_a_claim_lasts_until_the_last_descendant_is_gone(link, tmp_path):
    closes_all = (
        "import os, subprocess; subprocess.Popen(['sh', '-c', os.environ['W']], start_new_session=True)"
    )
    start(link, tmp_path / "job", f"W='{WAIT_FOR_GO}' python -c \"{closes_all}\"; touch left", claim=0)
    until((tmp_path / "job/left").exists)
    assert start(link, tmp_path / "next", "true", claim=0)["state"] == "queued"
    (tmp_path / "job/go").touch()
    assert (
        run_job(link, Job(str(tmp_path / "next"), ["true"], claim_of(tmp_path / "next", 0)))["exit_status"]
        == 0
    )


STEPPING = """echo '{"status": "training", "step": 3}' > ../p; mv ../p ../progress.json; exec sleep 600"""


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"stall_seconds": 1}, "train.stalled"),
        ({"min_free_bytes": 1e18}, "train.disk_full"),
        ({"seconds": 1, "limit": {"code": "limit.cost", "message": "it cost too much"}}, "limit.cost"),
    ],
)
def test_the_watchdog_stops_a_run_with_no_controller(link, tmp_path, settings, code):
    folder, mirror = tmp_path / "run", tmp_path / "mirror"
    mirror.mkdir()
    (mirror / "training_summary.json").write_text('{"of": "an earlier run"}')
    calm = {"limit": None, "seconds": 0, "stall_seconds": 600, "min_free_bytes": 0, "command": None}
    watch = {"folder": str(folder), "track": "t", "mirror": str(mirror), **calm, **settings}
    link.remote(jobs.start)(link.site, str(folder / "job"), ["sh", "-c", STEPPING], None, watch)
    until((folder / "job/exit.json").exists)
    assert ended(link, folder / "job")["stop"]["code"] == code
    for place in (folder, mirror):
        told = json.loads((place / "progress.json").read_text())
        assert (told["status"], told["code"]) == ("failed", code)
    assert not (mirror / "training_summary.json").exists()
    assert ["earlier" in kept.read_text() for kept in mirror.glob("training_summary.*.json")] == [True]


def test_work_whose_supervisor_has_died_is_on_record_and_never_begins(tmp_path):
    gone = {"pid": os.getpid(), "born": "an earlier process"}
    for watcher, runs in ((gone, False), (processes.identify(os.getpid()), True)):
        sign_in = functools.partial(supervisor._sign_in, str(tmp_path), watcher)
        with subprocess.Popen(["touch", tmp_path / "ran"], preexec_fn=sign_in) as work:
            work.wait()
        assert json.loads((tmp_path / "started.json").read_text())["processes"][1]["pid"] == work.pid
        assert (tmp_path / "ran").exists() == runs


def test_each_mig_instance_is_a_gpu_of_its_own(link, pod, tmp_path):
    one, two = (f"MIG-{uuid.uuid4()}" for _ in range(2))
    card = "0, GPU-1, [Insufficient Permissions], [Insufficient Permissions], [N/A], A100"
    parts = (f"\\n  MIG 3g.40gb     Device  {n}: (UUID: {name})" for n, name in enumerate((one, two)))
    listing = "GPU 0: A100 (UUID: GPU-1)" + "".join(parts)
    script(pod.bin / "nvidia-smi", f"case $1 in --query-gpu*) echo '{card}';; -L) printf '{listing}';; esac")
    found = link.remote(facts.gather)({**link.site, "gpus": 2}, "quick")
    assert rules.judge({**link.site, "gpus": 2}, found) == []
    start(link, tmp_path / "job", "echo $CUDA_VISIBLE_DEVICES", claim=2)
    assert ended(link, tmp_path / "job")["detail"].strip() == f"{one},{two}"


def test_a_script_gets_gpus_by_number_and_no_clusters_variables(link, pod, tmp_path):
    scripted_gpus(pod, 5000, 0)
    pod.start(env={"WORLD_SIZE": "16", "MASTER_ADDR": "first", "PET_NNODES": "2"})
    folder = tmp_path / "job"
    command = {
        "cwd": "/",
        "env": {},
        "output": str(folder / "output"),
        "named": False,
        "fingerprint": "",
        "summary": {},
    }
    watch = {
        "folder": str(folder),
        "track": "t",
        "limit": None,
        "min_free_bytes": 0,
        "mirror": None,
        "command": command,
    }
    said = "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER $WORLD_SIZE $MASTER_ADDR $PET_NNODES"
    status = run_job(link, Job(str(folder), ["sh", "-c", said], claim_of(folder, 1), watch))
    assert status["detail"].split() == ["1", "PCI_BUS_ID"]
