"""One approval rents, trains, archives and gives back."""

import pytest

from podgate.rentals import sizing
from podgate.training.checking import check_recipe
from support.promoting import write_track
from support.runs import SCRIPT, commit_script, script_recipe, started, stepping
from support.searching import command_lines, files_in, found_in, tables_in
from support.workspace import finish, flow_run_of, until

GO = ("train", "recipe.yaml", "--confirm-experiment")
LONG = {"learning_rate": 0.001, "max_steps": 400, "batch_size": 2, "max_length": 256, "save_steps": 20}


def rented(**rent):
    return {"archive": "shelf", "resources": {"rent": {"gpu": ["H100"], "max_price": 4, **rent}}}


def scripted(lab, *args, rent=(), **keys):
    commit_script(lab.podgate.root)
    script_recipe(lab.podgate, *args, **rented(**dict(rent)), **keys)
    return lab


def under_way(lab, look=started, **options):
    process = lab.podgate.spawn(*GO, "--json")
    until(lambda: lab.own or process.poll() is not None)
    return process, look(lab.machine.workspace, **options)


def test_the_plan_needs_no_pod_and_its_one_approval_does_all(cloud):
    lab = scripted(cloud(), limits={"cost": 5})
    assert lab.podgate("train", "recipe.yaml", "--dry-run")["estimate"]["greatest_cost"] == 5
    waiting = lab.podgate("train", "recipe.yaml", expect=3)
    assert lab.provider.created == 0

    done = lab.podgate("approve", waiting["run"], "--by", "ada")

    assert (lab.own, [one["state"] for one in done["rentals"]], done["decision"]["by"]) == (
        [],
        ["gone"],
        "ada",
    )
    assert [model["status"] for model in lab.podgate("models")["models"]] == ["retired"]
    assert (
        len(lab.archived("result.json")),
        "all done" in lab.archived("attempts/1/log")[0].read_text(),
    ) == (1, True)
    costs = lab.podgate("costs")
    assert (
        costs["total"] == costs["runs"][done["run"]] == costs["tracks"]["own"] == pytest.approx(done["cost"])
    )
    assert lab.podgate("tracks")["tracks"][0]["cost_this_month"] == costs["total"]
    lab.podgate("lineage", done["run"])


def test_nothing_is_rented_for_what_could_be_seen_from_here(cloud):
    lab = scripted(cloud(budget={"per_month": 100}))
    (lab.podgate.root / "loose.py").write_text(SCRIPT)
    for change, code, status in [
        ("command.script=loose.py", "command.untracked", 1),
        ("archive=", "config.invalid", 2),
        ("limits.cost=101", "budget.exceeded", 1),
        ("resources.rent.spot=true", "call.invalid", 2),
    ]:
        assert list(lab.podgate(*GO, "--set", change, expect=status).errors) == [code]
    waiting = lab.podgate("train", "recipe.yaml", expect=3)
    commit_script(lab.podgate.root, SCRIPT + "# later\n")
    assert list(lab.podgate("approve", waiting["run"], "--by", "ada", expect=1).errors) == ["gate.void"]
    assert lab.provider.created == 0


def test_a_script_that_changes_while_the_pod_boots_is_not_run(cloud):
    lab = scripted(cloud())
    lab.at("create", lambda: commit_script(lab.podgate.root, SCRIPT + "# later\n"))
    assert list(lab.podgate(*GO, expect=1).errors) == ["gate.void"]
    assert (lab.own, lab.archived("result.json")) == ([], [])


def test_a_failed_run_gives_its_pod_back_and_resume_rents_another(cloud):
    lab = scripted(cloud())
    mended = lab.podgate.root / "mended"
    commit_script(lab.podgate.root, SCRIPT.replace('"mended"', repr(str(mended))))
    script_recipe(lab.podgate, "--fail", 42, **rented())
    failed = lab.podgate(*GO, expect=1)
    assert (list(failed.errors), lab.own) == (["train.failed"], [])
    assert "this seed is unlucky" in lab.archived("attempts/1/log")[0].read_text()
    assert (lab.podgate.retry(failed["run"]), lab.provider.created) == ("failed", 1)

    mended.touch()
    resumed = lab.podgate("train", "--resume", failed["run"])
    assert (resumed["attempts"], lab.provider.created, lab.own) == (2, 2, [])


@pytest.mark.parametrize("flow", ["alive", "killed"])
def test_a_cancel_archives_the_log_and_gives_the_pod_back(cloud, flow, monkeypatch):
    lab = scripted(cloud(), "--wait", "never")
    process, ((run, _),) = under_way(lab)
    if flow == "killed":
        monkeypatch.setattr("podgate.ledger.runs.UNWATCHED_SECONDS", 0)
        process.kill()
    lab.podgate("cancel", run)
    assert (lab.own, "loss=" in lab.archived("attempts/1/log")[0].read_text()) == ([], True)
    process.communicate()


def test_the_greatest_cost_ends_it(cloud):
    lab = scripted(cloud(), "--wait", "never", limits={"cost": 0.008})
    stopped = lab.podgate(*GO, expect=1)
    assert (list(stopped.errors), lab.own) == (["limit.cost"], [])
    assert lab.podgate("train", "--resume", stopped["run"], expect=1).errors.keys() <= {
        "limit.cost",
        "resume.refused",
    }
    assert lab.provider.created == 1


def test_a_pod_that_is_deleted_ends_the_run_at_once(cloud):
    lab = scripted(cloud(), "--wait", "never")
    process, _ = under_way(lab)
    lab.provider.delete(lab.machine.id)
    ended = finish(process)
    assert (ended["status"], list(ended.errors), lab.provider.created) == ("failed", ["pod.gone"], 1)


def test_a_pod_that_stopped_itself_with_its_result_is_started_to_archive_that(cloud):
    lab = cloud()
    scripted(lab, "--wait", lab.podgate.root / "go", rent={"idle": "8s"})
    process, ((run, _),) = under_way(lab)
    process.kill()
    process.communicate()
    (lab.podgate.root / "go").touch()
    until(lambda: lab.machine.state == "stopped", 60)
    assert lab.podgate("attach", run)["attempts"] == 1
    assert (lab.own, len(lab.archived("result.json")), lab.provider.created) == ([], 1, 1)


@pytest.mark.parametrize("loss", ["outbid", "delete"])
def test_with_spot_it_goes_on_on_a_new_pod(cloud, loss):
    lab = cloud("vast")
    scripted(lab, "--wait", lab.podgate.root / "go", rent={"spot": True})
    process, _ = under_way(lab)
    getattr(lab.provider, loss)(lab.machine.id)
    (lab.podgate.root / "go").touch()
    done = finish(process)
    assert (done["status"], done["attempts"], lab.provider.created, lab.own) == ("done", 2, 2, []), done.out


@pytest.mark.slow
def test_a_sweep_rents_no_more_pods_than_it_states(cloud):
    lab = scripted(cloud(), rent={"pods": 2}, sweep={"seeds": [1, 2, 3]})
    done = lab.podgate(*GO)
    assert ([stage["status"] for stage in done["stages"]], lab.provider.created, lab.own) == (
        ["done"] * 3,
        2,
        [],
    )


def test_a_model_is_sized_from_its_files(workspace, model):
    workspace.recipe(model)
    (stage,) = check_recipe(
        workspace.lab(), workspace.root / "recipe.yaml", [], workspace.root
    ).stages.values()
    assert 10_000 < sizing.size_of(stage, workspace.root / "recipe.yaml").parameters < 1_000_000
    seven = sizing.Size(7_000_000_000)
    assert (sizing.memory_gb(stage, seven), sizing.disk_gb(stage, seven)) == (16, 68)
    assert sizing.seconds_of(stage, seven, "RTX 4090") > 4 * sizing.seconds_of(stage, seven, "H100 SXM")


def test_a_model_is_trained_evaluated_and_promoted_and_the_key_is_nowhere(cloud, served, server, model):
    lab = cloud(workspace=served)
    write_track(served, model, name="rented", **rented())
    with command_lines() as lines:
        waiting = served("train", "recipe.yaml", "--no-rehearsal", expect=3)
        assert all(
            words in server.artifacts(flow_run_of(waiting))["train-plan"]
            for words in ("Estimated cost", "Greatest cost")
        )
        del served.env["RUNPOD_API_KEY"]  # The worker has only the block.
        served("approve", waiting["run"], "--by", "ada", "--detach")
        done = served.settled(waiting["run"])
    assert (done["status"], lab.own) == ("done", []), done.out
    assert done["evaluations"][done["checkpoint"]]["verdict"] == "wins"
    assert lab.approved("promote", done["run"])["champion"] == done["checkpoint"]

    places = {**files_in(served.root), **tables_in(f"sqlite:///{server.folder}/prefect/prefect.db")}
    assert (
        found_in({**places, "lines": b"\n".join(lines), "out": done.out.encode()}, {"key": lab.provider.key})
        == set()
    )


def test_rent_and_release_run_from_the_ui_and_reconcile_tells_of_a_stop(cloud, served, server):
    lab = cloud("vast", workspace=served)
    fleet = server.flow_run(flow_run_of(served("audit")))["parameters"]["fleet"]

    def from_the_ui(flow, **parameters):
        flow_run = server.start(flow, fleet=fleet, name="ui-box", **parameters)
        assert server.at_rest(flow_run) == "Suspended"
        (gate,) = served.lab().ledger.gates.waiting()
        server.resume(flow_run, decision=gate.label("approve"), approver="ada")
        assert server.at_rest(flow_run) == "Completed"

    from_the_ui("rent", gpu=["H100"])
    served("pods", "stop", "ui-box")
    assert [pod["state"] for pod in served("reconcile")["billing"]] == ["stopped"]
    assert list(server.events("rental.ui-box", 1)) == ["podgate.rental.pod-stopped"]
    served("pods", "start", "ui-box")
    from_the_ui("release")
    assert lab.own == []


@pytest.mark.slow
def test_an_outbid_training_goes_on_from_its_archived_checkpoint(cloud, model):
    lab = cloud("vast")
    lab.podgate.recipe(model, train=LONG | {"max_steps": 1200}, **rented(spot=True))
    process, _ = under_way(lab, stepping, checkpoint=True)
    until(lambda: lab.podgate.lab().ledger.receipts.names())
    lab.provider.outbid(lab.machine.id)
    done = finish(process)
    assert (done["status"], done["resumed_from"] >= 20, len(done["losses"]), lab.own) == (
        "done",
        True,
        1200,
        [],
    )


@pytest.mark.slow
def test_a_cancelled_training_goes_on_from_the_archive_and_is_evaluated_with_no_pod(cloud, model):
    lab = cloud()
    write_track(lab.podgate, model, train=LONG, **rented())
    process, (run, _) = under_way(lab, stepping, checkpoint=True)
    lab.podgate("cancel", run)
    assert (finish(process)["status"], lab.own) == ("cancelled", [])
    carried = lab.podgate(*GO, "--no-rehearsal", "--set", f"resume_from={run}")
    assert (carried["resumed_from"] >= 20, lab.own) == (True, [])
    assert lab.podgate("eval", carried["run"])["rows"] == 24


@pytest.mark.slow
def test_a_failed_rehearsal_leaves_its_log_in_the_archive(cloud, model):
    lab = cloud()
    lab.podgate.recipe(model, method="grpo", reward={"function": "bad.py:score"}, **rented())
    commit_script(lab.podgate.root, "def score(**_):\n    raise ValueError('no score')\n", "bad.py")
    assert list(lab.podgate(*GO, expect=1).errors) == ["reward.failed"]
    assert (lab.own, len(lab.archived("rehearsals/**/log"))) == ([], 1)


@pytest.mark.slow
def test_an_export_is_made_and_archived_before_the_pod_is_given_back(cloud, model):
    lab = cloud()
    lab.podgate.recipe(model, stages=["sft", {"method": "export", "format": "merged"}], **rented())
    done = lab.podgate(*GO, "--no-rehearsal")
    (made,) = done["exports"].values()
    assert (lab.own, made["agreement"]) == ([], {"prompts": 8, "same": 8})
    assert "model.safetensors" in lab.podgate("pull", made["export"], "merged")["files"]
