"""Archiving many paths of a workspace below one place, as a release does."""

import glob
import os

import pytest

from podgate.agent import disk, leftovers
from support.trees import ODD_NAMES, write

NAMES = [
    *ODD_NAMES,
    "a[1]",
    "a[[]1]",
    "{workspace}/x",
    ".podgate/runs/train-1/sft/model",
    "lab/.git/HEAD",
    "lab/out/result",
]


def upload(pod, paths, **wish):
    return pod.plan(*map(glob.escape, map(str, paths)), retire=False, base="released/pod1", **wish)


def places(pod):
    return {root["path"]: root["base"].partition("released/pod1/")[2] for root in pod.summary["roots"]}


def test_leftovers_are_archived_in_their_layout_and_come_back(pod, tmp_path):
    write(pod.root, {name: f"in {name}" for name in [*NAMES, "lab/out/junk.tmp"]})
    (pod.root / "latest").symlink_to("lab/out")
    paths = leftovers.find(pod.site, ["*.tmp"], [])["paths"]
    assert upload(pod, paths, below_base=True) == dict.fromkeys([*NAMES, "latest"], "archive")
    assert places(pod) == {path: os.path.relpath(path, pod.root) for path in paths}
    assert pod.send()["files"] == len(NAMES) + 1  # And the link.

    assert pod.restore(str(tmp_path / "back"))["failed"] == {}
    assert all((tmp_path / "back" / name).read_bytes() == os.fsencode(f"in {name}") for name in NAMES)
    assert os.readlink(tmp_path / "back/latest") == "lab/out"
    assert set(upload(pod, paths, below_base=True).values()) == {"already"}


def test_one_root_takes_the_layout_when_asked_and_several_always(on_shelf, tmp_path):
    write(on_shelf.root, {"a/x": "1", "b/x": "2"})
    first, second, far = on_shelf.root / "a/x", on_shelf.root / "b/x", write(tmp_path / "far", {"x": "3"})
    upload(on_shelf, [first])
    assert on_shelf.summary["roots"][0]["base"] == "released/pod1"
    upload(on_shelf, [first], below_base=True)
    assert places(on_shelf) == {str(first): "a/x"}
    upload(on_shelf, [first, second, far])
    on_shelf.send()
    shelf = tmp_path / "shelf/released/pod1"
    assert [(shelf / name).read_text() for name in ("a/x", "b/x", f"podgate-outside{far}/x")] == [
        "1",
        "2",
        "3",
    ]

    first.write_text("other")
    upload(on_shelf, [first, second])
    assert "released/pod1/a/x" in on_shelf.findings["upload.conflict"]


def test_the_summary_shows_what_would_stay(on_hub, monkeypatch):
    monkeypatch.setattr(disk, "mounts", lambda: {f"{on_hub.root}/volume": "nfs"})
    write(on_hub.root, {".env": "TOKEN=1", "result": "x", "volume/x": "x"})
    upload(on_hub, leftovers.find(on_hub.site, [], [])["paths"], below_base=True)
    assert on_hub.summary["kept"] == [f"{on_hub.root}/.env (secret)", f"{on_hub.root}/volume (a mount)"]
    assert "archive.secrets" in on_hub.findings


@pytest.mark.slow
def test_200_000_files_of_which_half_are_roots(on_shelf):
    for folder, extra in (("whole", []), ("split", ["junk.tmp"])):
        (on_shelf.root / folder).mkdir()
        for name in [*map(str, range(100_000)), *extra]:
            (on_shelf.root / folder / name).touch()
    paths = leftovers.find(on_shelf.site, ["*.tmp"], [])["paths"]
    assert len(paths) == 100_001
    upload(on_shelf, paths, below_base=True)
    assert on_shelf.send()["files"] == 200_000
