"""Buckets, repairs, and archives and backups that stand alone, as a user meets them."""

import json
import shutil
from pathlib import Path

import pytest

from podgate.agent.archive import backups
from podgate.practice.demo_lab import fingerprints
from support import s3
from support.direct import Direct
from support.hub import TOKEN
from support.promoting import write_track
from support.trees import awkward, with_uploader, write
from support.workspace import chat, flow_run_of, until

SECRET = s3.KEYS["aws_secret_access_key"]


def approve(lab, waiting, *more, expect=0):
    return lab("approve", waiting["gate"]["id"], "--by", "ada", *more, expect=expect)


@pytest.fixture
def lab(direct, bucket, tmp_path):
    archives = {"bucket": bucket.archive(), "shelf": {"folder": str(tmp_path / "shelf"), "pod": "here"}}
    direct.env.update(s3.ENV)
    return direct.configure({"here": {"local": True}}, archives=archives, backup="bucket")


def test_retire_to_a_bucket_with_the_keys_of_its_block(served, ssh_pod, bucket, server):
    pod = with_uploader(ssh_pod(), "boto3")
    old = write(awkward(pod.workspace / "old"), {".env": "A=hunter2"})
    before = fingerprints(old)
    served.configure({"pod1": pod.entry()}, archives={"bucket": bucket.archive(region="auto")})
    served.env.update(s3.ENV)
    waiting = served("retire", "old", "--to", "bucket", expect=3)
    assert "archive.secrets" in waiting.codes
    for name in s3.ENV:
        del served.env[name]

    def until_the_ui_shows_it(line, _):
        if line.startswith("GET") and line.endswith("/big.bin") and not shown:
            wanted = {
                "artifacts": {"key": {"any_": ["transfer"]}, "flow_run_id": {"any_": [flow_run_of(waiting)]}}
            }
            shown.extend(until(lambda: server.post("/artifacts/filter", **wanted)))

    shown, bucket.before = [], until_the_ui_shows_it
    done = approve(served, waiting)

    assert "sending and reading back" in shown[0]["description"] and "of 12.0 MB" in shown[0]["description"]
    assert ([path.name for path in old.iterdir()], bucket.get(f"pod1{old}/big.bin")) == (
        [".env"],
        before["big.bin"][2],
    )
    served("restore", done["run"])
    assert fingerprints(old) == before
    records = [file.read_bytes() for file in pod.workspace.glob(".podgate/**/*") if file.is_file()]
    assert SECRET not in str(
        [records, done.out, server.post("/logs/filter"), server.post("/block_documents/filter")]
    )


def test_an_archive_says_what_it_holds_and_gives_back_one_path_with_no_ledger(lab, bucket, tmp_path):
    old = write(lab.root / "old", {"a/Notes.txt": "notes", "a/deep/x.bin": "x", "b/notes.md": "more"})
    run = approve(lab, lab("retire", "old", "--to", "bucket", expect=3))["run"]
    (lab.root / ".podgate/ledger.db").unlink()
    bucket.remove(f"here{old}/b/notes.md")

    found = lab("archive", "find", "notes")
    assert [(one["path"], one["run"], one["pod"], one["there"]) for one in found["files"]] == [
        (f"{old}/a/Notes.txt", run, "here", True),
        (f"{old}/b/notes.md", run, "here", False),
    ]
    nowhere = Direct(write(tmp_path / "nowhere", {"empty": ""}), lab.env)
    (listed,) = nowhere("archive", "ls", bucket.address, "--endpoint", bucket.url)["runs"]
    assert (listed["run"], listed["roots"], listed["files"], listed["bytes"]) == (run, [str(old)], 3, 10)
    assert lab("archive", "ls", "bucket", "*.bin")["count"] == 1
    assert lab("restore", run, "old/typo", expect=2).codes == ["file.missing"]
    lab("restore", run, "old/a/deep", f"{old}/*/N*.txt")
    assert sorted(fingerprints(old)) == ["a", "a/Notes.txt", "a/deep", "a/deep/x.bin"]
    bucket.put(f"podgate-receipts/{run}/other.json", b"{")
    assert lab("archive", "ls", "bucket", expect=1).codes == ["archive.unchecked"]


def test_a_lost_file_is_sent_again_from_a_pod_or_from_another_archive(lab, bucket):
    old = write(lab.root / "old", {"on-pod": "one", "on-shelf": "two", "nowhere": "three"})
    before = fingerprints(old)
    lab("upload", "here:old/on-shelf", "--to", "shelf")
    run = approve(lab, lab("retire", "old", "--to", "bucket", expect=3))["run"]
    write(old, {"on-pod": "one", "nowhere": "other"})
    (
        bucket.remove(f"here{old}/on-pod"),
        bucket.put(f"here{old}/on-shelf", b"tw0"),
        bucket.remove(f"here{old}/nowhere"),
    )
    assert lab("recheck", "bucket", expect=1)["receipts"][0]["lost"] == 3

    first = lab("recheck", "--repair", expect=1)

    assert [(one["lost"], one["repaired"]) for one in first["receipts"]] == [(0, 0), (1, 2)]
    write(old, {"nowhere": "three"})
    assert lab("recheck", "bucket", "--repair").codes == ["archive.damaged"]
    shutil.rmtree(old)
    lab("restore", run)
    assert fingerprints(old) == before


def test_rows_come_from_a_bucket(lab, bucket, tmp_path):
    for name, numbers in {
        "rows/train-0.jsonl": range(20),
        "rows/train-1.jsonl": range(20, 30),
        "rows/test.jsonl": range(30, 35),
    }.items():
        bucket.put(name, "".join(json.dumps(chat(n)) + "\n" for n in numbers).encode())
    check = ("data", "check", "--similarity", "1", "--min-train", "1", "--min-eval", "0")
    for place, rows in {"rows": 30, "rows/train-1.jsonl": 10, "rows/train-*": 30}.items():
        assert lab(*check, f"{bucket.address}/{place}")["splits"]["train"]["rows"] == rows
    assert lab(*check, f"{bucket.address}/row", expect=2).codes == ["file.missing"]
    nowhere = Direct(write(tmp_path / "nowhere", {"empty": ""}), {**lab.env, "AWS_ENDPOINT_URL": bucket.url})
    assert nowhere(*check, f"{bucket.address}/rows/test.jsonl")["splits"]["train"]["rows"] == 5
    made = lab(
        "data", "export", f"{bucket.address}/rows", "--as", "sft", "--name", "rows", "--similarity", "1"
    )
    lab("data", "upload", made["dataset"], "--to", "bucket")
    assert (
        sum(
            len(bucket.get(name).splitlines())
            for name in bucket.names()
            if name.startswith("datasets/") and name.endswith(".jsonl")
        )
        == 35
    )


@pytest.mark.parametrize("to", ["bucket", "shelf", "hub"])
def test_a_deleted_workspace_comes_back_without_its_secrets(lab, bucket, hub, tmp_path, to):
    config = lab.lab().fleet.model_dump(mode="json", include={"archives"}, exclude_defaults=True)
    lab.configure(
        {"here": {"local": True}}, archives={**config["archives"], "hub": hub.archive(prefix="lab")}
    )
    lab.env["HF_TOKEN"], token = TOKEN, "hf_" + "a" * 34
    old = write(lab.root / "old", {"a": "text"})
    run = approve(lab, lab("retire", "old", "--to", "shelf", expect=3))["run"]
    lab("note", run, f"It needed {token}.", "--by", "ada")
    kept = {
        "recipes/mine.yaml": "name: mine",
        ".podgate/datasets/rows/1/train.jsonl": "{}",
        ".podgate/data/1.jsonl": "{}",
    }
    write(lab.root, {**kept, ".env": "A=1", ".podgate/keys/rentals": "key", "leaky.yaml": f"token: {token}"})
    saved, runs = lab("backup", "--to", to), lab("runs")["runs"]
    assert saved["withheld"] == ["leaky.yaml"]
    shutil.rmtree(lab.root)
    lab.root.mkdir()
    address = {
        "bucket": [bucket.address, "--endpoint", bucket.url],
        "shelf": [tmp_path / "shelf"],
        "hub": ["hf://lab/archive/lab", "--endpoint", hub.url],
    }[to]

    assert lab("recover", *address).codes == []

    found = {
        str(file.relative_to(lab.root)): file.read_bytes() for file in lab.root.rglob("*") if file.is_file()
    }
    assert found.keys() == {*kept, "podgate.yaml", ".podgate/ledger.db", ".podgate/.gitignore"}
    assert token.encode() not in b"".join(found.values())
    assert [(one["run"], one["status"]) for one in lab("runs")["runs"]] == [
        (one["run"], one["status"]) for one in runs
    ]
    assert lab.lab().ledger.runs.notes(run)[0].text == "It needed [HUGGING FACE TOKEN]."
    lab("restore", run)
    assert (old / "a").read_text() == "text"
    assert lab("recover", *address, expect=2).codes == ["file.exists"]


def test_backups_share_their_files_mend_them_and_thin_out(tmp_path, monkeypatch):
    monkeypatch.setattr(backups, "LATEST_KEPT", 1)
    paths = {name: str(tmp_path / name) for name in ("same", "changes")}
    spec = {"kind": "folder", "folder": str(tmp_path / "shelf")}

    def save(number, lab="one"):
        write(tmp_path, {"same": "always", "changes": str(number)})
        monkeypatch.setattr(backups, "_stamp", lambda: f"2030010{number}T000000Z")
        return backups.save(spec, lab, "/lab", paths, [])

    assert [save(number)["sent_bytes"] for number in (1, 2, 3)] == [7, 1, 1]
    stored = {file.read_text(): file for file in (tmp_path / "shelf/podgate-backups/one/files").iterdir()}
    assert stored.keys() == {"always", "1", "3"}
    stored["always"].write_text("alwayz")
    with pytest.raises(Exception, match=r"has lost same\. --backup takes another, such as one/20300101T"):
        backups.load(spec, "one/20300103T000000Z", str(tmp_path / "back"))
    backups.load(spec, save(4)["backup"], str(tmp_path / "back"))
    assert (tmp_path / "back/same").read_text() == "always"
    save(5, "two")
    assert list(backups.latest(spec)) == ["one/20300104T000000Z", "two/20300105T000000Z"]


@pytest.mark.slow
def test_a_trainings_checkpoints_and_result_go_to_a_bucket_and_come_back(lab, bucket, model):
    write_track(lab, model, archive="bucket", train={"max_steps": 40, "save_steps": 2, "batch_size": 4})
    done = lab("train", "recipe.yaml", "--confirm-experiment", "--no-rehearsal")
    assert any(".checkpoint-" in one["run"] for one in lab("archive", "ls", "bucket")["runs"])
    weights = Path(done["output"], "adapter_model.safetensors").read_bytes()
    shutil.rmtree(done["output"])
    assert Path(lab("pull", done["run"], "back")["dir"], "adapter_model.safetensors").read_bytes() == weights
    lab("recheck")
