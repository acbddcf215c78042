"""Which server a command goes to, and what it makes of Prefect Cloud. Cloud itself cannot be had here."""

from unittest.mock import MagicMock

import pytest
from prefect.exceptions import ObjectUnsupported
from prefect.settings import Settings

from podgate.blocks import server_setup
from podgate.errors import PodgateError
from podgate.runtime import connect, links
from podgate.runtime.embedded import EmbeddedServer

TEAM = "https://prefect.example.org/api"


@pytest.fixture
def lab(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    monkeypatch.setenv("PREFECT_HOME", str(workspace.root / "prefect"))
    monkeypatch.setattr(connect, "FROM_SHELL", None)
    connect._named_in_files.cache_clear()
    return workspace.lab()


@pytest.mark.parametrize(
    ("file", "text", "url"),
    [
        (".env", f"PREFECT_API_URL={TEAM}", TEAM),
        ("prefect.toml", f'[api]\nurl = "{TEAM}"', TEAM),
        ("pyproject.toml", f'[tool.prefect]\napi.url = "{TEAM}"', TEAM),
        (".env", "HF_TOKEN=x", None),
    ],
)
def test_prefects_files_name_the_server(lab, file, text, url):
    (lab.fleet.root / file).write_text(text)
    assert connect.external_server(lab) == url


def test_a_gate_on_the_embedded_server_keeps_the_workspace_there_until_it_is_decided(lab):
    (lab.fleet.root / ".env").write_text(f"PREFECT_API_URL={TEAM}")
    EmbeddedServer(lab.fleet.root).password_file.touch()
    run = lab.ledger.runs.begin("train", "recipe", "one").id
    lab.ledger.runs.update(run, "waiting", result={"url": "http://127.0.0.1:4999/v2/runs/flow-run/one"})
    assert connect.external_server(lab) is None
    lab.ledger.runs.update(run, "done")
    assert connect.external_server(lab) == TEAM


@pytest.mark.parametrize(
    ("api", "ui"),
    [
        (TEAM, "https://prefect.example.org/v2"),
        (
            "https://api.prefect.cloud/api/accounts/a/workspaces/w",
            "https://app.prefect.cloud/account/a/workspace/w",
        ),
    ],
)
def test_only_a_server_of_ones_own_has_v2(monkeypatch, api, ui):
    monkeypatch.setattr(links, "get_current_settings", lambda: Settings(api={"url": api}))
    assert links.link_to("r") == f"{ui}/runs/flow-run/r"


def test_a_plan_without_process_pools_is_explained(monkeypatch):
    monkeypatch.setattr(server_setup, "get_client", client := MagicMock())
    client().__enter__().create_work_pool.side_effect = ObjectUnsupported(Exception())
    with pytest.raises(PodgateError, match="no process work pools"):
        server_setup.set_up_server()
