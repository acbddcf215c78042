"""A base model on the Hub's stand-in, through the real client."""

import json
import shutil
from types import SimpleNamespace

import pytest

from podgate.trainer.models import model_files
from podgate.trainer.progress import Progress
from podgate.training import endings
from support.hub import REPO, TOKEN
from support.reinforcing import only_problem, probe


@pytest.fixture
def published(bench, hub, monkeypatch):
    hub.private = False
    hub.commit({file.name: file.read_bytes() for file in bench.model.iterdir()})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.url)
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    bench.model = REPO
    bench.pin = lambda: None
    return len(hub.files["model.safetensors"])


def test_the_download_is_announced_and_shows_its_progress(bench, published):
    planned = probe(bench)
    assert planned["download_bytes"] == published
    assert not list(bench.folder.glob("hub/**/model.safetensors"))
    progress = Progress(bench.folder, "tiny")
    model_files.fetch(planned["model"], progress)
    progress.enter()
    assert json.loads((bench.folder / "progress.json").read_text())["download"] == [published, published]
    assert probe(bench)["download_bytes"] == 0


def test_too_little_disk_is_found_before_the_download(bench, published, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=published - 1))
    assert only_problem(probe(bench)).startswith(f"model.no_room: The weights of {REPO}")


def test_a_gated_model_needs_a_token_with_access_also_when_its_tokenizer_is_cached(
    bench, hub, published, monkeypatch
):
    assert probe(bench)["problems"] == []
    hub.gated = True
    assert "has no Hub token" in only_problem(probe(bench))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", "hf_someone_else")
    assert "token has no access" in only_problem(probe(bench))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert probe(bench)["problems"] == []


def test_a_mirror_that_lists_no_commit_serves_and_then_the_cache_does(bench, hub, published, monkeypatch):
    hub.faults = [(f"/{action}/{hub.head}", 404) for action in ("revision", "tree") * 9]
    pinned = probe(bench)["model"]
    assert (model_files.fetch(pinned) / "model.safetensors").stat().st_size == published
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert probe(bench)["model"] == pinned


def test_the_controller_says_how_far_the_download_has_come():
    told = {"status": "downloading", "download": [1_200_000_000, 3_100_000_000]}
    status = {"state": "running", "files": {endings.PROGRESS: told}}
    assert str(endings.progress_of(status)) == "downloading the model, 1.2 GB of 3.1 GB"
