import ast
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from podgate.fleet.bundles import SOURCE
from podgate.practice.pods import make_venv
from support.fleet import entry, member
from support.trees import awkward


@pytest.mark.parametrize("file", sorted((SOURCE / "agent").rglob("*.py")), ids=lambda file: file.name)
def test_the_agent_is_python_38_and_the_standard_library(file):
    for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]:
                assert name.startswith("podgate.agent") or name.partition(".")[0] in sys.stdlib_module_names


def python_38():
    found = subprocess.run(
        [find_uv_bin(), "python", "find", "--offline", "3.8"], capture_output=True, text=True
    )
    return found.stdout.strip() or next(Path.home().glob(".pyenv/versions/3.8*/bin/python3"), None)


@pytest.mark.slow
def test_a_pod_with_python_38(served, ssh_pod, project):
    old = python_38()
    if not old:
        pytest.skip("no Python 3.8 is installed")
    pod = member(ssh_pod, project)
    (pod.bin / "python3").unlink()
    (pod.bin / "python3").symlink_to(old)
    project.require(["alpha==1.0", "beta==1.0", "gamma==1.0"])
    make_venv(awkward(pod.workspace / "old") / ".venv")
    archives = {"shelf": {"folder": "shelf", "pod": "here"}}
    served.configure(
        {"old": entry(pod), "here": {"local": True}},
        archives=archives,
        policy={"watch_if_installed": ["alpha"]},
    )

    assert served("sync", "--pods", "old")["findings"] == []
    subprocess.run(
        [old, served("preflight", "old")["standalone"], "--allow", "venv.not_active"],
        env={"PATH": f"{pod.bin}:/usr/bin:/bin"},
        check=True,
    )
    waiting = served("retire", "old", "--to", "shelf", "--pods", "old", expect=3)
    served("approve", waiting["run"], "--by", "ada")
    assert served("restore", waiting["run"])["pods"]["old"]["files"] == 22
    modules = ", ".join(
        found.name for found in pkgutil.walk_packages([str(SOURCE / "agent")], "podgate.agent.")
    )
    subprocess.run([old, "-B", "-c", f"import {modules}"], cwd=SOURCE.parent, check=True)
