import io
import json
import mmap
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from podgate.agent.archive import deleting, folder
from podgate.agent.protocol import AgentError
from podgate.practice.demo_lab import fingerprints
from podgate.uploader import hub as hub_store
from support.hub import REPO, TOKEN
from support.trees import awkward, write


def rewrite(path):
    """Other bytes, with the size and time of the old ones."""
    status = path.stat()
    path.write_bytes(path.read_bytes().swapcase())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_everything_comes_back(pod):
    old = awkward(pod.root / "old")
    before, outside, root_time = fingerprints(old), fingerprints(pod.root / "outside"), old.stat().st_mtime_ns
    assert pod.retire("old")["stayed"] == {}
    assert not os.path.lexists(old)
    assert fingerprints(pod.root / "outside") == outside
    assert pod.delete()["stayed"] == {}
    for _ in range(2):
        assert pod.restore()["failed"] == {}
        assert (fingerprints(old), old.stat().st_mtime_ns) == (before, root_time)
    assert (old / "big.bin").samefile(old / "a/big-again.bin")
    found = pod.verify("old")
    assert (found["missing"], found["different"], found["extra"], found["same"]) == ([], [], [], 22)


def test_restore_overwrites_nothing_and_follows_no_link(pod):
    old = write(pod.root / "old", {"a": "old a", "b": "old b", "sub/c": "old c"})
    pod.retire("old")
    write(old, {"a": "new a"})
    (pod.root / "trap").mkdir()
    (old / "sub").symlink_to(pod.root / "trap")
    assert set(pod.restore()["failed"]) == {str(old / name) for name in ("a", "sub", "sub/c")}
    assert ((old / "a").read_text(), (old / "b").read_text(), list((pod.root / "trap").iterdir())) == (
        "new a",
        "old b",
        [],
    )
    assert pod.restore(into=str(pod.root / "beside"))["failed"] == {}
    assert (pod.root / "beside/old/a").read_text() == "old a"


def test_a_receipt_cannot_write_outside_its_roots(on_shelf):
    write(on_shelf.root, {"old/a": "a"})
    on_shelf.retire("old")
    receipt = Path(on_shelf.folder, "receipt.json")
    receipt.write_text(receipt.read_text().replace('/old/a", "kind', '/old/../../a", "kind'))
    with pytest.raises(AgentError, match="not below one of its roots"):
        on_shelf.restore()


@pytest.mark.parametrize("when", ["before the copy", "after the proof"])
def test_what_changed_or_appeared_stays_with_its_folders(on_shelf, when):
    old = write(
        on_shelf.root / "old",
        dict.fromkeys(["a/edited", "b/linked", "c/same", "d/swapped/x", "e/x.tmp", "f/x"], "text"),
    )
    os.link(old / "b/linked", on_shelf.root / "sibling")
    decoy = write(on_shelf.root / "decoy", {"x": "text"})
    shutil.copystat(old / "d/swapped/x", decoy / "x")
    on_shelf.plan("old", discard=["*.tmp"])
    if when == "after the proof":
        on_shelf.send()
        rewrite(old / "b/linked")
    rewrite(old / "a/edited")
    (old / "e/x.tmp").write_text("now it matters")
    (old / "f/new").touch()
    shutil.rmtree(old / "d/swapped")
    (old / "d/swapped").symlink_to(decoy)
    if when == "before the copy":
        on_shelf.send()

    stayed = {os.path.relpath(path, old) for path in on_shelf.delete()["stayed"]}

    linked = {"b/linked"} if when == "after the proof" else set()
    assert stayed == {"a/edited", "e/x.tmp", "f/new", "d/swapped", "d/swapped/x", *linked}
    assert sorted(path.name for path in old.iterdir()) == ["a", *("b" * len(linked)), "d", "e", "f"]
    assert ((old / "a/edited").read_text(), (decoy / "x").read_text()) == ("TEXT", "text")


def test_a_change_that_leaves_no_trace_in_the_status(on_shelf):
    old = write(on_shelf.root / "old", {"mapped": "text"})
    with open(old / "mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0:1] = b"T"
        on_shelf.plan("old")
        on_shelf.send()
        memory[1:2] = b"E"
        assert list(on_shelf.delete()["stayed"]) == [str(old / "mapped")]


def test_a_file_is_never_its_own_proof(on_shelf, tmp_path):
    old = write(on_shelf.root / "old", {"a": "text"})
    folder.mark(str(tmp_path / "shelf"), writing=True)
    os.link(old / "a", tmp_path / "shelf/hard")
    (tmp_path / "shelf/soft").symlink_to(old / "a")
    assert on_shelf.plan("old") == {"old/a": "archive"}
    (tmp_path / f"shelf/pod1{old}").mkdir(parents=True)
    (tmp_path / f"shelf/pod1{old}/a").symlink_to(old / "a")
    with pytest.raises(AgentError, match="does not have the bytes"):
        on_shelf.send()


@pytest.mark.parametrize("lost", ["shelf/pod1", "shelf/podgate-receipts", "the pod's receipt"])
def test_nothing_is_deleted_without_archive_and_receipt(on_shelf, tmp_path, lost):
    old = write(on_shelf.root / "old", {"a": "text"})
    on_shelf.plan("old")
    on_shelf.send()
    shutil.rmtree(tmp_path / lost) if "/" in lost else Path(on_shelf.folder, "receipt.json").write_text("{}")
    with pytest.raises(AgentError):
        on_shelf.delete()
    assert (old / "a").exists()


@pytest.mark.parametrize(
    ("fault", "glob"),
    [
        ("drops", "big.bin"),
        ("corrupts", "big.bin"),
        ("corrupts", "small"),
        ("drops", "*.tar"),
        ("drops", "pod1.json"),
        ("corrupts", "pod1.json"),
    ],
)
def test_a_hub_that_loses_or_damages_a_file_gives_no_receipt(on_hub, hub, fault, glob):
    write(on_hub.root / "old", {"big.bin": bytes(50_000), "small": "x", "odd\nname": "y"})
    setattr(hub, fault, [glob])
    on_hub.plan("old")
    with pytest.raises(AgentError):
        on_hub.send()
    assert not Path(on_hub.folder, "receipt.json").exists()


def test_a_listing_proof_trusts_the_hub_and_says_so(on_hub, hub):
    write(on_hub.root / "old", {"big.bin": bytes(50_000), "small": "x"})
    hub.corrupts = ["big.bin"]
    on_hub.plan("old")
    name = on_hub.send(proof="listing")["receipt_name"]
    assert json.loads(hub.files[name])["proof"] == "listing"
    assert (on_hub.verify("old", by_listing=True)["different"], on_hub.verify("old")["different"]) == (
        [],
        ["big.bin"],
    )
    on_hub.delete()
    assert list(on_hub.restore()["failed"].values()) == ["the archive's bytes are not those in the receipt"]
    assert [path.name for path in (on_hub.root / "old").iterdir()] == ["small"]


def test_throttling_errors_a_gitignore_and_a_broken_download_are_got_past(on_hub, hub):
    old = write(on_hub.root / "old", {"big.bin": os.urandom(5_000_000), "train.log": "ignored"})
    before = fingerprints(old)
    hub.commit({".gitignore": b"*.log"})
    hub.faults = [
        ("/commit/", 429),
        ("/commit/", 503),
        ("/tree/", 429),
        ("/resolve/", 500),
        ("/revision/", 502),
    ]
    hub.breaks_off = 1
    assert on_hub.retire("old")["stayed"] == {}
    assert (hub.faults, hub.breaks_off) == ([], 0)
    on_hub.restore()
    assert fingerprints(old) == before


def test_a_swarm_is_packed_and_a_model_stays_loadable(on_hub, hub, model, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    old = write(on_hub.root / "old", {f"logs/{n}.txt": str(n) for n in range(500)})
    shutil.copytree(model, old / "model")
    write(old, {f"shards/{n}.bin": bytes([n]) * (1 << 20) for n in range(101)})
    on_hub.retire("old")

    assert hub.private is True
    (pack,) = [content for path, content in hub.files.items() if path.endswith(".tar")]
    with tarfile.open(fileobj=io.BytesIO(pack)) as tar:
        assert tar.extractfile(f"legacy/pod1{old}/logs/499.txt").read() == b"499"
    assert len(hub.commits) == 4  # The repo's first, two for the files, and the receipt's.
    place = f"legacy/pod1{old}/model/"
    copy = write(
        tmp_path / "copy",
        {path[len(place) :]: content for path, content in hub.files.items() if path.startswith(place)},
    )
    assert fingerprints(copy).keys() == fingerprints(model).keys()
    assert AutoModelForCausalLM.from_pretrained(copy).config.vocab_size >= len(
        AutoTokenizer.from_pretrained(copy)
    )


def test_a_rerun_sends_only_what_is_missing_into_the_same_place(on_hub, hub):
    old = write(
        on_hub.root / "old", {"config.json": "{}", "a.bin": "a" * 20_000, "b.bin": "b" * 20_000, "odd\n": "z"}
    )
    hub.drops = ["b.bin"]
    on_hub.plan("old")
    with pytest.raises(AgentError):
        on_hub.send()
    hub.drops, hub.received = (), []
    assert [path for path, fate in on_hub.plan("old").items() if fate == "archive"] == ["old/b.bin"]
    assert hub.received == []
    sent = on_hub.send()
    assert hub.received == [f"legacy/pod1{old}/b.bin", sent["receipt_name"]]


def test_an_earlier_retirement_is_never_overwritten(pod):
    old = write(pod.root / "old", {"a": "first"})
    pod.retire("old")
    first = pod.folder
    write(old, {"a": "later"})
    pod.retire("old")
    assert pod.summary["roots"][0]["base"].endswith(f"pod1+2{old}")
    pod.folder = first
    pod.restore()
    assert (old / "a").read_text() == "first"


def test_an_earlier_upload_counts_by_content_and_a_model_only_whole(pod, model):
    old = write(
        pod.root / "old",
        {"data/small": "s", "data/big": bytes(20_000), "data/odd\n": "odd", "data/edited": "one"},
    )
    shutil.copytree(model, old / "uploaded")
    shutil.copytree(model, old / "sister")
    (old / "sister/model.safetensors").write_bytes(b"other weights")
    for name in ("data", "uploaded"):
        pod.plan(f"old/{name}", retire=False, base=f"by-hand/{name}")
        pod.send()
    (old / "data/edited").write_text("two")
    before = fingerprints(old)

    pod.plan("old/data", retire=False, base="by-hand/data")
    assert "by-hand/data/edited" in pod.findings["upload.conflict"]
    fates = pod.plan("old")

    assert {path for path, fate in fates.items() if fate == "archive"} == {
        "old/data/edited",
        *(f"old/sister/{f.name}" for f in model.iterdir()),
    }
    pod.send()
    pod.delete()
    assert pod.restore()["failed"] == {}
    assert fingerprints(old) == before


def test_verify_lists_what_differs_whatever_the_names_say(on_hub, hub):
    hub.commit(
        {
            "m/same": b"1",
            "m/small": b"2",
            "m/big": bytes(20_000),
            "m/longer": b"12",
            "m/extra": b"",
            "m2/x": b"",
        }
    )
    write(
        on_hub.root / "m",
        {"same": "1", "small": "3", "big": b"1" + bytes(19_999), "longer": "1", "only/here": ""},
    )
    on_hub.specs["to"]["prefix"] = ""
    for by_listing in (False, True):
        found = on_hub.verify("m", "m", by_listing)
        assert (found["missing"], found["different"], found["extra"]) == (
            ["only/here"],
            ["big", "longer", "small"],
            ["extra"],
        )


def test_a_wrong_token_and_a_hub_that_stays_down_are_named(on_hub, hub, monkeypatch):
    write(on_hub.root, {"old/a": "a"})
    on_hub.specs["to"]["token"] = "hf_wrong"
    on_hub.plan("old")
    with pytest.raises(AgentError, match=f"{REPO}: 401.*Set HF_TOKEN"):
        on_hub.send()
    on_hub.specs["to"]["token"] = TOKEN
    monkeypatch.setitem(hub_store.PATIENCE_SECONDS, "failing", 0)
    hub.faults = [("/commit/", 500)] * 9
    with pytest.raises(AgentError, match="500 Try later"):
        on_hub.send()


def test_verify_names_links_whose_files_are_not_archived_and_finds_a_file_elsewhere(pod):
    write(pod.root, {"blob": "weights", "first/shared": "same", "second/shared": "same"})
    (pod.root / "second/model.bin").symlink_to(pod.root / "blob")
    for name in ("first", "second"):
        pod.plan(name)
        pod.send()
    found = pod.verify("second")
    assert (found["links"], found["missing"], found["different"]) == (["model.bin"], [], [])


def test_a_late_deletion_reads_the_archive_again(on_shelf, tmp_path, monkeypatch):
    old = write(on_shelf.root / "old", {"a.txt": "some text", "b.txt": "more text"})
    on_shelf.plan("old")
    on_shelf.send()
    monkeypatch.setattr(deleting, "FRESH_SECONDS", 0)
    copy = tmp_path / f"shelf/pod1{old}/b.txt"
    rewrite(copy)
    with pytest.raises(AgentError, match=r"no longer has .*b\.txt"):
        on_shelf.delete()
    assert sorted(os.listdir(old)) == ["a.txt", "b.txt"]
    rewrite(copy)
    assert on_shelf.delete()["files"] == 2


def test_a_file_that_was_replaced_on_the_hub_after_its_proof_stops_the_deletion(on_hub, hub):
    old = write(on_hub.root / "old", {"weights.bin": b"a" * 3_000_000})
    on_hub.plan("old")
    on_hub.send()
    hub.commit({f"legacy/pod1{old}/weights.bin": b"b" * 3_000_000})
    with pytest.raises(AgentError, match="no longer has"):
        on_hub.delete()
    assert os.listdir(old) == ["weights.bin"]
