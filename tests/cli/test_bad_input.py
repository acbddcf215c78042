import subprocess
import sys

import pytest

from podgate.agent.ports import free_port


@pytest.mark.parametrize(
    ("words", "code", "says"),
    [
        (["trian"], "call.invalid", 'Did you mean "train"'),
        (["approve", "gate-1"], "call.invalid", "--by"),
        (["approve", "gate-1", "--by", " "], "call.invalid", "empty"),
        (["approve", "gate-1", "--by", "ada"], "gate.unknown", "podgate gates"),
        (["show", "train-1"], "run.unknown", "podgate runs"),
        (["audit", "--pods", "her"], "pod.unknown", "Did you mean `here`?"),
        (["health", "--pods", ""], "call.invalid", "at least one"),
        (["train", "absent.yaml"], "file.missing", "absent.yaml"),
        (["train", "."], "file.unreadable", "directory"),
        (["train", "recipe.yaml", "--pod", "pod9"], "pod.unknown", "pod9"),
        (["train", "recipe.yaml", "--set", "train.epoch=1"], "config.unknown_key", "Did you mean `epochs`?"),
        (["train", "recipe.yaml", "--set", "epochs"], "call.invalid", "no `=`"),
        (["health", "--config", "absent.yaml"], "file.missing", "absent.yaml"),
        (["health", "--allow", "venv.stael"], "call.invalid", "Did you mean `venv.stale`?"),
        (["audit", "--allow", "leakage.exact,disk.lo"], "call.invalid", "Did you mean `disk.low`?"),
        (["data", "check", "train.jsonl", "--allow", "leak.exact"], "call.invalid", "`leakage.exact`"),
        (["retire", "old"], "call.invalid", "podgate retire --help"),
        (["train", "recipe.yaml", "--dry"], "call.invalid", "--dry"),
        (["pods"], "call.invalid", "podgate pods --help"),
        (["init"], "init.exists", "podgate.yaml"),
    ],
)
def test_a_bad_call_is_one_finding_and_starts_no_server(direct, monkeypatch, words, code, says):
    monkeypatch.setattr("support.direct.Driver", None)
    direct.configure().recipe("some/model")
    reply = direct(*words, expect=2)
    assert (reply["ok"], reply.codes) == (False, [code])
    assert says in " ".join(reply["findings"][0].values())


def test_without_json_the_message_goes_to_standard_error(workspace):
    (workspace.root / "podgate.yaml").unlink()
    reply = workspace.text("health")
    assert (reply.status, reply.out) == (2, "")
    assert "podgate init" in reply.err


def test_a_dead_server(workspace):
    workspace.env["PREFECT_API_URL"] = f"http://127.0.0.1:{free_port()}/api"
    assert workspace("audit", expect=1).codes == ["server.unreachable"]


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", "prefect pydantic sqlalchemy fabric humanize"),
        ("health", "prefect torch alembic"),
        ("runs", "prefect fabric"),
        ("status", "prefect fabric paramiko httpx alembic numpy"),
        ("explain", "prefect pydantic sqlalchemy"),
    ],
)
def test_a_command_imports_only_what_it_needs(workspace, command, unwanted):
    workspace("runs")
    argv = [sys.executable, "-X", "importtime", "-m", "podgate", command]
    times = subprocess.run(argv, cwd=workspace.root, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in times.splitlines()}
    assert "podgate.cli.main" in imported
    assert not imported & set(unwanted.split())
