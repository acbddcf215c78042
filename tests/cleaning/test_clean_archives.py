import os
import time

import pytest

from podgate.agent.archive.receipts import Receipt
from podgate.agent.archive.records import dump
from support import s3
from support.hub import TOKEN
from support.trees import write

ONLY = ("--archives", "to")


@pytest.fixture(autouse=True)
def keys(lab, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    for name, value in {**s3.ENV, "HF_TOKEN": TOKEN, "HF_HUB_OFFLINE": "0"}.items():
        monkeypatch.setenv(name, value)
        lab.env[name] = value


@pytest.fixture
def shelf(lab, tmp_path):
    folder = {"folder": str(tmp_path / "shelf")}
    lab.set_up({"kind": "folder", **folder}, to=folder)
    return tmp_path / "shelf"


def receipts(lab):
    return [name.partition(".")[2] or name for name, _ in lab.lab().ledger.receipts.names()]


def weights(names):
    return sorted(name.split("/")[-2] for name in map(str, names) if name.endswith("/weights.bin"))


def test_old_checkpoints_go_from_the_hub_with_their_receipts_and_packs(lab, hub):
    archive = hub.archive(prefix="lab")
    lab.set_up({"kind": "hub", "token": TOKEN, **archive}, to=archive)
    run = lab.train(1, fails=True)
    for step in (1, 2):
        lab.checkpoint(run, step, "to", **{"odd#name": f"packed {step}"})
    assert sum(name.endswith(".tar") for name in hub.files) == 2

    waiting = lab.plan(*ONLY)
    assert "history keeps the bytes" in waiting.out
    lab.approve(waiting)
    assert weights(hub.files) == receipts(lab) == ["checkpoint-2-attempt-1"]
    assert sum("podgate-packs" in name for name in hub.files) == 2
    assert not any("checkpoint-1" in name for name in hub.files)


def test_files_stay_for_a_receipt_that_only_the_archive_has_and_an_unreadable_one_blocks(lab, shelf):
    run = lab.train(1, fails=True)
    first, *_ = [lab.checkpoint(run, step, "to") for step in (1, 2)]
    write(lab.own.parent, {"mine/same.bin": (first / "weights.bin").read_text()})
    retired = lab.approve(lab("retire", "mine", "--to", "to", expect=3))["run"]
    (file,) = shelf.glob(f"podgate-receipts/{retired}/*")
    assert any("checkpoint-1" in entry.name for entry in Receipt.at(str(file)))
    lab.lab().ledger.receipts.forget(retired, lab.pod)
    text = file.read_bytes()

    file.write_bytes(text[:-20])
    assert retired in lab.plan(*ONLY, expect=1).errors["clean.unknown"]
    file.write_bytes(text)
    lab.clean(*ONLY, "--discard", run)
    assert (weights(shelf.rglob("*")), receipts(lab)) == (["checkpoint-1-attempt-1"], [])
    lab("restore", retired, "--into", "back")
    assert (lab.own.parent / "back/mine/same.bin").read_text() == f"{run} 1"
    assert lab("restore", f"{run}.checkpoint-2-attempt-1", expect=2).codes == ["run.unknown"]


def test_a_pack_stays_for_one_member_and_a_damaged_last_checkpoint_spares_the_one_before(lab, shelf):
    run = lab.train(1, fails=True)
    for step in (1, 2, 3):
        lab.checkpoint(run, step, "to", **({"podgate-packs/x": "packed"} if step == 1 else {}))
    next(shelf.glob("**/checkpoint-3-attempt-1/weights.bin")).write_text("rot")
    first = Receipt.at(str(next(shelf.glob("podgate-receipts/*checkpoint-1*/*"))))
    member = [entry.but(pack="") for entry in first if entry.pack]
    write(shelf, {"other/podgate-receipts/backup-1/pod.json": b"".join(dump(first.head, member))})
    old, new, backup = (f"{top}/.podgate-{'0' * 32}.tmp" for top in ("a", "b", "podgate-backups"))
    write(shelf, dict.fromkeys([old, new, backup], "half"))
    for name in (old, backup):
        os.utime(shelf / name, (0, time.time() - 3 * 86400))

    lab.clean(*ONLY)
    assert weights(shelf.rglob("*")) == receipts(lab) == ["checkpoint-2-attempt-1", "checkpoint-3-attempt-1"]
    assert len(list(shelf.glob("podgate-packs/*"))) == 2
    assert [(shelf / name).exists() for name in (old, new, backup)] == [False, True, True]


def test_no_receipt_lists_a_file_as_it_goes_and_a_cleaning_that_broke_off_goes_on(lab, bucket):
    lab.set_up(bucket.spec(), to=bucket.archive())
    run, listed = lab.train(1, fails=True), []
    for step in (1, 2):
        lab.checkpoint(run, step, "to")

    def refuse(line, _):
        if line.startswith("DELETE") and "weights.bin" in line:
            in_archive = [name for name in bucket.names() if "podgate-receipts" in name]
            listed.append([name for name in (*receipts(lab), *in_archive) if "checkpoint-1" in name])
            return 400
        return None

    waiting, bucket.before = lab.plan(*ONLY), refuse
    assert "clean.failed" in lab.approve(waiting, expect=1).codes
    assert (listed, len(weights(bucket.names()))) == ([[]], 2)
    bucket.before = lambda *_: None
    assert lab.retry(waiting["run"]) == "done"
    assert weights(bucket.names()) == ["checkpoint-2-attempt-1"]


def test_a_waiting_retirement_holds_its_archive(lab, shelf):
    run = lab.train(1, fails=True)
    for step in (1, 2):
        lab.checkpoint(run, step, "to")
    write(lab.own.parent, {"mine/x": "x"})
    retiring = lab("retire", "mine", "--to", "to", expect=3)["run"]
    words = lab.text("clean", "--older-than", "0", *ONLY).out.split()
    assert f"{retiring} is waiting" in " ".join(words)
    assert len(receipts(lab)) == 2
