import base64
import hashlib
import os
import subprocess

import pytest

from podgate.agent import leftovers
from podgate.agent.leftovers import RULES
from podgate.practice.pods import make_venv
from support.trees import ODD_NAMES, write


class Disk:
    def __init__(self, root):
        self.root = root
        self.site = {
            "name": "pod1",
            "workspace": str(root),
            "project": None,
            "venv": str(root / ".venv"),
            "policy": {"require_env": [], "probe_seconds": 60},
        }

    def find(self, *discard, safe=()):
        self.found = leftovers.find(self.site, list(discard), [str(self.root / path) for path in safe])
        return self.short(self.found["paths"])

    def short(self, paths):
        return [os.path.relpath(path, self.root) for path in paths]

    def passed_over(self, rule):
        return self.short(self.found["passed_over"].get(RULES[rule], []))

    def digest(self, *discard):
        self.find(*discard)
        return self.found["digest"]

    def add(self, *names):
        write(self.root, dict.fromkeys(names, "x"))


@pytest.fixture
def disk(tmp_path, monkeypatch):
    for name in ("SSH_CONNECTION", "HF_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return Disk(tmp_path / "data")


def git(folder, *words):
    settings = ["-c", "user.name=Ada", "-c", "user.email=ada@example.org", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", "-C", folder, *settings, *map(str, words)], check=True, capture_output=True)


def clone(folder, origin):
    write(folder, {"a.py": "a", "src/b.py": "b", ".gitignore": "*.log"})
    git(folder, "init", "--template=", "-b", "main")
    git(folder, "init", "--template=", "--bare", "-b", "main", origin)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First")
    git(folder, "remote", "add", "origin", origin)
    git(folder, "push", "origin", "main")
    return folder


@pytest.fixture
def lab(disk, tmp_path):
    return clone(disk.root / "lab", tmp_path / "origin")


def test_only_what_differs_from_the_image_is_listed(disk):
    disk.add("app/same", "app/edited", "readme")
    assert disk.find() == ["app", "readme"] and "no record of the image" in disk.found["notes"][0]
    leftovers.note_image(disk.site)
    assert disk.find() == [] and disk.found["notes"] == []

    edited = disk.root / "app/edited"
    before = edited.stat()
    while edited.stat().st_ctime_ns == before.st_ctime_ns:
        edited.write_text("y")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    disk.add("new/deep/file", *ODD_NAMES)
    leftovers.note_image(disk.site)
    assert disk.find() == sorted(["app/edited", "new", *ODD_NAMES])
    assert disk.passed_over("image") == ["app/same", "readme"]


def test_a_workspace_that_was_worked_in_has_no_image(disk):
    disk.add("result", ".podgate/runs/sync-1/log")
    leftovers.note_image(disk.site)
    assert disk.find() == ["result"]


def test_trainings_are_listed_and_podgates_own_work_changes_nothing(disk):
    leftovers.note_image(disk.site)
    empty = disk.digest("*")
    disk.add(".podgate/runs/release-1/pod1/plan-1/log")
    assert disk.digest("*") == empty

    kept = ["evaluations/eval-1/log", "notes.txt", "rehearsals/train-1/log", "runs/train-1/sft/model"]
    own = ["venvs/a/x", "bundles/x", "data/x", "code/x", "models/x", "restored/x", "volume", "runs/sync-1/x"]
    disk.add(*(f".podgate/{name}" for name in [*kept, *own]))
    expected = [f".podgate/{name}" for name in ("evaluations", "notes.txt", "rehearsals", "runs/train-1/sft")]
    assert disk.find() == expected
    before = disk.digest()
    disk.add(".podgate/runs/train-1/pod1/keep-sft/receipt.json", ".podgate/runs/release-2/pod1/send-1/log")
    assert (disk.find(), disk.digest()) == (expected, before)
    assert disk.find(safe=[".podgate/runs/train-1/sft", ".podgate/notes.txt"]) == [expected[0], expected[2]]


def test_a_stage_with_the_pods_name_is_no_scratch(disk):
    stages = ["train-1/pod1/run_manifest.json", "train-1/pod1/model/w", "train-2/pod1/sft/run_manifest.json"]
    disk.add(*(f".podgate/runs/{name}" for name in [*stages, "train-1/pod1/keep-a/log"]))
    expected = ["train-1/pod1/model", "train-1/pod1/run_manifest.json", "train-2/pod1/sft"]
    assert disk.find() == [f".podgate/runs/{name}" for name in expected]


def test_a_workspace_that_is_the_home_keeps_the_other_scratch_folder_out(disk, monkeypatch):
    monkeypatch.setenv("HOME", str(disk.root))
    disk.add(".cache/mine/x")
    assert disk.find() == [".cache/mine"]
    disk.add(".cache/podgate/runs/release-1/log")
    assert disk.find() == [".cache/mine"]


def test_discards_split_folders_and_count_in_the_digest(disk):
    disk.add("out/model", "out/logs/a.tmp", "out/logs/b.txt", "data/rows", ".hidden")
    assert disk.find("*.tmp", "data", "typo") == [".hidden", "out/logs/b.txt", "out/model"]
    named = {glob: disk.short(paths) for glob, paths in disk.found["discarded"].items()}
    assert named == {"*.tmp": ["out/logs/a.tmp"], "data": ["data"]}
    assert disk.find("out/logs", f"{disk.root}/.hid*") == ["data", "out/model"]
    assert disk.find("*") == disk.find(str(disk.root)) == []

    digests = [disk.digest("*.tmp")]
    for change in ({"out/logs/a.tmp": "longer"}, {"out/c.tmp": ""}, {"out/model": "longer"}):
        write(disk.root, change)
        digests.append(disk.digest("*.tmp"))
    (disk.root / ".hidden").unlink()
    assert len({*digests, disk.digest("*.tmp")}) == 5


def test_a_workspace_behind_a_link_and_a_project_outside_it(disk, tmp_path):
    disk.add("a", "b", "c")
    (disk.root / "out").symlink_to(write(tmp_path / "far", {"x": "x"}))
    link = tmp_path / "link"
    link.symlink_to(disk.root)
    disk.site.update(workspace=str(link), project=str(write(tmp_path / "project", {"mine": "x"})))
    assert disk.find(f"{link}/a", safe=[link / "b"]) == ["c", "out", "../project/mine"]
    assert f"out leads to {tmp_path}/far" in disk.found["notes"][1]


def test_caches_are_passed_over_but_not_what_was_saved_in_them(disk, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(disk.root / "hf"))
    repo, snapshot = "hf/hub/models--a--b", f"snapshots/{'c' * 40}"
    blobs = [f"{repo}/blobs/{digit * 64}" for digit in "01"]
    mine = [".cache/uv/notes", blobs[1], f"{repo}/{snapshot}/tuned", "hf/token", "src/lone.pyc"]
    disk.add(
        *mine, blobs[0], f"{repo}/refs/main", "hf/xet/x", ".cache/uv/archive-v0/x", ".cache/pip/http-v2/x"
    )
    disk.add("src/__pycache__/a.cpython-312.pyc")
    os.mkfifo(disk.root / "src/pipe")
    for number, blob in enumerate(blobs):
        (disk.root / repo / snapshot / str(number)).symlink_to(f"../../blobs/{os.path.basename(blob)}")
    os.utime(disk.root / repo / snapshot / "1", (1, 1), follow_symlinks=False)
    assert disk.find() == mine
    assert disk.passed_over("bytecode") == ["src/__pycache__"]


def test_of_a_venv_only_what_no_index_has(disk):
    make_venv(disk.root / ".venv")
    (packages,) = disk.root.glob(".venv/lib/*/site-packages")
    digest = base64.urlsafe_b64encode(hashlib.sha256(b"x").digest()).decode().rstrip("=")
    for name in ("whole", "patched"):
        info = f"{name}-1.dist-info"
        rows = f"{name}.py,sha256={digest},1\n{info}/WHEEL,sha256={digest},1\n{info}/RECORD,,\n"
        write(packages, {f"{name}.py": "x", f"{info}/WHEEL": "x", f"{info}/RECORD": rows})
    (packages / "patched.py").write_text("mine")
    assert disk.find() == disk.short([packages / "patched-1.dist-info", packages / "patched.py"])


def test_a_folder_that_cannot_be_read_is_listed(disk, monkeypatch):
    disk.add("closed/x", "broken/x")
    listdir = os.listdir

    def failing(path):
        if path.endswith("broken"):
            raise OSError(5, "Input/output error")
        return listdir(path)

    leftovers.note_image(disk.site)
    monkeypatch.setattr(os, "access", lambda path, _: not path.endswith("closed"))
    monkeypatch.setattr(os, "listdir", failing)
    assert disk.find() == ["broken", "closed"]
    assert disk.found["notes"] == ["broken cannot be read (Input/output error)", "closed cannot be read"]
    assert disk.find("closed") == ["broken"]


def test_a_pushed_checkout_leaves_only_its_changes(disk, lab):
    assert disk.find() == [] and disk.passed_over("git") == ["lab"]
    git(lab, "update-index", "--assume-unchanged", "a.py")
    write(lab, {"a.py": "z", "run.log": "ignored", "src/caf\udce9": "untracked"})
    assert disk.find() == ["lab/a.py", "lab/run.log", "lab/src/caf\udce9"]
    assert disk.found["notes"][1:] == ["lab has 1 changed file"]


@pytest.mark.parametrize(
    ("steps", "note"),
    [
        (["commit --allow-empty -m A", "commit -am B"], "2 unpushed commits"),
        (["checkout -b side", "commit -am A", "checkout main"], "1 unpushed commit"),
        (["checkout --detach", "commit -am A"], "1 unpushed commit"),
        (["tag v1"], "1 unpushed tag and 1 changed file"),
        (["stash"], "1 stash"),
        (["add a.py"], "staged changes and 1 changed file"),
        (["commit -am A", "push origin main:gone", "-C ../../origin branch -D gone"], "1 unpushed commit"),
        (["remote set-url origin ../../absent"], "a remote, origin, that gives no answer and 1 changed file"),
        (["clone --bare . ../near", "remote set-url origin ../near"], "1 unpushed commit and 1 changed file"),
    ],
)
def test_history_that_is_only_here_is_listed(disk, lab, steps, note):
    write(lab, {"a.py": "changed"})
    for step in steps:
        git(lab, *step.split())
    assert "lab/.git" in disk.find() and "lab/src" in disk.passed_over("git")
    assert disk.found["notes"][1:] == [f"lab has {note}"]
    assert disk.find(safe=disk.found["paths"]) == []


def test_a_remote_that_has_moved_on_still_has_the_checkout(disk, lab, tmp_path):
    git(tmp_path, "clone", "origin", "other")
    git(tmp_path / "other", "commit", "--allow-empty", "-m", "Later")
    git(tmp_path / "other", "push")
    assert disk.find() == []


def test_without_its_history_a_checkout_is_listed(disk, lab):
    git(lab, "commit", "--allow-empty", "-m", "Mine")
    assert disk.find(".git") == ["lab/.gitignore", "lab/a.py", "lab/src"]
    (lab / ".git/HEAD").write_text("damaged")
    assert disk.find() == ["lab"] and "git cannot say" in disk.found["notes"][1]


def test_a_checkout_of_the_image_is_archived_with_all_its_history(disk, lab):
    leftovers.note_image(disk.site)
    git(lab, "commit", "--allow-empty", "-m", "Mine")
    assert disk.find() == ["lab/.git"]


def test_a_submodule_has_its_own_history(disk, lab, tmp_path):
    clone(tmp_path / "library", tmp_path / "library-origin")
    git(lab, "submodule", "add", tmp_path / "library-origin", "lib")
    git(lab, "commit", "-m", "Add the library")
    git(lab, "push", "origin", "main")
    assert disk.find() == []
    git(lab / "lib", "commit", "--allow-empty", "-m", "Mine")
    assert disk.find() == ["lab/.git/modules", "lab/lib/.git"]
    assert disk.find(safe=disk.found["paths"]) == []
