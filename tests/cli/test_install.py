"""podgate as users get it: from a wheel or a git URL, away from the checkout."""

import os
import shutil
import site
import subprocess
import sys
import uuid
import zipfile
from importlib.metadata import Distribution
from pathlib import Path

import pytest

from support.workspace import Workspace

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[2]


def run(*argv, **options):
    return subprocess.run(
        list(map(str, argv)), check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree as a repository of its own, so that uncommitted work is tested too."""
    copy = tmp_path / "repository"
    for name in run("git", "ls-files", "-co", "--exclude-standard", "-z", cwd=CHECKOUT).split("\0")[:-1]:
        if os.path.lexists(CHECKOUT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name, follow_symlinks=False)
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Copy"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words, cwd=copy)
    return copy


def installed(tmp_path, *requirement):
    """A workspace whose `podgate` is in a new venv, and cannot see the checkout."""
    workspace = Workspace(tmp_path / "lab")
    workspace.env.pop("PYTHONPATH", None)
    workspace.podgate = str(tmp_path / "venv/bin/podgate")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip = [tmp_path / "venv/bin/pip", "install", "-q", "-c", CHECKOUT / "constraints.txt"]
    run(*pip, *requirement, env=workspace.env)
    return workspace


def assert_trains(workspace, recipe, model):
    """On a pod that borrows the tests' training stack, through the installed copy's own Prefect server."""
    workspace.configure({f"local-{uuid.uuid4().hex[:6]}": {"local": True, "gpus": 0, "venv": sys.prefix}})
    tiny = [f"base_model={model}", "train.max_steps=2", "train.max_length=1024"]
    try:
        trained = workspace("train", recipe, "--confirm-experiment", *(f"--set={change}" for change in tiny))
    finally:
        workspace("down")
    assert (trained["status"], len(trained["losses"])) == ("done", 2)
    assert Path(trained["output"], "adapter_model.safetensors").is_file()


def test_the_base_wheel_has_no_torch_and_trains_on_a_pod_that_has(repository, tmp_path, model):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"podgate"}
    workspace = installed(tmp_path, wheel)
    assert not list((tmp_path / "venv").glob("lib/*/site-packages/torch"))

    (info,) = (tmp_path / "venv").glob("lib/*/site-packages/podgate-*.dist-info")
    assert Distribution.at(info).metadata["License-Expression"] == "Apache-2.0"
    assert (info / "licenses/LICENSE").read_bytes() == (CHECKOUT / "LICENSE").read_bytes()

    recipe = workspace("init")["recipe"]
    assert recipe == "recipes/assistant.yaml"
    assert_trains(workspace, recipe, model)


def test_a_git_url_installs_and_trains(repository, tmp_path, model):
    workspace = installed(tmp_path, "--no-deps", f"git+file://{repository}")
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    asked = "import podgate.flows.train as t; print(t.__file__)"
    where = run(tmp_path / "venv/bin/python", "-c", asked, cwd=tmp_path, env=workspace.env)
    assert Path(where.strip()) == packages / "podgate/flows/train.py"

    recipe = workspace("init", "--template", "toolcaller-cpu")["recipe"]
    assert workspace("health")["pods"]["here"]["healthy"]
    assert_trains(workspace, recipe, model)
