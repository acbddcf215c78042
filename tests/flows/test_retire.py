"""Retire, restore, upload and verify as a user runs them: over SSH, through the gate."""

import os
import shutil
import subprocess
import sys
import threading

import psutil
import pytest

from podgate.practice.demo_lab import fingerprints
from support.hub import REPO, TOKEN
from support.trees import awkward, with_uploader, write
from support.workspace import Workspace, finish, flow_run_of, until


def approve(lab, waiting, *more, expect=0):
    return lab("approve", waiting["gate"]["id"], "--by", "ada", *more, expect=expect)


def test_retire_to_the_hub_and_restore_elsewhere_from_the_archive_alone(
    served, ssh_pod, hub, server, tmp_path
):
    pods = [with_uploader(ssh_pod(name)) for name in ("pod1", "pod2", "pod3")]
    old = awkward(pods[0].workspace / "old")
    write(pods[1].workspace, {"old/a/run.sh": "another", "old/.env": "A=hunter2"})
    before = fingerprints(old)
    served.configure({pod.name: pod.entry() for pod in pods}, archives={"hub": hub.archive(prefix="legacy")})
    served.env["HF_TOKEN"] = TOKEN

    waiting = served("retire", "old", "--to", "hub", expect=3)

    assert waiting["gate"]["choices"] == ["archive-then-delete", "archive-only", "reject"]
    assert set(waiting.codes) == {"archive.secrets", "archive.links", "archive.cache"}
    assert (hub.commits, fingerprints(old)) == ({}, before)
    assert "| old | 1 file, 7 B | 1 file, 9 B |" in server.artifacts(flow_run_of(waiting))["retire-plan"]
    done = approve(served, waiting)
    assert not old.exists()
    assert [path.name for path in (pods[1].workspace / "old").iterdir()] == [".env"]
    assert hub.files[f"legacy/pod2{pods[1].workspace}/old/a/run.sh"] == b"another"
    receipts = {
        pod: b"".join(one.chunks()) for pod, one in served.lab().ledger.receipts.of_run(done["run"]).items()
    }
    assert receipts == {pod: hub.files[done["pods"][pod]["receipt"]] for pod in ("pod1", "pod2")}
    records = [
        file.read_bytes() for pod in pods for file in pod.workspace.glob(".podgate/**/*") if file.is_file()
    ]
    assert TOKEN not in str(
        [records, receipts, done.out, server.post("/logs/filter"), server.post("/block_documents/filter")]
    )

    write(old, {"new": "work"})
    assert server.retry(flow_run_of(done)) == "Completed"
    assert (old / "new").exists()

    fresh = Workspace(tmp_path / "fresh", served.env).configure(
        {"pod3": pods[2].entry()}, archives={"found": hub.archive(prefix="legacy")}
    )
    assert fresh("restore", done["run"], "--onto", "pod3", expect=2).codes == ["call.invalid"]
    fresh("restore", done["run"], "--pods", "pod1", "--onto", "pod3")
    assert fingerprints(pods[2].workspace / "old") == before


def test_retire_to_a_folder_on_the_controller(direct, ssh_pod):
    pod = ssh_pod()
    old = awkward(pod.workspace / "old")
    before = fingerprints(old)
    direct.configure(
        {"pod1": pod.entry(), "here": {"local": True}}, archives={"shelf": {"folder": "shelf", "pod": "here"}}
    )

    copied = approve(direct, direct("retire", old, "--to", "shelf", expect=3), "--choice", "archive-only")
    assert fingerprints(old) == before
    assert (direct.root / f"shelf/pod1{old}/big.bin").read_bytes() == before["big.bin"][2]
    assert copied["pods"]["pod1"]["sent_bytes"] > 6_000_000

    waiting = direct("retire", old, "--to", "shelf", expect=3)
    (old / "odd/late").touch()
    void = approve(direct, waiting, expect=1)
    assert (void["status"], void.codes) == ("failed", ["retire.changed", "gate.void"])
    assert str(old / "odd/late") in void["findings"][0]["message"]
    (old / "odd/late").unlink()

    before = fingerprints(old)
    done = approve(direct, direct("retire", old, "--to", "shelf", expect=3))
    assert (old.exists(), done["pods"]["pod1"]["sent_bytes"]) == (False, 0)
    direct("restore", done["run"])
    assert fingerprints(old) == before


def test_a_failed_proof_deletes_nothing_on_that_pod_and_a_late_file_stays(direct, ssh_pod, hub):
    bad, good = (with_uploader(ssh_pod(name)) for name in ("bad", "good"))
    write(bad.workspace, {"old/fine": "1", "old/damaged.bin": bytes(20_000), "old/__pycache__/a.pyc": "2"})
    write(good.workspace, {"old/a/fine": "3", "old/b/fine": "4"})
    hub.corrupts, hub.before_commit = ["damaged.bin"], (good.workspace / "old/b/late").touch
    direct.configure({"bad": bad.entry(), "good": good.entry()}, archives={"hub": hub.archive()})
    direct.env["HF_TOKEN"] = TOKEN
    before = fingerprints(bad.workspace / "old")

    reply = approve(direct, direct("retire", "old", "--to", "hub", expect=3), expect=1)

    assert (reply["status"], [(f["pod"], f["code"]) for f in reply["findings"]]) == (
        "failed",
        [("bad", "retire.failed"), ("good", "retire.changed")],
    )
    assert "old/b/late (appeared" in reply["findings"][1]["message"]
    assert fingerprints(bad.workspace / "old") == before
    assert list(fingerprints(good.workspace / "old")) == ["b", "b/late"]


@pytest.mark.slow
def test_a_shared_volume_is_planned_once_and_what_is_in_use_is_refused(direct, ssh_pod):
    first, second = ssh_pod("first"), ssh_pod("second")
    old = write(first.workspace / "old", {"a": "1"})
    pods = {"first": first.entry(), "second": {**second.entry(), "workspace": str(first.workspace)}}
    direct.configure(pods, archives={"shelf": {"folder": "{workspace}/shelf"}})
    with (old / "a").open() as held, subprocess.Popen(["sleep", "600"], stdin=held) as process:
        refused = direct("retire", "old", "--to", "shelf", expect=1)
        process.kill()
    assert (refused["status"], set(refused.codes)) == ("blocked", {"retire.in_use"})
    assert direct("retire", "*", "--to", "shelf", expect=1).codes == ["retire.refused"] * 2
    waiting = direct("retire", "old", "--to", "shelf", expect=3)
    assert (list(waiting["plan"]["inputs"]["inventories"]), waiting.codes) == (
        ["first"],
        ["archive.same_disk"],
    )
    assert direct("retire", "nothing", "--to", "shelf").codes == ["retire.no_match"]


def test_upload_and_verify(served, hub):
    pod = next(iter(served.lab().fleet.pods))
    folder = write(served.root / "model", {"config.json": "{}", "weights.bin": bytes(20_000)})
    served.configure({pod: {"local": True}}, archives={"hub": hub.archive(prefix="legacy")})
    served.env["HF_TOKEN"] = TOKEN
    hub.commit({})
    assert served("verify", f"{pod}:model", "--against", f"hf://{REPO}", expect=1).codes == [
        "verify.empty",
        "verify.missing",
    ]

    served("upload", f"{pod}:model", "--to", "hub", "--as", "models/v1")

    assert served("verify", f"{pod}:{folder}", "--against", "hub")["counts"]["same"] == 2
    first = hub.head
    hub.commit({"legacy/models/v1/weights.bin": b"1" + bytes(19_999), "legacy/models/v1/more": b""})
    served("verify", f"{pod}:model", "--against", f"hf://{REPO}@{first}/legacy/models/v1")
    (folder / "notes").touch()
    found = served("verify", f"{pod}:model", "--against", "hub/models/v1", expect=1)
    assert (found["missing"], found["different"], found["extra"]) == (["notes"], ["weights.bin"], ["more"])

    hub.private = False
    assert served("upload", f"{pod}:model", "--to", "hub", expect=3).codes == ["archive.public"]


@pytest.mark.slow
def test_work_on_the_hub_outlives_the_command_and_sshd(served, ssh_pod, hub):
    """The uploader's environment is installed for real here."""
    index = {name: value for name, value in os.environ.items() if name.startswith(("PIP_", "UV_"))}
    pod = ssh_pod(env={"PIP_NO_INDEX": "0", "UV_OFFLINE": "0", **index})
    old = write(pod.workspace / "old", {"a": "1"})
    served.configure({"pod1": pod.entry()}, archives={"hub": hub.archive()})
    served.env["HF_TOKEN"] = TOKEN
    waiting = served("retire", "old", "--to", "hub", expect=3)
    reached, go_on = threading.Event(), threading.Event()
    hub.before_commit = lambda: (reached.set(), go_on.wait())

    cli = served.spawn("approve", waiting["gate"]["id"], "--by", "ada")
    assert reached.wait(240)
    assert not any(
        TOKEN in " ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])
    )
    cli.kill()
    cli.communicate()
    pod.stop()
    go_on.set()
    until(lambda: len(hub.received) == 2)
    assert old.exists()
    pod.start()

    assert served("attach", waiting["run"])["status"] == "done"
    assert (old.exists(), len(hub.received)) == (False, 2)


@pytest.mark.slow
def test_a_copy_between_pods_survives_a_restart_of_either(direct, ssh_pod):
    source, holder = ssh_pod("source"), ssh_pod("holder")
    old = write(source.workspace / "old", {f"{n}.bin": os.urandom(40_000_000) for n in range(4)})
    before = fingerprints(old)
    archives = {"shelf": {"folder": "{workspace}/shelf", "pod": "holder"}}
    direct.configure({"source": source.entry(), "holder": holder.entry()}, archives=archives)
    waiting = direct("retire", "old", "--to", "shelf", "--pods", "source", expect=3)
    cli = direct.spawn("approve", waiting["gate"]["id"], "--by", "ada", "--json")
    for number, pod in enumerate((source, holder)):
        until((holder.workspace / f"shelf/source{old}/{number}.bin").exists)
        pod.start()
    assert finish(cli)["status"] == "done"
    direct("restore", waiting["run"])
    assert fingerprints(old) == before


@pytest.mark.slow
def test_verify_against_a_real_model_on_the_hub(direct):
    direct.configure().env.pop("HF_HUB_OFFLINE")
    name = "distilbert/distilgpt2"
    wanted = ["config.json", "vocab.json", "merges.txt", "model.safetensors"]
    download = f"import huggingface_hub as h; print(h.snapshot_download({name!r}, allow_patterns={wanted}))"
    snapshot = subprocess.check_output([sys.executable, "-c", download], env=direct.env, text=True).strip()
    copy = shutil.copytree(snapshot, direct.root / "model")
    assert direct("verify", "here:model", "--against", f"hf://{name}")["counts"]["same"] == len(wanted)
    with open(copy / "model.safetensors", "r+b") as weights:
        weights.seek(100_000_000)
        byte = weights.read(1)[0]
        weights.seek(100_000_000)
        weights.write(bytes([byte ^ 1]))
    for proof in ("read", "listing"):
        reply = direct("verify", "here:model", "--against", f"hf://{name}", "--proof", proof, expect=1)
        assert reply["different"] == ["model.safetensors"]
