import json
import socket
import sys

import pytest

from podgate.trainer import libraries
from podgate.trainer.models import model_files


def chat(answer="ok", **more):
    return [{"role": "user", "content": "hi"}, {"role": "assistant", "content": answer, **more}]


def ask(bench, chats=None, **changes):
    data = {"train": bench.data(chats or [chat()])["path"]}
    request = {"base_model": bench.model, "revision": None, "max_length": 64, "data": data}
    return bench.ask("probe", **request | changes)


def only_problem(result, code):
    (problem,) = result["problems"]
    assert problem["code"] == code
    return f"{problem['message']} {problem['fix']}"


def test_it_counts_tokens_and_describes_the_environment(bench):
    result = ask(bench, [chat("ok"), chat("okay")])
    assert result["problems"] == []
    # 10 tokens for the user's turn and 11 for the assistant's header, then the answer and its end token.
    assert result["tokens"] == {"train": {"total": 24 + 26, "trained": 3 + 5, "longest": 26}}
    assert result["python"]["prefix"] == sys.prefix
    assert all(result["libraries"][name] for name in ("torch", "transformers", "trl", "peft", "accelerate"))
    assert set(result["cuda"]) == {"devices", "bf16"}


def test_a_folder_is_pinned_by_its_bytes(bench):
    digest = ask(bench)["model"]["digest"]
    folder = bench.own_model()
    assert ask(bench)["model"] == {"name": str(folder), "revision": None, "digest": digest}
    (folder / "model.safetensors").write_bytes(b"other weights")
    assert ask(bench)["model"]["digest"] != digest


def test_a_cut_answer_is_a_problem_even_if_only_its_end_token_is_lost(bench):
    result = ask(bench, [chat("ok"), chat("ok!"), chat("x" * 50)], max_length=24)
    text = only_problem(result, "data.cut_off")
    assert "2 train rows (lines 2, 3)" in text
    assert "train.max_length: 72" in text


def test_dropped_tool_calls_are_a_problem(bench):
    template = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}"
    (bench.own_model() / "chat_template.jinja").write_text(template)
    call = chat("", tool_calls=[{"function": {"name": "add", "arguments": {}}}])
    text = only_problem(ask(bench, [chat(), *[call] * 7]), "data.unencodable")
    assert "7 train rows (lines 2, 3, 4, 5, 6, ...)" in text


@pytest.mark.parametrize(
    ("file", "code", "words"),
    [
        ("chat_template.jinja", "model.no_template", "no chat template"),
        ("config.json", "model.unknown", "no config.json"),
        ("model.safetensors", "model.unknown", "no weights"),
        ("tokenizer.json", "model.unknown", "cannot read"),
    ],
)
def test_an_incomplete_model_is_a_problem(bench, file, code, words):
    (bench.own_model() / file).unlink()
    result = ask(bench)
    assert words in only_problem(result, code)
    assert result["tokens"] is None


@pytest.mark.parametrize("name", ["/no/such/folder", "lab/absent", "not a/valid/name"])
def test_an_unknown_model_is_a_problem(bench, name):
    result = ask(bench, base_model=name)
    assert name in only_problem(result, "model.unknown")
    assert result["model"] is None


def test_a_cached_model_works_offline(bench, cached):
    result = ask(bench, base_model="lab/tiny")
    assert result["problems"] == []
    assert result["model"] == {"name": "lab/tiny", "revision": cached.name, "digest": None}


def test_a_half_downloaded_model_does_not(bench, cached):
    (cached / "model.safetensors").rename(cached / "model-00001-of-00002.safetensors")
    assert "not in the pod's cache" in only_problem(ask(bench, base_model="lab/tiny"), "model.unknown")


@pytest.mark.timeout(60)
def test_a_hub_that_never_answers_is_given_up_on(bench, cached, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(
            "huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}"
        )
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr(model_files, "HUB_TIMEOUT_SECONDS", 0.1)
        assert ask(bench, base_model="lab/tiny")["problems"] == []
        assert "Timeout" in only_problem(ask(bench, base_model="lab/absent"), "model.unknown")


def test_an_absent_library_is_a_problem(bench, monkeypatch):
    monkeypatch.setitem(libraries.SUPPORTED, "never-installed", ("1", "2"))
    result = ask(bench)
    assert "lacks never-installed" in only_problem(result, "lib.missing")
    assert result["libraries"]["never-installed"] is None


def test_a_library_that_does_not_import_is_a_problem(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = ask(bench)
    assert "torch does not import" in only_problem(result, "lib.missing")
    assert result["cuda"] is None


def test_a_missing_end_token_and_a_doubled_start_token(bench):
    folder = bench.own_model()
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.role }}:{{ m.content }}\n{% endfor %}"
    )
    only_problem(ask(bench, [chat()]), "data.no_end_token")

    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps({**settings, "bos_token": "<|im_start|>"}))
    turns = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}"
    (folder / "chat_template.jinja").write_text("{{ bos_token }}" + turns)
    assert ask(bench, [chat()])["problems"] == []
    (folder / "chat_template.jinja").write_text("{{ bos_token }}{{ bos_token }}" + turns)
    only_problem(ask(bench, [chat()]), "data.double_start")


@pytest.mark.parametrize("found", ["2.8.0+cu128", "2.13.0a0+git12ab", "2.14.0rc1", "2.100.0.dev20270101"])
def test_local_builds_and_previews_are_supported(found):
    assert libraries.unfit({"torch": found}) == []


@pytest.mark.parametrize("found", ["2.7.1+cu128", "3.0.0.dev0", "unknown"])
def test_other_versions_are_refused_before_they_are_imported(bench, monkeypatch, found):
    monkeypatch.setattr(libraries, "installed", lambda: {"torch": found})
    monkeypatch.setitem(sys.modules, "torch", None)
    text = only_problem(ask(bench), "lib.unsupported")
    assert f"torch {found} (supported: >=2.8,<3)" in text
    assert "trainer_venv:" in text


def test_absent_extras_are_reported(bench, monkeypatch):
    usual = libraries.version
    monkeypatch.setattr(libraries, "version", lambda name: None if name == "wandb" else usual(name))
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    recipe = json.loads((bench.plan() / "run_manifest.json").read_text())["recipe"]
    result = ask(bench, recipe={**recipe, "report_to": ["wandb"]}, processes=1)
    assert "needs wandb" in only_problem(result, "lib.missing")
    assert result["optimizers"] == ["adamw", "adafactor", "sgd"]
