import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from podgate.agent import litter, llama, managed, seals
from podgate.agent.ports import free_port
from podgate.fleet.bundles import bundle
from podgate.ledger.champions import Move
from podgate.ledger.checkpoints import Place
from podgate.ledger.plan import Plan
from podgate.practice.pods import make_venv
from support.runs import commit_script, script_recipe
from support.trees import write


def there(*paths):
    return [path.exists() for path in paths]


def venv(lab, name):
    make_venv(lab.own / f"venvs/{name}.pod.host")
    (lab.own / f"venvs/{name}").symlink_to(f"{name}.pod.host")
    return lab.own / f"venvs/{name}"


def data(folder, text):
    name = f"data/{hashlib.sha256(text.encode()).hexdigest()}.jsonl"
    return write(folder, {name: text}) / name


def test_what_is_outdated_goes_and_what_is_current_used_or_somebodys_stays(lab, tmp_path):
    fleet = lab.lab().fleet
    current = Path(managed.look(fleet.site(fleet.pod(lab.pod)), ["wandb"])["path"]).name
    old, busy, current = venv(lab, "a" * 12), venv(lab, "b" * 12), venv(lab, current)
    going = [f"agent-{'0' * 16}.zip", "uploader-0.1.0/ready", f"llama/ollama-{'0' * 12}.host/x", "xet/x"]
    staying = ["notes.txt", "tools/bin/uv", f"llama/{Path(llama.current()[0]).name}/x"]
    write(lab.cache, dict.fromkeys([*going, *staying], "x"))
    write(lab.own, {f"bundles/{'0' * 64}.zip": "x", "venvs/mine/x": "x", "runs/retire-0123456789/log": "x"})
    outside = write(tmp_path / "outside", {"precious": "x", f"{'1' * 12}/x": "x"})
    (old / "out").symlink_to(outside)
    (lab.cache / "pip-cache").symlink_to(outside)
    write(lab.cache, {"uv-cache/locked/x": "x"}).joinpath("uv-cache/locked").chmod(0o555)
    sent, original, lone = data(lab.own, "a"), data(lab.root / ".podgate", "a"), data(lab.own, "b")

    assert "Nothing was found that can go" in lab.text("clean").out
    with subprocess.Popen([busy / "bin/python", "-c", "input()"], stdin=subprocess.PIPE) as process:
        waiting = lab.plan()
        assert all(there(old, sent))
        lab.approve(waiting)
        process.communicate(b"\n")

    assert not any(there(old, old.with_suffix(".pod.host"), sent, lab.cache / "uv-cache"))
    assert not any(there(*(lab.cache / name for name in going), lab.own / f"bundles/{'0' * 64}.zip"))
    assert all(
        there(*(lab.cache / name for name in staying), lab.cache / f"agent-{bundle().sha256[:16]}.zip")
    )
    assert all(there(busy, current, original, lone, outside / "precious", lab.own / "venvs/mine/x"))
    assert (lab.own / "runs/retire-0123456789/log").exists()  # Another ledger's.
    assert not [*lab.own.glob("*.gone"), *lab.cache.glob("*.gone")]


def test_the_controllers_own_data_is_no_copy(lab):
    lab.configure({lab.pod: {"local": True, "gpus": 0}})
    original = data(lab.root / ".podgate", "a")
    write(lab.cache, {"xet/x": "x"})
    assert lab.clean()["removed"][lab.pod]["items"] == ["xet"]
    assert original.exists()


def test_a_last_checkpoint_goes_only_for_a_whole_result_or_by_name(lab):
    done, damaged, failed = lab.train(1), lab.train(2), lab.train(3, fails=True)
    spare = [lab.checkpoint(run, 1) for run in (done.run_id, damaged.run_id, failed)]
    spare.append(lab.checkpoint(done.run_id, 2))
    noted = write(lab.checkpoint(done.run_id, 3), {"notes.txt": "mine"})
    lasts = [lab.checkpoint(damaged.run_id, 2), lab.checkpoint(failed, 2), lab.checkpoint(failed, 10)]
    write(lasts[-1], {"weights.bin": "torn"})
    write(Path(damaged.places[0].path), {"result.json": "rot"})

    lab.clean()
    assert not any(there(*spare))
    assert all(there(*lasts, noted, Path(done.places[0].path)))

    waiting = lab.plan("--discard", failed)
    (warning,) = waiting["findings"]
    assert warning["code"] == "clean.only_copy"
    assert f"runs/{failed}/checkpoints/checkpoint-2 " in warning["message"]
    lab.approve(waiting)
    assert there(*lasts) == [True, False, False]


def test_copies_go_while_another_is_whole_and_champions_never(lab):
    first, second, spare, lone = (lab.train(seed) for seed in range(4))
    ledger = lab.lab().ledger
    for number, model in enumerate((first, second), 1):
        told = {"track": "own", "action": "promote", "by": "ada", "note": "", "model": model.id}
        assert ledger.champions.move(Move(number=number, run_id=model.run_id, **told))
    crowned = [lab.copy(model, f"models/{model.id}") for model in (first, second)]
    spares = [lab.copy(spare, f"models/{spare.id}"), lab.copy(lone, "restored/retire-1/deep/output")]
    edited = write(lab.copy(spare, "exports/convert-1/output"), {"result.json": "my edit"})
    only = lab.copy(lone, f"models/{lone.id}")
    shutil.rmtree(lone.places[0].path)
    ledger.checkpoints.set_place(lone.id, Place(kind="pod", name=lab.pod, path=str(only)))

    assert lab.clean("--discard", f"{first.id},{second.id}").codes == ["clean.no_match"] * 2
    assert not any(there(*spares, lab.own / "restored/retire-1"))
    assert all(there(*crowned, edited, only))

    assert lab.clean("--discard", lone.id).codes == ["clean.only_copy"]
    assert not only.exists()
    assert [ledger.checkpoints.get(model.id).status for model in (spare, lone)] == ["sealed", "missing"]


def test_an_adapters_parent_and_base_and_its_sealed_set_stay(lab):
    model, ledger = lab.train(1), lab.lab().ledger
    base, _ = lab.checkpoint(model.run_id, 1), data(lab.root / ".podgate", "sealed")
    sealed, only = data(lab.own, "sealed"), lab.copy(model, "models/whole")
    write(only, {"config.json": "{}", "pytorch_model.bin": "weights"})
    files = seals.seal(str(only), "whole")["files"]
    manifest = {"base_model": {"name": str(base)}, "data": {"eval": {"sha256": sealed.stem}}}
    places = [Place(kind="pod", name=lab.pod, path=str(only))]
    for changes in (
        {"id": "whole", "kind": "model", "files": files, "places": places},
        {"id": "adapter", "kind": "adapter", "tensors": 1, "parent": "whole", "manifest": manifest},
    ):
        ledger.checkpoints.register(model.model_copy(update=changes))
    report = lab.plan("--discard", "whole", expect=0)
    assert report.codes == ["clean.no_match"]
    assert all(there(base, sealed, only))


def test_a_change_voids_the_approval_and_a_link_is_no_other_copy(lab):
    model = lab.train(1)
    copy, result = lab.copy(model, f"models/{model.id}"), Path(model.places[0].path, "result.json")
    waiting = lab.plan()
    result.unlink()
    result.symlink_to(copy / "result.json")
    assert "gate.void" in lab.approve(waiting, expect=1).codes
    assert lab.plan(expect=0)["removed"] == {}
    assert result.exists()


def test_what_a_waiting_gate_needs_stays_until_it_is_rejected(lab):
    model, ledger = lab.train(1), lab.lab().ledger
    commit_script(lab.root)
    entry = {"local": True, "gpus": 0, "workspace": str(lab.own.parent), "project": str(lab.root)}
    lab.configure({lab.pod: {**entry, "venv": sys.prefix}})
    script_recipe(lab, base_model=model.id, seed=2)
    training = lab("train", "recipe.yaml", expect=3)
    older = ledger.runs.begin("train", "recipe.yaml", "planned by an older version").id
    ledger.gates.open(older, Plan(title="", choices=["approve"], inputs={"bundle": "0" * 64}))
    needed = [lab.copy(model, f"models/{model.id}"), lab.own / f"bundles/{'0' * 64}.zip"]
    write(lab.own, {f"bundles/{'0' * 64}.zip": "x"})
    assert lab.plan(expect=0)["removed"] == {}

    lab.text("reject", training["gate"]["id"], "--by", "ada")
    ledger.runs.update(older, "cancelled")
    lab.clean()
    assert not any(there(*needed))


def test_a_silent_pod_is_unknown_and_its_copy_does_not_count(lab, ssh_pod):
    model, far = lab.train(1), ssh_pod("far", venv=False)
    lab.others = {"far": far.entry()}
    lab.set_up()
    copy = Path(shutil.copytree(model.places[0].path, far.workspace / f".podgate/models/{model.id}"))
    waiting = lab.plan()
    far.stop()
    assert "gate.unspent" in lab.approve(waiting, expect=1).codes
    far.start()
    lab("attach", waiting["run"])
    assert not copy.exists()

    lab.others = {"far": {**far.entry(), "port": free_port()}}
    lab.set_up()
    only = lab.copy(model, f"models/{model.id}")
    shutil.rmtree(model.places[0].path)
    lab.lab().ledger.checkpoints.set_place(model.id, Place(kind="pod", name="far", path=str(copy)))
    assert list(lab.plan(expect=1).errors) == ["clean.unknown"]
    assert only.exists()


def test_a_removal_that_was_cut_off_is_finished_and_a_changed_folder_stays(lab, monkeypatch):
    fleet = lab.lab().fleet
    site = fleet.site(fleet.pod(lab.pod))
    write(lab.cache, {"pip-cache/x": "x", "xet/x": "x"})
    cut, changed = (thing for thing in litter.survey(site, [], "token") if thing["kind"] == "cache")
    write(lab.cache, {"xet/late": "x"})
    assert "changed" in litter.remove(site, changed["root"], changed["stamps"], True)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda _: None)
        litter.remove(site, cut["root"], cut["stamps"], True)
    assert len(list(lab.cache.glob("*.gone"))) == 1
    assert litter.remove(site, cut["root"], cut["stamps"], False) == ""
    assert [path.name for path in lab.cache.iterdir() if "agent" not in path.name] == ["xet"]


def test_bad_words_are_refused(lab):
    for words in (
        ["--older-than", "7"],
        ["--discard", "nothing"],
        ["--archives", "none"],
        ["--pods", "none"],
    ):
        lab("clean", *words, expect=2)
    assert lab("runs")["runs"] == []
