"""--version, status, doctor, explain and loss, and where a usage error points."""

import uuid
from importlib import metadata

import pytest

from podgate import codes
from podgate.agent.ports import free_port
from podgate.fleet.keys import write_key
from podgate.ledger.plan import Plan
from podgate.ledger.progress import Progress
from support.runs import commit_script, script_recipe, started
from support.workspace import finish, until


@pytest.fixture
def nowhere(direct):
    (direct.root / "podgate.yaml").unlink()
    return direct


def test_the_version_needs_no_workspace(nowhere):
    assert nowhere.text("--version").out == f"podgate {metadata.version('podgate')}\n"
    assert nowhere("--version")["version"] == metadata.version("podgate")


def test_explain_needs_no_workspace(nowhere):
    told = nowhere.text("explain", "[Disk.Low]").out
    assert codes.CODES["disk.low"].meaning in told and "--allow disk.low" in told
    assert nowhere("explain", "gate.void")["allowable"] is False
    assert set(nowhere("explain", "disk")["codes"]) == {"disk.low", "disk.unknown"}
    assert nowhere("explain")["codes"].keys() == codes.CODES.keys()


@pytest.mark.parametrize(
    ("typed", "says"), [("disk.lwo", "`disk.low`?"), ("cut_off", "`data.cut_off`?"), ("", "lists the codes")]
)
def test_explain_mends_a_typo(nowhere, typed, says):
    assert says in nowhere("explain", typed, expect=2)["findings"][0]["fix"]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("trian", "podgate"),
        ("pods", "podgate pods"),
        ("--json pods add one", "podgate pods add"),
        ("--config podgate.yaml runs --limit x", "podgate runs"),
        ("show train-1", "podgate show"),
        ("train", "podgate train"),
        ("ssh nopod -- status", "podgate ssh"),
    ],
)
def test_a_usage_error_points_to_its_own_help(direct, words, named):
    reply = direct.text(*words.split())
    assert (reply.status, (reply.out + reply.err).count(f"See `{named} --help`.")) == (2, 1)


def test_status_of_a_new_workspace(direct):
    assert direct.text("status").out.splitlines() == [
        "No gate is waiting.",
        "Nothing is running.",
        "Nothing bills.",
    ]


def test_status_shows_what_waits_runs_and_bills(direct):
    dead = {"host": "127.0.0.1", "port": free_port()}
    direct.configure({"box": {**dead, "price_per_hour": 2.5}, "other": dead})
    ledger = direct.lab().ledger
    waiting, running = (ledger.runs.begin("train", "recipe.yaml", name).id for name in "ab")
    gate = ledger.gates.open(waiting, Plan(title="Train tiny", choices=["approve"], inputs={}))
    ledger.runs.update(waiting, "waiting")
    ledger.runs.report(
        running, Progress.of_all({"seed-1": Progress(doing="training", done=3, total=9, cost=1)})
    )

    reply = direct("status")
    assert ([one["id"] for one in reply["gates"]], [one["run"] for one in reply["runs"]]) == (
        [gate.id],
        [running],
    )
    assert (reply["per_hour_now"], reply["listed_per_hour"]) == (0, 2.5)
    shown = direct.text("status").out
    for part in (
        f"approve {gate.id}",
        "seed-1: training, step 3 of 9, $1.00",
        "$60.00 a day",
        "price_per_hour: other",
    ):
        assert part in shown

    (direct.root / "podgate.yaml").write_text("pods: [")
    broken = direct("status", expect=2)
    assert (broken["gates"], broken.codes[0]) == (reply["gates"], "config.syntax")


def results(reply):
    return {name: check["result"] for name, check in reply["checks"].items()}


def test_doctor_passes_a_workspace_with_no_provider(direct):
    reply = direct("doctor")
    assert (set(results(reply).values()), reply["providers"], reply.codes) == ({"ok"}, {}, [])


def test_doctor_goes_on_past_a_broken_configuration(direct):
    (direct.root / "podgate.yaml").write_text("pods: [")
    reply = direct("doctor", expect=2)
    assert reply.codes == ["config.syntax"]
    assert [results(reply)[name] for name in ("configuration", "tokens", "ledger", "disk")] == [
        "error",
        "not checked",
        "ok",
        "ok",
    ]


def test_doctor_leaves_nothing_outside_a_workspace(nowhere):
    assert nowhere("doctor", expect=2).codes == ["config.missing"]
    assert list(nowhere.root.iterdir()) == []


def test_doctor_finds_every_fault_at_once_and_shows_no_secret(direct):
    root, dead = direct.root, {"host": "127.0.0.1", "port": free_port()}
    write_key(root / "open")
    (root / "open").chmod(0o644)
    (root / ".env").write_text("HAVE=hush-hush\n")
    (root / ".env").chmod(0o644)
    (root / ".podgate").mkdir()
    (root / ".podgate/ledger.db").write_text("no database" * 100)
    keys = {"a": "absent", "b": "absent", "c": "open.pub", "d": "open"}
    direct.configure(
        {name: {**dead, "identity_file": key, "secrets": ["HAVE", "LACK"]} for name, key in keys.items()},
        archives={"hub": {"repo": "lab/shelf"}, "bucket": {"s3": "s3://shelf", "profile": "absent"}},
        policy={"min_free_gb": 1e9},
    )
    reply = direct("doctor", expect=1)
    assert [(one["code"], one["severity"], one.get("pod")) for one in reply["findings"]] == [
        ("ledger.unavailable", "error", None),
        ("ssh.key", "error", "a and 1 more"),
        ("ssh.key", "error", "c"),
        ("ssh.key", "warning", "d"),
        ("env.exposed", "warning", None),
        ("env.missing", "warning", None),
        ("archive.keys", "warning", None),
        ("archive.keys", "error", None),
        ("disk.low", "warning", None),
    ]
    assert "hush" not in reply.out + reply.err


def test_doctor_finds_a_dead_server(workspace):
    workspace.env["PREFECT_API_URL"] = f"http://127.0.0.1:{free_port()}/api"
    assert workspace("doctor", expect=1).codes == ["server.unreachable"]


def test_loss_of_a_file_has_a_plot_and_its_old_keys(nowhere):
    (nowhere.root / "train-1").write_text("loss=3\nloss=2\nloss=1\n")
    assert nowhere("loss", "train-1").json.keys() == {"ok", "losses", "dev_losses", "health", "findings"}
    assert nowhere.text("loss", "train-1").out.startswith("3 │")
    assert nowhere("loss", "absent.log", expect=2).codes == ["file.missing"]


def test_a_sweep_is_followed_by_prefixes_while_it_runs_and_after(direct):
    commit_script(direct.root)
    direct.configure({f"local-{uuid.uuid4().hex[:6]}": {"local": True, "gpus": 0, "price_per_hour": 3600}})
    script_recipe(direct, "--wait", direct.root / "go", sweep={"seed": [1, 2]})
    waiting = direct("train", "recipe.yaml", expect=3)
    run, short = waiting["run"], waiting["run"][:9]
    assert direct("loss", short, expect=2).codes == ["loss.none"]
    training = direct.spawn("approve", waiting["gate"]["id"][:8], "--by", "ada")
    started(direct.root)
    runs = direct.lab().ledger.runs
    until(lambda: (progress := runs.get(run).progress) and progress.cost)
    assert next(iter(direct("loss", short)["stages"].values()))["losses"] == [1, 1 / 2, 1 / 3]

    (direct.root / "go").touch()
    done = finish(training)
    assert done.status == 0
    assert len(set(done.err.splitlines())) == len(done.err.splitlines())
    assert [one["losses"] for one in direct("loss", "own")["stages"].values()] == [[1, 1 / 2, 1 / 3]] * 2
    first, second = (model["id"] for model in direct("models")["models"])
    assert direct("loss", first)["losses"] == [1, 1 / 2, 1 / 3]
    assert second in direct("lineage", "own-", expect=2).errors["model.unknown"]
    assert direct("note", short, "fine", "--by", "ada")["run"] == direct("attach", short)["run"] == run
    assert direct("show", short)["notes"][0]["text"] == "fine"
    assert direct("loss", "train-ffffffffffff", expect=2).codes == ["run.unknown"]


def test_cancel_takes_a_prefix(direct):
    commit_script(direct.root)
    script_recipe(direct)
    run = direct("train", "recipe.yaml", expect=3)["run"]
    assert direct("cancel", run[6:10])["status"] == "cancelled"


def test_a_plan_and_its_warnings_are_printed_once(direct):
    commit_script(direct.root)
    script_recipe(direct, prune=True, archive="shelf")
    direct.configure(
        {f"local-{uuid.uuid4().hex[:6]}": {"local": True, "gpus": 0}}, archives={"shelf": {"folder": "shelf"}}
    )
    trained = direct.text("train", "recipe.yaml", "--confirm-experiment")
    assert (trained.status, trained.out.count("[recipe.prune]")) == (0, 1)
    assert "recipe.prune" in direct("show", "train-").codes
