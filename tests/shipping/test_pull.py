import shutil
from pathlib import Path

import pytest

from podgate.agent import seals
from podgate.errors import PodgateError
from podgate.fleet.context import Errand
from podgate.shipping import pulling
from support.runs import commit_script, script_recipe

WRITES = """
import os, sys
os.makedirs(sys.argv[2] + "/parts", exist_ok=True)
open(sys.argv[2] + "/parts/large one.dat", "wb").write(os.urandom(5 << 20))
open(sys.argv[2] + "/notes.txt", "w").write("kept")
"""


@pytest.fixture
def made(direct, ssh_pod):
    """A result on an SSH pod, and in an archive on another."""
    pod, keeper = ssh_pod(), ssh_pod("keeper", venv=False)
    archives = {"shelf": {"folder": str(keeper.workspace / "shelf"), "pod": "keeper"}}
    direct.configure({"pod1": pod.entry(), "keeper": keeper.entry()}, archives=archives)
    commit_script(direct.root, WRITES)
    script_recipe(direct, archive="shelf")
    done = direct("train", "recipe.yaml", "--pod", "pod1", "--confirm-experiment")
    return pod, direct.lab().ledger.model(done["run"])


def contents(folder):
    return {
        str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()
    }


def test_it_comes_from_the_pod_or_else_the_archive_and_replaces_nothing(direct, made):
    pod, model = made
    original = contents(model.held("pod")[0].path)
    assert contents(direct("pull", model.run_id, "new/first")["dir"]) == original
    assert "from this folder" in direct.text("pull", model.run_id, "new/first").out

    (direct.root / "new/first/notes.txt").write_text("mine")
    assert list(direct("pull", model.run_id, "new/first", expect=2).errors) == ["file.exists"]
    assert list(direct("pull", "own", "other", expect=2).errors.values()) == ["The track own has no champion"]

    pod.stop()
    assert "from shelf" in direct.text("pull", model.id, "second").out
    assert contents(direct.root / "second") == original

    (copy,) = pod.workspace.parents[1].glob("keeper/**/large one.dat")
    copy.chmod(0o644)
    copy.write_bytes(copy.read_bytes()[::-1])
    assert list(direct("pull", model.id, "third", expect=1).errors) == ["restore.incomplete"]
    assert not (direct.root / "third").exists()


def test_it_goes_on_where_it_broke_off_and_trusts_only_the_seal(direct, made, monkeypatch):
    model, folder = made[1], direct.root / "out"

    def pull(until=None):
        seen = []

        def show(progress):
            seen.append(progress.done)
            if until and progress.done >= until:
                raise KeyboardInterrupt

        with Errand(direct.lab(), "pull", show) as errand:
            pulling.pull(errand, model, folder)
        return [done for done in seen if done]

    with pytest.raises(KeyboardInterrupt):
        pull(until=3 << 20)
    assert [entry.name for entry in folder.iterdir()] == [pulling.PARTIAL]
    with (folder / pulling.PARTIAL / "parts/large one.dat").open("r+b") as begun:
        begun.write(b"damaged")
    with pytest.raises(PodgateError, match="is not own-"):
        pull()

    with pytest.raises(KeyboardInterrupt):
        pull(until=3 << 20)
    assert pull()[0] > 3 << 20
    assert seals.whole(str(folder))["files"] == model.files

    shutil.rmtree(folder)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    with pytest.raises(PodgateError, match=r"1\.0 kB free, and the files are 5\.2 MB"):
        pull()
    assert not folder.exists()
