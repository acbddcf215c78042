"""Each rule on a real pod: sshd, git, uv and processes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from podgate.agent import disk, rules
from podgate.fleet.health import examine
from podgate.practice.pods import make_venv
from podgate.practice.project import git, uv
from support.fleet import entry, install, member
from support.workspace import script, until

POLICY = {
    "stale": ["{workspace}/old-project"],
    "launchers": ["{workspace}/runs_*/run_*.sh"],
    "watch": ["alpha", "beta"],
    "watch_if_installed": ["flash-attn", "liger-kernel"],
}


def by_pod(reply):
    return {pod: sorted(f["code"] for f in reply["findings"] if f["pod"] == pod) for pod in reply["pods"]}


@pytest.mark.slow
def test_five_pods_each_get_exactly_their_findings(served, ssh_pod, project, server):
    pod1, pod2, pod3, _, pod5 = pods = [member(ssh_pod, project, f"pod{n}") for n in range(1, 6)]
    (pod1.workspace / "old_project").mkdir()
    stale = pod2.workspace / "old-project"
    make_venv(stale / ".venv")
    launcher = pod2.workspace / "runs_7/run_a.sh"
    lines = (pod2.project / "scripts/train.sh").read_text().splitlines()[1:]
    script(launcher, "\n".join([f'export PATH="{stale}/.venv/bin:$PATH"', "export HF_TOKEN=hunter2", *lines]))
    install(project, pod2, "flash-attn==2.8", "liger-kernel==0.6")
    (pod3.workspace / "old-project").mkdir()
    (pod3.home / ".bashrc").write_text("echo Welcome; sleep 1\n")
    script(pod5.bin / "git", "exec sleep 60")
    served.configure({pod.name: entry(pod) for pod in pods}, policy={**POLICY, "probe_seconds": 6})

    audit = served("audit", expect=1)

    assert by_pod(audit) == {
        "pod1": ["dir.stale"],
        "pod2": ["launcher.stale_path", "launcher.untracked", "lib.drift", "lib.drift", "venv.stale"],
        "pod3": ["dir.stale"],
        "pod4": [],
        "pod5": ["git.unknown"],
    }
    assert [pod["healthy"] for pod in audit["pods"].values()] == [True, False, True, True, False]
    assert [pod["venv_canonical"] for pod in audit["pods"].values()] == [True, False, True, True, True]
    messages = {finding["code"]: finding["message"] for finding in audit["findings"]}
    assert messages["launcher.stale_path"].startswith(f"{launcher}:2 names")
    assert messages["launcher.untracked"].splitlines() == [
        f"{launcher} is not in git. It differs from {pod2.project}/scripts/train.sh",
        f'+export PATH="{stale}/.venv/bin:$PATH"',
        "+export HF_TOKEN=***",
    ]
    assert served("health", expect=1)["findings"] == audit["findings"]
    report = server.artifacts(audit["url"].rpartition("/")[2])["audit-report"]
    assert "| Pod | python | alpha | beta | flash-attn | liger-kernel |" in report
    assert "| pod5 | unknown | ok | ok | unknown |" in report

    shutil.rmtree(stale)
    launcher.unlink()
    uv(pod2.project, "sync", "--locked")
    mended = served("audit", "--pods", "pod2")
    assert mended["findings"] == []
    assert {"gone: venv.stale", "flash-attn: 2.8 to none"} <= set(mended["changes"]["pod2"])

    (stale / ".venv").mkdir(parents=True)
    assert served("audit", "--pods", "pod2", expect=1)["changes"] == {"pod2": ["new: venv.stale"]}

    pod2.stop()
    assert served("audit", "--pods", "pod2", expect=1)["changes"] == {"pod2": ["new: pod.unreachable"]}


@pytest.fixture
def pod(ssh_pod, project):
    return member(ssh_pod, project)


@pytest.fixture
def judged(workspace, pod):
    def judge(depth="full", policy=None, **settings):
        with workspace.configure(
            {pod.name: entry(pod, **settings)}, policy={**POLICY, **(policy or {})}
        ).lab() as lab:
            return examine(lab, lab.fleet.pod(pod.name), depth)

    return judge


def found(health):
    return sorted((finding.code, finding.severity) for finding in health.findings)


def test_a_stale_venv_and_an_untracked_launcher_that_names_it(judged, pod, project):
    stale, launcher = pod.workspace / "old-project", pod.workspace / "runs_7/run_a.sh"
    (stale / ".venv").mkdir(parents=True)
    (pod.workspace / "old_project").mkdir()
    lines = (pod.project / "scripts/train.sh").read_text().splitlines()[1:]
    script(launcher, "\n".join([f'export PATH="{stale}/.venv/bin:$PATH"', "export HF_TOKEN=hunter2", *lines]))
    install(project, pod, "flash-attn==2.8")
    messages = {finding.code: finding.message for finding in judged().findings}
    assert set(messages) == {
        "dir.stale",
        "launcher.stale_path",
        "launcher.untracked",
        "lib.drift",
        "venv.stale",
    }
    assert messages["launcher.untracked"].endswith("\n+export HF_TOKEN=***")


def test_a_git_that_hangs_is_unknown(judged, pod):
    script(pod.bin / "git", "exec sleep 60")
    assert ("git.unknown", "unknown") in found(judged(policy={"probe_seconds": 0.5}))


def test_a_dangling_interpreter(judged, pod):
    (pod.venv / "bin/python").unlink()
    (pod.venv / "bin/python").symlink_to("/gone/python3.10")
    assert found(judged()) == [("venv.missing", "error")]


@pytest.mark.parametrize(
    "shebang", ["#!{}/bin/python3", "#!/bin/sh\n'''exec' '{}/bin/python' \"$0\" \"$@\"\n' '''"]
)
def test_a_console_script_of_another_venv(judged, pod, shebang):
    (pod.venv / "bin/accelerate").write_text(shebang.format("/opt/old venv") + "\nimport accelerate\n")
    health = judged()
    assert found(health) == [("venv.not_active", "error")]
    assert "`accelerate` belongs to /opt/old venv" in health.findings[0].message
    assert not health.venv_canonical


def test_another_venv_on_a_jobs_path_blocks_and_in_a_login_warns(judged, pod):
    make_venv(pod.home / "other")
    (pod.home / ".bashrc").write_text('[ -z "$PS1" ] && return\nsource ~/other/bin/activate\n')
    health = judged()
    assert (found(health), health.venv_canonical) == ([("venv.not_active", "warning")], True)
    (pod.home / ".bashrc").write_text(f"export PATH={pod.home}/other/bin:$PATH\n")
    assert found(judged()) == [("venv.not_active", "warning")]
    (pod.home / ".bashrc").unlink()
    (pod.project / ".env").write_text(f"PATH={pod.home}/other/bin:$PATH\n")
    assert found(judged()) == [("venv.not_active", "error")]


def test_drift(judged, pod, project):
    install(project, pod, "alpha==1.0+cu128")
    assert found(judged()) == []
    install(project, pod, "alpha==0.9")
    uv(pod.home, "pip", "uninstall", "--python", str(pod.venv), "beta")
    assert [f.message for f in judged().findings] == [
        "alpha is 0.9, and uv.lock has 1.0",
        "beta is not installed",
    ]
    assert found(judged(policy={"drift": "error"})) == [("lib.drift", "error")] * 2


def test_of_two_locked_versions_only_this_pods_counts(judged, pod, project):
    for version in ("1.0", "2.0"):
        project.wheel(f"alpha=={version}")
    pyproject = project.author / "pyproject.toml"
    forked = "\"alpha==1.0; python_version < '3.9'\", \"alpha==2.0; python_version >= '3.9'\""
    pyproject.write_text(pyproject.read_text().replace("'alpha==1.0'", forked))
    uv(project.author, "lock")
    project.push()
    git(pod.project, "pull")
    assert [finding.message for finding in judged().findings] == ["alpha is 1.0, and uv.lock has 2.0"]


def test_behind_its_own_upstream_only_and_without_fetching(judged, pod, project):
    project.push()
    assert found(judged()) == [("git.behind", "error")]
    assert git(pod.project, "rev-parse", "origin/main") == git(pod.project, "rev-parse", "HEAD")
    git(pod.project, "checkout", "-b", "feature")
    git(pod.project, "push", "-u", "origin", "feature")
    git(pod.project, "fetch")
    git(pod.project, "commit", "--allow-empty", "-m", "Ahead")
    assert found(judged()) == []
    project.remote.rename(project.remote.with_name("gone"))
    health = judged("write")
    assert (found(health), health.blocking(needs_gpu=False)) == ([("git.unknown", "unknown")], [])


def test_uncommitted_changes_and_a_stale_lock(judged, pod):
    pyproject = pod.project / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("alpha==1.0", "alpha==3.0"))
    assert found(judged()) == [("git.dirty", "warning"), ("lock.stale", "warning")]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("source {workspace}/old_project/.venv/bin/activate", True),
        ('PATH="$WS/old-project/.venv/bin:$PATH"', True),
        ("cd ../old-project", True),
        ("old-project/.venv/bin/python train.py", True),
        ("cd {workspace}/old-project-2", False),
        ("cd /data/old-project", False),
        ("python train.py --wandb-project old-project", False),
    ],
)
def test_a_stale_path_in_a_tracked_script_or_a_profile(judged, pod, line, named):
    for file in (pod.project / "scripts/train.sh", pod.home / ".profile"):
        file.write_text(f"true\n{line.format(workspace=pod.workspace)}\n")
    git(pod.project, "commit", "-am", "Edit")
    assert found(judged()) == [("launcher.stale_path", "warning")] * 2 * named


def test_required_variables_by_name_only(judged, pod):
    (pod.project / ".env").write_text("export HF_TOKEN='hunter2'\nEMPTY=\n")
    health = judged(policy={"require_env": ["HF_TOKEN", "EMPTY", "ABSENT"]})
    assert [(f.code, f.message) for f in health.findings] == [
        ("env.missing", "Not set for jobs: EMPTY, ABSENT")
    ]
    assert "hunter2" not in str(health)


def test_a_process_on_a_foreign_venv_and_an_idle_pod(judged, pod):
    assert found(judged(price_per_hour=2)) == [("pod.idle", "warning")]
    make_venv(pod.workspace / "other")
    env = {"PATH": f"{pod.workspace}/other/bin"}
    with subprocess.Popen(
        ["python", "-c", "input()", "--token=hunter2"], env=env, stdin=subprocess.PIPE
    ) as process:
        until(lambda: b"input" in Path(f"/proc/{process.pid}/cmdline").read_bytes())
        health = judged(price_per_hour=2)
        process.communicate(b"\n")
    assert found(health) == [("process.foreign_venv", "warning")]
    assert f"pid {process.pid}" in health.findings[0].message
    assert "hunter2" not in str(health)


@pytest.mark.parametrize(
    ("pid", "expected"), [(4_999_999, [("gpu.no_owner", "warning")]), (os.getpid(), [])], ids=["host", "own"]
)
def test_gpu_memory_with_no_owner(judged, pod, pid, expected):
    answers = (
        f'case "$1" in --query-gpu*) echo "0, GPU-1, 81559, 70000, 0, H100";; *) echo "GPU-1, {pid}";; esac'
    )
    script(pod.bin / "nvidia-smi", answers)
    assert found(judged(gpus=1)) == expected


def test_a_model_cache_on_another_volume(judged, pod):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        (pod.project / ".env").write_text(f"HF_HOME={elsewhere}/hf\n")
        assert found(judged()) == [("cache.off_volume", "warning")]


@pytest.mark.parametrize(
    ("write", "blocks"),
    [
        ({}, ["disk.unknown"]),
        ({"write_failure": None}, []),
        ({"write_failure": "Disk quota exceeded"}, ["disk.unknown", "write.failed"]),
    ],
)
def test_free_space_on_fuse_is_unknown_and_a_real_write_settles_it(
    workspace, tmp_path, monkeypatch, write, blocks
):
    (tmp_path / "a volume/lab").mkdir(parents=True)
    mounted = str(tmp_path / "a volume").replace(" ", "\\040")
    (tmp_path / "mounts").write_text(f"overlay / overlay rw 0 0\nmfs#x:9421 {mounted} fuse.mfs rw 0 0\n")
    table = disk.mounts(str(tmp_path / "mounts"))
    monkeypatch.setattr(disk, "mounts", lambda: table)
    fleet = workspace.configure().lab().fleet
    site, facts = (
        fleet.site(fleet.pod("here")),
        {"unknown": {}, "disk": disk.measure(str(tmp_path / "a volume/lab")), **write},
    )
    findings = rules.judge(site, facts)
    assert (findings[0].code, findings[0].severity) == ("disk.unknown", "unknown")
    assert [finding.code for finding in rules.blocking(site, facts, findings, needs_gpu=False)] == blocks


def test_three_ways_to_allow_and_quick(workspace, pod):
    (pod.workspace / "old-project/.venv").mkdir(parents=True)
    workspace.configure({"pod1": entry(pod)}, policy=POLICY)
    assert workspace("health", "--quick")["findings"] == []
    replies = [workspace("health", "--allow", "venv.stale")]
    workspace.env["PREFLIGHT_SKIP_VENV_CHECK"] = "1"
    replies.append(workspace("preflight", "pod1"))
    del workspace.env["PREFLIGHT_SKIP_VENV_CHECK"]
    once = subprocess.run(
        [pod.venv / "bin/python", replies[-1]["standalone"]], capture_output=True, text=True
    )
    assert "error [venv.stale]" in once.stderr
    replies.append(
        workspace.configure({"pod1": entry(pod)}, policy={**POLICY, "allow": ["venv.stale"]})("health")
    )
    for reply in replies:
        assert [(f["code"], f["severity"]) for f in reply["findings"]] == [("venv.stale", "warning")]
        assert reply["pods"]["pod1"] == {"reachable": True, "healthy": True, "venv_canonical": False}


def test_preflight_imports_asks_torch_and_writes(judged, pod, project):
    script(pod.bin / "nvidia-smi", "echo '0, GPU-1, 81559, 0, 0, H100'")
    install(project, pod, "flash-attn==2.8", source="raise ImportError('undefined symbol')")
    install(project, pod, "torch==2.13", source="class cuda: is_available = bool")
    (pod.workspace / ".podgate").touch()
    blocking = judged("launch", gpus=1).blocking(needs_gpu=True)
    assert {finding.code: finding.message for finding in blocking} == {
        "import.failed": "flash-attn does not import: ImportError: undefined symbol",
        "gpu.not_seen": "torch sees 0 of 1 GPUs",
        "write.failed": f"A write to {pod.workspace} failed: File exists: {pod.workspace}/.podgate",
    }


def test_the_standalone_file_judges_its_caller(workspace, pod):
    file = workspace.configure({"pod1": entry(pod)}, policy=POLICY)("preflight", "pod1")["standalone"]

    def call(python, **variables):
        env = {"PATH": f"{pod.bin}:/usr/bin:/bin", "HOME": str(pod.workspace), **variables}
        done = subprocess.run([python, file, "--json"], env=env, capture_output=True)
        answer = json.loads(done.stdout)
        assert answer["ok"] is (done.returncode == 0)
        return [[finding["code"] for finding in answer[kind]] for kind in ("errors", "warnings")]

    assert call(pod.venv / "bin/python", VIRTUAL_ENV=str(pod.venv)) == [[], []]
    assert call(sys.executable) == [["venv.not_active"], []]
    assert call(pod.venv / "bin/python", VIRTUAL_ENV="/opt/old") == [["venv.not_active"], []]
    assert call(sys.executable, PREFLIGHT_SKIP_VENV_CHECK="1") == [[], ["venv.not_active"]]


def test_a_conda_environment_on_a_jobs_path_is_another_venv(workspace, ssh_pod):
    pod = ssh_pod()
    (pod.home / "conda-meta").mkdir()
    script(pod.bin / "deepspeed", "true")
    with workspace.configure({"pod1": pod.entry()}).lab() as lab:
        found = examine(lab, lab.fleet.pod("pod1")).findings
    assert [(f.code, str(pod.home) in f.message) for f in found if f.severity == "error"] == [
        ("venv.not_active", True)
    ]
