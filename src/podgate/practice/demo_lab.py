"""The lab that the demo tours: a starter workspace and three practice pods, one with a stale venv."""

import json
import os
import random
import sys
import time
from pathlib import Path

from pydantic import JsonValue

from podgate.agent import files
from podgate.errors import PodgateError, UsageError
from podgate.practice.pods import FOLDER, PracticePod, make_venv
from podgate.practice.project import PracticeProject, uv
from podgate.practice.starter import RECIPE, configuration_files, template_files, write_workspace
from podgate.workspace.documents import dump_yaml
from podgate.workspace.folder import CONFIG

PODS = ("pod1", "pod2", "pod3")
CLEAN, STALE, DRIFTED = PODS
ARCHIVE = "shelf"
LIBRARY = "labkit==1.0"


def stale_folder(root: Path) -> Path:
    return PracticePod(root, STALE).workspace / "old-project"


def set_up(root: Path) -> str:
    """Make the lab, or restart the one that an earlier demo left. Returns the SSH server's name."""
    if not (root / FOLDER).exists():
        if root.exists() and any(root.iterdir()):
            raise UsageError("demo.exists", f"{root} is not empty", "Name a new folder: podgate demo FOLDER.")
        write_workspace(root, configuration_files() | template_files(Path(RECIPE).stem))
    project = PracticeProject(root / FOLDER / "project")
    if not project.remote.exists():
        project.create([LIBRARY])
    entries = {}
    for name in PODS:
        pod = PracticePod(root, name)
        server = pod.start()
        if not pod.project.exists():
            project.check_out(pod.project, borrow=True)
        entries[name] = {**pod.entry(), "project": str(pod.project)}
    _install(project, PracticePod(root, DRIFTED).venv, "labkit==0.9")  # An old version, as if by hand.
    _leave_old_project(project, stale_folder(root))
    policy = {"min_free_gb": 1, "stale": ["{workspace}/old-project"], "watch": ["labkit"]}
    archives = {ARCHIVE: {"folder": "{workspace}/archive", "pod": CLEAN}}
    providers = {"runpod": _start_provider(root, project)}
    (root / CONFIG).write_text(
        dump_yaml({"pods": entries, "policy": policy, "archives": archives, "providers": providers})
    )
    return server


def _start_provider(root: Path, project: PracticeProject) -> dict[str, JsonValue]:
    """A stand-in for RunPod, whose machines are practice pods. Returns its entry in podgate.yaml."""
    provider = PracticePod(root, "provider")  # So that `down` stops it with the others.
    note, venv = provider.folder / "provider.json", provider.folder / "venv"
    provider.stop()
    make_venv(venv, borrow=True)
    _install(project, venv, LIBRARY)
    note.unlink(missing_ok=True)
    argv = [sys.executable, "-m", "podgate.practice.providers", "runpod", str(provider.folder)]
    daemon = provider.run(argv, dict(os.environ))
    while not note.exists():
        if not daemon.alive:
            raise PodgateError(
                "demo.stopped", "The practice provider did not start", f"See {provider.folder}/sshd.log."
            )
        time.sleep(0.1)
    told = json.loads(note.read_text())
    files.write_atomically(str(root / ".env"), [f"RUNPOD_API_KEY={told['key']}\n".encode()], mode=0o600)
    return {**told["settings"], "pod": {**told["settings"]["pod"], "venv": str(venv)}}


def _install(project: PracticeProject, venv: Path, requirement: str) -> None:
    uv(venv, "pip", "install", "--python", str(venv), str(project.wheel(requirement)))


def _leave_old_project(project: PracticeProject, folder: Path) -> None:
    make_venv(folder / ".venv")
    _install(project, folder / ".venv", "hand-built==0.1")
    (folder / "results/empty").mkdir(parents=True, exist_ok=True)
    (folder / "results/weights.bin").write_bytes(random.Random(0).randbytes(5_000_000))
    (folder / "run.sh").write_text("#!/bin/sh\n.venv/bin/python train.py\n")
    (folder / "run.sh").chmod(0o755)
    if not (folder / "latest").is_symlink():
        (folder / "latest").symlink_to("results")


def fingerprints(folder: Path) -> dict[str, tuple[int, int, bytes]]:
    """Mode, time and content of everything below a folder, read without podgate's help."""
    found = {}
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in folders + names):
            status = path.lstat()
            found[str(path.relative_to(folder))] = (status.st_mode, status.st_mtime_ns, _content(path))
    return found


def _content(path: Path) -> bytes:
    if path.is_symlink():
        return os.fsencode(os.readlink(path))
    return path.read_bytes() if path.is_file() else b""
