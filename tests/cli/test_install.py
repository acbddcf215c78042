"""podgate as users get it: from a wheel or a git URL, away from the checkout."""

import os
import shutil
import site
import subprocess
import sys
import zipfile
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
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "-q", "-c", CHECKOUT / "constraints.txt", *requirement)
    workspace = Workspace(tmp_path / "lab")
    workspace.podgate = str(tmp_path / "venv/bin/podgate")
    return workspace


@pytest.mark.timeout(1200)
def test_the_base_wheel_has_no_torch_and_trains_on_a_pod_that_has(repository, tmp_path, model):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"podgate"}
    workspace = installed(tmp_path, wheel)
    assert not list((tmp_path / "venv").glob("lib/*/site-packages/torch"))

    recipe = workspace("init")["recipe"]
    workspace.configure({"wheel": {"local": True, "gpus": 0, "venv": sys.prefix}})
    tiny = [f"base_model={model}", "train.max_steps=2", "train.max_length=1024"]
    try:
        trained = workspace("train", recipe, "--confirm-experiment", *(f"--set={change}" for change in tiny))
    finally:
        workspace("down")
    assert (trained["status"], len(trained["losses"])) == ("done", 2)


def test_a_git_url_installs(repository, tmp_path):
    workspace = installed(tmp_path, "--no-deps", f"git+file://{repository}")
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    workspace("init")
    assert workspace("health")["pods"]["here"]["healthy"]
    where = run(
        tmp_path / "venv/bin/python", "-c", "import podgate.flows.train as t; print(t.__file__)", cwd=tmp_path
    )
    assert Path(where.strip()) == packages / "podgate/flows/train.py"
