"""The lab that the demo tours: a starter workspace and three practice pods, one with a stale venv."""

from pathlib import Path

from podgate.errors import UsageError
from podgate.practice.pods import FOLDER, PracticePod, make_venv
from podgate.practice.starter import starter_files, write_workspace
from podgate.workspace.documents import dump_yaml
from podgate.workspace.folder import CONFIG

PODS = ("pod1", "pod2", "pod3")
CLEAN, STALE = "pod1", "pod2"


def stale_folder(root: Path) -> Path:
    return PracticePod(root, STALE).workspace / "old-project"


def set_up(root: Path) -> str:
    """Make the lab, or restart the one that an earlier demo left. Returns the SSH server's name."""
    if not (root / FOLDER).exists():
        if root.exists() and any(root.iterdir()):
            raise UsageError("demo.exists", f"{root} is not empty", "Name a new folder: podgate demo FOLDER.")
        write_workspace(root, starter_files())
    entries = {}
    for name in PODS:
        pod = PracticePod(root, name)
        server = pod.start()
        make_venv(pod.venv, borrow=True)
        entries[name] = pod.entry()
    make_venv(stale_folder(root) / ".venv")
    (root / CONFIG).write_text(
        dump_yaml({"pods": entries, "policy": {"min_free_gb": 1, "stale": ["{workspace}/old-project"]}})
    )
    return server
