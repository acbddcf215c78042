import contextlib
import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import psutil
import pytest

from podgate.agent import idle, watchdog
from podgate.errors import PodLost
from podgate.shipping import holding
from podgate.shipping.gateway import Gateway
from podgate.trainer import libraries
from podgate.trainer.problems import Problem
from support.talking import PONG, TOOLS, owner, serving, status_of, trained, turns
from support.workspace import finish, script, until


@pytest.fixture
def made(model):
    return trained(model)


@pytest.fixture
def vllm(made):
    """The folder of a stand-in for it, in the pod's venv."""
    folder = made.pod.venv / "bin"
    source = (Path(__file__).parents[1] / "support" / "vllm_stand_in.py").read_text()
    (folder / "vllm").write_text(f"#!{folder}/python\n{source}")
    (folder / "vllm").chmod(0o755)
    yield folder
    for name in ("vllm", "fault", "started.json"):
        (folder / name).unlink(missing_ok=True)


def client_of(told, **changes):
    options = {"base_url": told["url"], "api_key": told["key"], "max_retries": 0, **changes}
    return openai.OpenAI(http_client=openai.DefaultHttpxClient(trust_env=False), **options)


def ask(client, *said, model="gpt-4o", **more):
    return client.chat.completions.create(model=model, messages=turns(*said), tools=TOOLS, **more)


def processes_of(made):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("HOME") == str(made.pod.home):
                found.append(process)
    return found


def test_the_official_client_gets_the_trained_model(made):
    with serving(made) as (process, told):
        client = client_of(told)
        assert (told["server"], told["findings"]) == ("transformers", [])
        assert [one.id for one in client.models.list()] == [told["model"]]
        assert ask(client, "ping").choices[0].message.content == PONG
        pieces = [c.choices[0].delta.content for c in ask(client, "ping", PONG, "more", stream=True)]
        assert "".join(filter(None, pieces)) == "twice"
        (call,) = ask(client, "time?", model="base").choices[0].message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("clock", {"h": 1})
        streamed = [c.choices[0].delta.tool_calls for c in ask(client, "time?", stream=True)]
        assert [calls[0].function.name for calls in streamed if calls] == ["clock"]
        assert ask(client, "ping", temperature=50, max_tokens=12).choices[0].message.content != PONG
        with ThreadPoolExecutor(12) as pool:  # More than one SSH connection carries.
            answers = pool.map(lambda _: ask(client, "more").choices[0].message.content, range(12))
            assert set(answers) == {"of what?"}
        with pytest.raises(openai.AuthenticationError):
            ask(client_of(told, api_key="wrong"), "ping")

        assert owner(made) == told["run"]
        assert [(r["run"], r["progress"]) for r in made.lab("tracks")["runs"]] == [
            (told["run"], f"serving on {made.pod.name}")
        ]
        with made.lab.lab() as lab:
            link = lab.link(lab.fleet.pod(made.pod.name))
            assert told["run"] in str(link.remote(idle.activity)(link.site)["jobs"])
        work = [one for one in processes_of(made) if str(made.pod.venv) in one.cmdline()[0]]
        assert work and not any(one.net_connections("inet") for one in work)
        assert not any(told["key"] in f"{one.cmdline()}{one.environ()}" for one in work)

        os.kill(process.pid, signal.SIGINT)
        reply = finish(process)
    assert (reply.status, status_of(made, told["run"]), owner(made)) == (0, "done", None)
    assert not any(one.is_running() for one in work)
    (ready,) = made.pod.workspace.glob(f".podgate/talks/{told['run']}/ready.json")
    assert not Path(json.loads(ready.read_text())["socket"]).parent.exists()
    kept = (f for f in made.lab.root.parent.rglob("*") if f.is_file() and not f.is_symlink())
    assert told["key"] not in reply.err and not any(told["key"].encode() in f.read_bytes() for f in kept)


def test_a_port_that_is_taken_is_refused_before_anything_starts(made):
    before = made.lab("runs")["runs"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert list(made.lab("serve", made.run, "--port", taken.getsockname()[1], expect=2).errors) == [
            "serve.port"
        ]
    assert made.lab("runs")["runs"] == before
    assert list(made.lab("serve", made.run, "--server", "vllm", expect=1).errors) == ["serve.vllm"]


def test_the_gateway_passes_on_only_whole_and_rightful_things():
    passed = []

    def post(path, body):
        passed.append(json.loads(body))
        yield b'[200, "text/event-stream"]'
        yield b"data: half"
        raise PodLost("pod.unreachable", "gone")

    with Gateway(0) as gateway, gateway.open_to("ours", post), httpx.Client(trust_env=False) as http:
        chat, key = f"{gateway.url}/chat/completions", {"Authorization": f"Bearer {gateway.key}"}
        assert gateway.server_address[0] == "127.0.0.1"
        assert http.post(chat, json={}).status_code == http.get(f"{gateway.url}/models").status_code == 401
        assert http.post(f"{gateway.url[:-3]}/load_model", json={}, headers=key).status_code == 404
        assert [http.post(chat, content=body, headers=key).status_code for body in ("{", "[1]")] == [400, 400]
        with pytest.raises(httpx.RemoteProtocolError):
            http.post(chat, json={"model": "theirs"}, headers=key)
    assert passed == [{"model": "ours", "temperature": 0}]


def test_a_lease_runs_out_unless_it_is_renewed(tmp_path):
    folder = str(tmp_path)
    nothing = dict.fromkeys(("limit", "seconds", "stall_seconds", "min_free_bytes", "mirror", "command"), 0)
    dog = watchdog.Watchdog({**nothing, "folder": folder, "track": "tiny", "lease_seconds": 0.1})
    for _ in range(2):
        time.sleep(0.15)
        watchdog.renew_lease(folder)
        assert dog.check(0) is None
    time.sleep(0.15)
    assert dog.check(0)["code"] == "run.abandoned"


def test_only_a_silent_chat_or_serve_is_taken_for_abandoned(direct, monkeypatch):
    ledger = direct.lab().ledger
    serve, train = (ledger.runs.begin(kind, "tiny", kind).id for kind in ("serve", "train"))
    assert direct("attach", serve)["status"] == "running"
    monkeypatch.setattr(holding, "LEASE_SECONDS", 0)
    assert list(direct("attach", serve, expect=1).errors) == ["run.abandoned"]
    assert [run.id for run in ledger.runs.open()] == [train]


def test_what_a_labs_own_venv_lacks_is_named():
    with pytest.raises(Problem, match=r"needs no-such-library, which .* lacks.*trainer_venv: managed"):
        libraries.require_for("It", ("openai", "no-such-library"))


@pytest.mark.slow
@pytest.mark.parametrize("loss", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
def test_a_lost_controller_frees_the_pod(made, monkeypatch, loss):
    monkeypatch.setattr(holding, "LEASE_SECONDS", 12)
    monkeypatch.setattr(holding, "BEAT_SECONDS", 2)
    with serving(made) as (process, told):
        os.kill(process.pid, loss)
        until(lambda: time.sleep(2) or owner(made) is None, 60)
        assert not [one for one in processes_of(made) if str(made.pod.venv) in one.cmdline()[0]]
        os.kill(process.pid, signal.SIGCONT)
        assert finish(process).status == (-9 if loss == signal.SIGKILL else 1)
    until(
        lambda: holding.end_abandoned(made.lab.lab().ledger) or status_of(made, told["run"]) == "failed", 60
    )
    assert status_of(made, told["run"]) == "failed"


@pytest.mark.slow
def test_vllm_is_asked_for_the_adapter_and_cancel_ends_it(made, vllm):
    with serving(made) as (process, told):
        started = json.loads((vllm / "started.json").read_text())
        assert (told["server"], told["findings"]) == ("vllm", [])
        assert (started["max_lora_rank"], started["tool_call_parser"], started["stats"]) == (
            32,
            "hermes",
            "1",
        )
        reply = ask(client_of(told), "ping", model=started["served_model_name"])
        assert reply.choices[0].message.content == PONG
        made.lab("cancel", told["run"])
        assert (owner(made), finish(process).status, status_of(made, told["run"])) == (None, 1, "cancelled")


@pytest.mark.slow
def test_a_server_that_drops_the_adapter_is_refused(made, vllm):
    (vllm / "fault").touch()
    assert "the trained model says 'pong" in made.lab("serve", made.run, expect=1).errors["serve.differs"]
    assert owner(made) is None


@pytest.mark.slow
def test_vllm_is_told_the_claimed_gpu_by_its_number(tmp_path, monkeypatch):
    from podgate.trainer.serving import _run_vllm

    script(tmp_path / "nvidia-smi", "echo 'GPU-a, 0'; echo 'GPU-b, 1'")
    script(tmp_path / "vllm", f'echo "$CUDA_VISIBLE_DEVICES" > {tmp_path}/seen; exit 3')
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-b")
    with pytest.raises(Problem, match="status 3"):
        _run_vllm(str(tmp_path / "vllm"), [])
    assert (tmp_path / "seen").read_text() == "1\n"
