"""The lab that the demo tours: a starter workspace and three practice pods, one with a stale venv."""

from pathlib import Path

from podgate.errors import UsageError
from podgate.practice.pods import FOLDER, PracticePod, make_venv
from podgate.practice.project import PracticeProject, uv
from podgate.practice.starter import starter_files, write_workspace
from podgate.workspace.documents import dump_yaml
from podgate.workspace.folder import CONFIG

PODS = ("pod1", "pod2", "pod3")
CLEAN, STALE, DRIFTED = PODS


def stale_folder(root: Path) -> Path:
    return PracticePod(root, STALE).workspace / "old-project"


def set_up(root: Path) -> str:
    """Make the lab, or restart the one that an earlier demo left. Returns the SSH server's name."""
    if not (root / FOLDER).exists():
        if root.exists() and any(root.iterdir()):
            raise UsageError("demo.exists", f"{root} is not empty", "Name a new folder: podgate demo FOLDER.")
        write_workspace(root, starter_files())
    project = PracticeProject(root / FOLDER / "project")
    if not project.remote.exists():
        project.create(["labkit==1.0"])
    entries = {}
    for name in PODS:
        pod = PracticePod(root, name)
        server = pod.start()
        if not pod.project.exists():
            project.check_out(pod.project, borrow=True)
        entries[name] = {**pod.entry(), "project": str(pod.project)}
    _fall_behind(project, PracticePod(root, DRIFTED))
    make_venv(stale_folder(root) / ".venv")
    policy = {"min_free_gb": 1, "stale": ["{workspace}/old-project"], "watch": ["labkit"]}
    (root / CONFIG).write_text(dump_yaml({"pods": entries, "policy": policy}))
    return server


def _fall_behind(project: PracticeProject, pod: PracticePod) -> None:
    """Someone installed an old version by hand."""
    uv(pod.project, "pip", "install", "--python", str(pod.venv), str(project.wheel("labkit==0.9")))
