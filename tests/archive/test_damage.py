"""What once left a user unable to finish, on every kind of archive."""

import json
import os
import shutil
import subprocess

import pytest

from podgate.agent.archive import backups, courier, holes, records
from podgate.agent.archive.receipts import on_pod
from podgate.agent.archive.store import MARKER
from podgate.archive import tables
from podgate.practice.demo_lab import fingerprints
from support.trees import write

SWARM = {f"logs/{n}.txt": f"line {n:03}" for n in range(30)}


@pytest.fixture(autouse=True)
def few_are_a_swarm(monkeypatch):
    monkeypatch.setattr(courier, "SWARM", {True: 10, False: 10})


def only(behind, ending):
    (name,) = [name for name in behind.names() if name.endswith(ending) and "receipts" not in name]
    return name


def sparse(path, size=50 << 20):
    with open(path, "wb") as file:
        for start in (5000, size // 2):
            file.seek(start)
            file.write(b"data" * 3000)
        file.truncate(size)
    assert path.stat().st_blocks < 200, "the tests' disk keeps no holes"
    return path


@pytest.mark.parametrize("ending", [".tar", ".json"])
def test_a_damaged_pack_is_reported_and_its_files_are_sent_again(pod, behind, ending):
    old = write(pod.root / "old", SWARM)
    before = fingerprints(old)
    pod.plan("old")
    pod.send()
    first, name = pod.folder, only(behind, ending)
    behind.put(
        name,
        damaged := behind.get(name)
        .replace(b"line 007", b"line 0O7")
        .replace(b"/7.txt", b"/7.txT", ending == ".json"),
    )

    assert pod.retire("old")["stayed"] == {}

    assert (pod.sent["damaged"], behind.get(name)) == ({"to": [name]}, damaged)
    assert pod.sent["sent_bytes"] == 8 * (1 if ending == ".tar" else 30)
    for folder in (pod.folder, first):
        pod.folder = folder
        assert (pod.recheck()["lost"], pod.restore()["failed"], fingerprints(old)) == ([], {}, before)
        shutil.rmtree(old)


def test_a_pack_that_is_damaged_whole_gets_a_twin_of_another_name(pod, behind):
    write(pod.root / "old", SWARM)
    pod.plan("old")
    pod.send()
    behind.put(name := only(behind, ".tar"), bytes(len(behind.get(name))))
    assert len(pod.recheck()["lost"]) == 30
    assert (pod.retire("old")["files"], pod.restore()["failed"]) == (30, {})


def test_no_name_or_content_is_taken_for_podgates_own(pod, behind, monkeypatch):
    write(pod.root / "first", SWARM)
    pod.retire("first")
    monkeypatch.setattr(courier, "SWARM", {True: 100, False: 100})
    real = {os.path.basename(name): behind.get(name) for name in behind.names() if "podgate-packs" in name}
    temporary = f".podgate-{'0' * 32}.tmp"
    mine = {"podgate-packs/a.tar": "a", "podgate-packs/a.json": "b", "podgate-receipts/run/pod1.json": "c"}
    mine |= {f"podgate-packs/{name}": content for name, content in real.items()}
    mine |= {".podgate-x.tmp": "d", temporary: "e", f"x/{temporary}/inside": "f", f"y/{MARKER}": "mine"}
    old = write(pod.root / "old", mine)
    before = fingerprints(old)
    pod.plan("old/podgate-receipts", retire=False, base="podgate-receipts")
    pod.send()

    assert (pod.retire("old")["stayed"], pod.sent["damaged"]) == ({}, {})

    assert [name for name in behind.names() if "/old/" in name or "/run/" in name] == []
    assert (pod.restore()["failed"], fingerprints(old), pod.verify("old")["same"]) == ({}, before, len(mine))


def test_such_files_that_an_earlier_release_left_loose_are_the_users(pod, behind):
    write(pod.root / "first", SWARM)
    pod.retire("first")
    real = {os.path.basename(name): behind.get(name) for name in behind.names() if "podgate-packs" in name}
    mine = {
        f"podgate-packs/{name}": content for name, content in {"a.tar": b"a", "a.json": b"b", **real}.items()
    }
    for name, content in mine.items():
        behind.put(os.path.join(pod.specs["to"]["prefix"], "copy", name), content)
    write(pod.root / "copy", mine)
    found = pod.verify("copy", "copy")
    assert (found["same"], found["missing"], found["extra"]) == (4, [], [])


def test_holes_take_no_room_in_the_archive_or_afterwards_and_tar_knows_them(pod, behind, tmp_path):
    old = write(pod.root / "old", {"plain": "text"})
    sparse(old / "image"), (old / "nothing").touch(), os.truncate(old / "nothing", 3 << 20)
    before = fingerprints(old)
    pod.retire("old")
    assert pod.sent["sent_bytes"] == pod.summary["sends"]["to"] < 40_000
    assert (pod.restore()["failed"], fingerprints(old)) == ({}, before)
    copies = tmp_path / "shelf"
    if pod.specs["to"]["kind"] != "folder":
        assert sum(len(behind.get(name)) for name in behind.names()) < 60_000
        copies.mkdir()
        subprocess.run(["tar", "-x", "-C", copies], input=behind.get(only(behind, ".tar")), check=True)
    for name in ("image", "nothing"):
        (copy,) = copies.rglob(name)
        assert copy.read_bytes() == (old / name).read_bytes()
        assert max(copy.stat().st_blocks, (old / name).stat().st_blocks) < 200


def test_wrong_extents_fail_the_proof(on_s3, monkeypatch):
    sparse(write(on_s3.root / "old", {"plain": "text"}) / "image")
    monkeypatch.setattr(
        holes, "extents_of", lambda entry: [[0, 4096], [entry.size, 0]] if entry.size > 9 else None
    )
    on_s3.plan("old")
    with pytest.raises(Exception, match="does not have the bytes of 1"):
        on_s3.send()


def test_a_plans_sums_add_up_and_every_step_counts_the_same_files(on_s3):
    old = write(on_s3.root / "old", {"a/text": "text", "a/twice": bytes(30_000), "b/held": bytes(7000)})
    sparse(old / "b/image", 5_000_000), (old / "b/link").symlink_to("held")
    os.link(old / "a/twice", old / "b/twice"), os.link(old / "b/held", on_s3.root / "stays")
    freed = sum(512 * (old / name).stat().st_blocks for name in ("a/text", "a/twice", "b/image"))

    deleted = on_s3.retire("old/*")

    space = on_s3.summary["space"]
    assert freed == on_s3.summary["freed"] == 5_067_004 + space["blocks"] - space["holes"] - space["linked"]
    _, section = tables.plan_sections(True, {"pod1": on_s3.summary}, "bucket", "read")
    assert (section.heading, section.rows[-1]) == (
        f"pod1: frees {tables.size(freed)}",
        ["In all", "6 files, 5.1 MB"],
    )
    assert section.lines[-1] == (
        "Freed: the 5.1 MB that go, plus 6.9 kB for whole blocks, "
        "less 5.0 MB of holes or compression, less 37.0 kB shared by hard links."
    )
    assert (
        on_s3.sent["files"],
        deleted["files"],
        on_s3.restore()["files"],
        on_s3.verify("old/b")["same"],
    ) == (6, 6, 6, 4)


def test_several_windows_give_one_receipt_in_order(pod, monkeypatch):
    monkeypatch.setattr(records, "WINDOW", 7)
    old = write(pod.root / "old", SWARM)
    os.link(old / "logs/0.txt", old / "z-again")
    before, planned = fingerprints(old), list(pod.plan("old"))
    pod.send(), pod.delete()
    entries = json.loads(b"".join(on_pod(pod.folder).chunks()))["entries"]
    assert [
        os.path.relpath(entry["path"], pod.root) for entry in entries if entry["kind"] == "file"
    ] == planned
    assert len({entry["pack"] for entry in entries if "pack" in entry}) == 5
    assert (pod.restore()["failed"], fingerprints(old)) == ({}, before)
    assert (old / "z-again").samefile(old / "logs/0.txt")


def test_no_retirement_relies_on_a_backups_files(pod):
    old = write(pod.root / "old", {"rows": "the same rows"})
    backups.save(pod.specs["to"], "lab", "/lab", {"rows": str(old / "rows")}, [])
    assert pod.plan("old") == {"old/rows": "archive"}
