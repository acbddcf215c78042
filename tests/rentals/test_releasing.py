"""A disk is given back only when all that was on it is proven or discarded."""

import pytest

from support.hub import TOKEN
from support.runs import commit_script, script_recipe, started
from support.trees import with_uploader, write
from support.workspace import finish, until


def test_what_is_only_there_is_archived_or_discarded_by_name(cloud):
    lab = cloud()
    lab.rent()
    there = write(
        lab.machine.workspace, {"results/a.bin": "1", "results/scratch.tmp": "2", "code/notes": "3"}
    )
    commit_script(there / "code")
    waiting = lab.podgate("release", "box", "--discard", "*.tmp", expect=3)
    assert "results/scratch.tmp" in lab.podgate.text("show", waiting["run"]).out
    (there / "late").touch()
    assert list(lab.podgate("approve", waiting["run"], "--by", "ada", expect=1).errors) == ["gate.void"]

    released = lab.approved("release", "box", "--discard", "*.tmp")

    assert lab.own == []
    lab.podgate("restore", released["run"], "--onto", "home", "--into", "back")
    back = lab.podgate.root / "back"
    assert [(back / name).exists() for name in ("results/a.bin", "late", "code/notes", "code/.git/HEAD")] == [
        True
    ] * 4
    assert not (back / "results/scratch.tmp").exists()


def test_with_no_archive_off_the_pod_it_stays(cloud):
    lab = cloud(archives={"own": {"folder": "{workspace}/own"}})
    lab.rent()
    write(lab.machine.workspace, {"only": "copy"})
    assert "only" in lab.podgate("release", "box", expect=1).errors["release.no_archive"]
    assert lab.podgate("release", "box", "--to", "own", expect=2).codes == ["release.no_archive"]
    lab.podgate("pods", "stop", "box")
    assert lab.approved("release", "box", "--discard", "*").codes == ["release.unseen"]
    assert lab.own == []


def test_it_is_refused_while_a_job_runs_and_a_model_is_found_in_the_archive_after(cloud):
    lab = cloud()
    lab.rent()
    commit_script(lab.podgate.root)
    script_recipe(lab.podgate, "--wait", lab.podgate.root / "go")
    training = lab.podgate.spawn("train", "recipe.yaml", "--pod", "box", "--confirm-experiment", "--json")
    started(lab.machine.workspace)
    for words in (["release", "box", "--discard", "*"], ["pods", "stop", "box"]):
        assert lab.podgate(*words, expect=1).codes == ["release.busy"]
    (lab.podgate.root / "go").touch()
    run = finish(training)["run"]

    lab.approved("release", "box")

    assert [model["status"] for model in lab.podgate("models")["models"]] == ["retired"]
    assert lab.podgate("costs")["runs"][run] > 0
    lab.podgate("lineage", run)


@pytest.mark.parametrize(("kind", "state"), [("runpod", "stopped"), ("lambda", "running")])
def test_if_the_archive_fails_the_pod_is_kept(cloud, hub, kind, state):
    lab = cloud(kind, archives={"hub": hub.archive()})
    lab.podgate.env["HF_TOKEN"] = TOKEN
    lab.rent()
    write(with_uploader(lab.machine.pod).workspace, {"damaged.bin": bytes(20_000)})
    hub.corrupts = ["damaged.bin"]
    failed = lab.approved("release", "box", expect=1)
    assert (list(failed.errors), lab.machine.state) == (["release.failed", "release.kept"], state)
    assert (lab.reconcile(), len(lab.own)) == (["pod.stopped"] * (state == "stopped"), 1)
    assert (lab.machine.workspace / "damaged.bin").exists()


def test_a_secret_that_the_hub_may_not_take_keeps_the_pod(cloud, hub):
    lab = cloud(archives={"hub": hub.archive()})
    lab.podgate.env["HF_TOKEN"] = TOKEN
    lab.rent()
    write(with_uploader(lab.machine.pod).workspace, {"work/.env": "KEY=hunter2", "work/a": "1"})
    assert "release.unarchived" in lab.podgate("release", "box", expect=1).errors
    lab.approved("release", "box", "--discard", ".env")
    assert (lab.own, b"hunter2" in b"".join(hub.files.values())) == ([], False)


def test_a_file_that_appears_while_it_archives_keeps_the_pod(cloud, hub):
    lab = cloud(archives={"hub": hub.archive()})
    lab.podgate.env["HF_TOKEN"] = TOKEN
    lab.rent()
    there = write(with_uploader(lab.machine.pod).workspace, {"a": "1"})
    hub.before_commit = (there / "late").touch
    assert list(lab.approved("release", "box", expect=1).errors) == ["retire.changed"]
    assert lab.machine.state == "running"


@pytest.mark.parametrize("kind", ["runpod", "vast"])
def test_an_idle_pod_stops_itself_with_its_own_key_also_after_a_restart(cloud, kind):
    lab = cloud(kind)
    lab.rent("box", "--idle", "5s")
    until(lambda: lab.machine.state == "stopped", 60)
    assert (lab.reconcile(), lab.rentals[0].state) == (["pod.stopped"], "stopped")
    lab.podgate("pods", "start", "box")
    until(lambda: lab.machine.state == "stopped", 60)
    on_the_pod = [
        file.read_bytes()
        for file in lab.machine.pod.folder.rglob("*")
        if file.is_file() and not file.is_symlink()
    ]
    assert lab.provider.key.encode() not in b"".join(on_the_pod)


@pytest.mark.parametrize("archive", [[], ["--archive", "shelf"]])
def test_where_a_stop_would_lose_the_disk_an_idle_pod_is_archived_first_or_only_told_of(cloud, archive):
    lab = cloud("lambda")
    lab.rent("box", "--idle", "1s", *archive)
    write(lab.machine.workspace, {"notes.txt": "mine"})
    assert until(lab.reconcile, 60) == ["pod.idle"]
    assert (len(lab.own), len(lab.archived("notes.txt"))) == ((0, 1) if archive else (1, 0))
