import contextlib

import pytest

from podgate.practice.pods import make_venv
from podgate.practice.providers import STAND_INS
from podgate.providers import client
from podgate.providers.kinds import KINDS
from podgate.rentals import job, machines, reconciling
from support.renting import Cloud


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    for module, name, seconds in [
        (machines, "POLL_SECONDS", 0.05),
        (machines, "SETTLE_SECONDS", 0.3),
        (machines, "GONE_SECONDS", 1),
        (job, "OUTBID_SECONDS", 0.3),
        (reconciling, "SILENT_SECONDS", 0),
        (client, "FIRST_WAIT", 0.01),
    ]:
        monkeypatch.setattr(module, name, seconds)


@pytest.fixture(scope="session")
def venv(tmp_path_factory):
    """In place of the managed venv, which tests/flows/test_stock_pod.py builds."""
    make_venv(folder := tmp_path_factory.mktemp("venv"), borrow=True)
    return folder


@pytest.fixture
def cloud(direct, venv, monkeypatch):
    """Gives the workspace a provider of that kind, and an archive on this machine."""
    with contextlib.ExitStack() as stack:

        def make(kind="runpod", workspace=direct, **sections):
            provider = stack.enter_context(
                STAND_INS[kind](workspace.root.parent / kind, {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1"})
            )
            monkeypatch.setenv(KINDS[kind].key_variable, provider.key)
            workspace.env[KINDS[kind].key_variable] = provider.key
            settings = provider.settings()
            settings["pod"]["venv"] = str(venv)
            sections.setdefault("archives", {"shelf": {"folder": "shelf", "pod": "home"}})
            workspace.configure({"home": {"local": True, "gpus": 0}}, providers={kind: settings}, **sections)
            return Cloud(workspace, provider)

        yield make
