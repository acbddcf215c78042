import hashlib
import json
import os
import shutil
import struct
import subprocess

import pytest

from podgate.agent import disk, usage
from podgate.agent.archive import folder
from podgate.practice.pods import make_venv, write_key
from podgate.practice.project import uv
from support.trees import write
from support.workspace import until


@pytest.mark.parametrize(
    ("pattern", "says"),
    [
        ("/", "is the root"),
        ("~", "is a home"),
        (".", "is the workspace"),
        ("old/..", "is the workspace"),
        ("..", "holds the workspace"),
        ("code/lab/", "is the project"),
        ("code", "holds the project"),
        ("code/lab/.venv", "is the canonical venv"),
        ("code/lab/.venv/bin", "is inside the canonical venv"),
        ("code/lab/.git", "is the project's history"),
        ("pythons", "holds the canonical venv's interpreter"),
        ("mylib", "holds a folder that the canonical venv imports from"),
        (".pod*", "is podgate's own folder"),
        ("../elsewhere", "is outside the workspace and policy.stale"),
        ("link/file", "is reached through a link"),
        ("kept", "is an archive"),
        ("kept/shelf/pod1", "is inside the archive"),
    ],
)
def test_what_is_refused_outright(on_shelf, pattern, says):
    root = write(
        on_shelf.root,
        dict.fromkeys(
            ["old/a", "code/lab/.git/HEAD", "pythons/python", ".podgate/x", "kept/shelf/pod1/a"], ""
        ),
    )
    write(root.parent, {"elsewhere/file": "x"})
    (root / "code/lab/.venv/bin").mkdir(parents=True)
    (root / "code/lab/.venv/bin/python").symlink_to(root / "pythons/python")
    write(
        root,
        {"mylib/src/a.py": "", "code/lab/.venv/lib/python3/site-packages/mylib.pth": f"{root}/mylib/src\n"},
    )
    (root / "link").symlink_to(root.parent / "elsewhere")
    folder.mark(str(root / "kept/shelf"), writing=True)
    on_shelf.plan("old", pattern)
    assert says in on_shelf.findings["retire.refused"]
    assert on_shelf.summary["roots"] == []


def test_what_is_allowed(on_shelf):
    write(on_shelf.root, {"code/lab/outputs/a": "", "runs_1/run_a.sh": "", "runs_1/notes": "", "odd[1]": ""})
    write(on_shelf.root.parent, {"old_home/a": "", "elsewhere/file": ""})
    (on_shelf.root / "link").symlink_to(on_shelf.root.parent / "elsewhere")
    on_shelf.plan(
        "code/lab/outputs",
        "code/lab/outputs/a",
        "runs_*/run_*.sh",
        "odd[1]",
        "link/",
        "../old_home",
        "no-match",
    )
    roots = [os.path.relpath(root["path"], on_shelf.root) for root in on_shelf.summary["roots"]]
    assert roots == ["../old_home", "code/lab/outputs", "link", "odd[1]", "runs_1/run_a.sh"]


def test_only_bytecode_and_what_is_named_is_discarded_and_caches_are_suggested(on_shelf):
    fates = {
        "old/__pycache__/a.cpython-311.pyc": "discard",
        "old/__pycache__/notes.txt": "archive",
        "old/a.py": "archive",
        "old/a.pyc": "discard",
        "old/sourceless.pyc": "archive",
        "old/wandb/run/log": "discard",
        "old/my-wandb": "archive",
        "old/logs/a.tmp": "discard",
        "old/logs/deeper/b.tmp": "archive",
        "old/.cache/blob": "archive",
    }
    write(on_shelf.root, dict.fromkeys(fates, "x"))
    assert on_shelf.plan("old", discard=["wandb/", "logs/*.tmp", "workspace", "typo"]) == fates
    assert list(on_shelf.summary["named"]) == ["wandb/", "logs/*.tmp"]
    assert "named .cache" in on_shelf.findings["archive.cache"]


def test_of_a_venv_only_what_an_index_can_give_again_is_discarded(on_shelf, project):
    venv = on_shelf.root / "old/.venv"
    make_venv(venv)
    for requirement in ("patched==1.0", "labelled==1.0+cu128", "compiled==1.0"):
        project.wheel(requirement)
    install = ["pip", "install", "--python", str(venv), "--link-mode=copy"]
    uv(
        venv,
        *install,
        "--no-index",
        "--find-links",
        str(project.wheels),
        "alpha",
        "patched",
        "labelled",
        "compiled",
    )
    uv(venv, *install, str(project.wheel("by-hand==1.0")))
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "patched/__init__.py").write_text("fixed = True")
    (packages / "alpha/my_kernel.py").write_text("mine")
    (packages / "compiled-1.0.dist-info/WHEEL").write_text("Tag: cp311-cp311-linux_x86_64\n")
    os.utime(venv / "bin/activate.csh", (2e9, 2e9))
    (venv / ".gitignore").write_text("mine\n")

    fates = on_shelf.plan("old")

    def of(part):
        return {fate for path, fate in fates.items() if part in path}

    assert (
        of("alpha/__init__")
        == of("alpha-1.0.dist-info")
        == of("bin/alpha")
        == of("bin/python")
        == of("pyvenv.cfg")
        == {"discard"}
    )
    assert (
        of("patched")
        == of("labelled")
        == of("compiled")
        == of("by_hand")
        == of("my_kernel")
        == of("activate.csh")
        == of(".gitignore")
        == {"archive"}
    )
    on_shelf.send()
    with open(f"{on_shelf.folder}/receipt.json") as receipt:
        assert "alpha==1.0" in json.load(receipt)["packages"][str(venv)]


def test_mounts_and_special_files_stay_with_their_folders(on_shelf, monkeypatch):
    old = write(on_shelf.root / "old", {"mounted/theirs": "x", "a": "x", "pipes/b": "x"})
    os.mkfifo(old / "pipes/fifo")
    monkeypatch.setattr(disk, "mounts", lambda: {"/": "ext4", str(old / "mounted"): "nfs"})
    assert on_shelf.retire("old", discard=["mounted", "pipes"])["stayed"] == {}
    assert sorted(str(path.relative_to(old)) for path in old.rglob("*")) == [
        "mounted",
        "mounted/theirs",
        "pipes",
        "pipes/fifo",
    ]
    assert "(a mount)" in on_shelf.findings["archive.kept"]


def test_broken_models_are_warned_of(on_shelf, model):
    shutil.copytree(model, on_shelf.root / "whole")
    on_shelf.plan("whole")
    assert on_shelf.findings == {}
    index = json.dumps({"weight_map": {"a": "first.safetensors", "b": "second.safetensors"}})
    files = {
        "cut/first.safetensors": (model / "model.safetensors").read_bytes()[:-1],
        "cut/model.safetensors.index.json": index,
    }
    write(
        on_shelf.root,
        {**files, "cut/x-00001-of-00002.bin": "x", "cut/huge.safetensors": struct.pack("<Q", 2**60)},
    )
    on_shelf.plan("cut")
    for expected in (
        "first.safetensors is truncated",
        "huge.safetensors is truncated",
        "second.safetensors is missing",
        "x-00002-of-00002.bin is missing",
    ):
        assert expected in on_shelf.findings["model.broken"]


@pytest.mark.parametrize("way", ["kept", "moved", "dropped"])
def test_secrets_never_reach_the_hub(on_hub, hub, tmp_path, way):
    secrets = {
        ".env": "A=hunter2",
        "run.sh": "export T=hf_" + "hunter2".ljust(34, "x"),
        ".git/config": "url = https://a:hunter2@x/y",
    }
    old = write(on_hub.root / "old", {**secrets, ".env.example": "A="})
    write_key(old / "deploy")
    wish = {"moved": {"secrets_to": "safe"}, "dropped": {"discard": [*secrets, "deploy"]}}.get(way, {})
    if way == "moved":
        on_hub.specs["safe"] = {"kind": "folder", "folder": str(tmp_path / "safe")}

    assert on_hub.retire("old", **wish)["stayed"] == {}

    assert not [
        path for path, content in hub.files.items() if b"hunter2" in content or b"PRIVATE KEY" in content
    ]
    left = {str(path.relative_to(old)) for path in old.rglob("*") if path.is_file()}
    assert left == ({*secrets, "deploy"} if way == "kept" else set())
    on_hub.restore()
    assert (old / ".env").exists() is (way != "dropped")


def test_a_wildcard_never_discards_the_folder_that_is_retired(on_shelf):
    fates = {"checkpoints/checkpoint-10/a": "discard", "checkpoints/final/a": "archive"}
    write(on_shelf.root, dict.fromkeys(fates, "x"))
    assert on_shelf.plan("checkpoints", discard=["checkpoint*"]) == fates
    assert set(on_shelf.plan("checkpoints", discard=["checkpoints"]).values()) == {"discard"}


@pytest.mark.parametrize("by_uv", [False, True])
@pytest.mark.parametrize(
    ("added", "fate"), [("", "discard"), ("export PATH=/usr/local/cuda/bin:$PATH\n", "archive")]
)
def test_an_edited_activate_is_archived_whatever_its_time(on_shelf, by_uv, added, fate):
    uv(on_shelf.root, "venv", "old") if by_uv else make_venv(on_shelf.root / "old")
    with open(on_shelf.root / "old/bin/activate", "a") as activate:
        activate.write(added)
    fates = on_shelf.plan("old")
    assert (fates.pop("old/bin/activate"), set(fates.values())) == (fate, {"discard"})


def test_files_that_git_tracks_are_warned_of(on_shelf, project):
    project.check_out(on_shelf.root / "code/lab")
    on_shelf.plan("code/lab/scripts")
    assert on_shelf.findings["retire.tracked"].endswith("scripts/train.sh")


def test_a_launcher_between_two_steps_is_using_its_venv(tmp_path):
    env = {"PATH": f"{tmp_path}/old/.venv/bin:/usr/bin:/bin"}
    with subprocess.Popen(["cat"], env=env, stdin=subprocess.PIPE) as process:
        until(lambda: usage.Process(process.pid).argv == ["cat"])
        assert f"{tmp_path}/old/.venv/bin" in usage.Process(process.pid).paths()


def test_of_a_conda_environment_only_a_channels_unchanged_packages_are_discarded(on_shelf):
    env = on_shelf.root / "old/env"
    urls = {
        "whole": "https://127.0.0.1/whole.conda",
        "patched": "https://127.0.0.1/p.conda",
        "own": "file:///own.conda",
    }
    for name, url in urls.items():
        listed = [
            {
                "_path": f"lib/{name}/{part}",
                "path_type": "hardlink",
                "sha256": hashlib.sha256(b"x").hexdigest(),
            }
            for part in "ab"
        ]
        record = {"name": name, "version": "1", "url": url, "paths_data": {"paths": listed}}
        write(
            env, {f"conda-meta/{name}-1.json": json.dumps(record), f"lib/{name}/a": "x", f"lib/{name}/b": "x"}
        )
    (env / "lib/patched/b").write_text("mine")

    fates = on_shelf.plan("old")

    assert {path for path, fate in fates.items() if fate == "discard"} == {
        f"old/env/lib/whole/{part}" for part in "ab"
    }
