import json
import os
import shutil
import signal
import tempfile
import uuid
from pathlib import Path

import pytest
from filelock import FileLock

from podgate.practice.pods import PracticePod, make_venv
from podgate.practice.project import PracticeProject
from support import s3, tiny_model
from support.hub import StandInHub
from support.postgres import cluster
from support.workspace import Server, Workspace

OWN = ("SSH_AUTH_SOCK", "HF_TOKEN", "RUNPOD_API_KEY", "VAST_API_KEY", "LAMBDA_API_KEY")
SERVER_HOME = "TESTS_SERVER_HOME"


def pytest_configure():
    """No test may find a real server, ledger, key, bucket or Hub through the developer's shell."""
    for name in list(os.environ):
        if name.startswith(("PREFECT", "PODGATE_", "PREFLIGHT_", "AWS_")) or name in OWN:
            del os.environ[name]
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A shell starts a background job deaf to Ctrl-C.
    # An activated venv would rightly be reported as foreign on a local pod that has another.
    folders = os.environ["PATH"].split(os.pathsep)
    os.environ["PATH"] = os.pathsep.join(
        f for f in folders if not os.path.exists(os.path.join(f, "..", "pyvenv.cfg"))
    )
    os.environ.pop("VIRTUAL_ENV", None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every command would compile podgate again.
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        DO_NOT_TRACK="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_XET="1",
        HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
        HF_TOKEN_PATH=os.devnull,
        OMP_NUM_THREADS="1",
        PODGATE_KEEP_CONNECTIONS="0",  # Or a keeper would outlive each test.
    )


def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"):
        os.environ[SERVER_HOME] = tempfile.mkdtemp(prefix="podgate-server-")


def pytest_sessionfinish(session):
    if not hasattr(session.config, "workerinput"):
        home = Workspace(Path(os.environ[SERVER_HOME]))
        if (home.root / "podgate.yaml").exists():
            home("down")
        shutil.rmtree(home.root)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "server" in item.fixturenames:
            item.add_marker(pytest.mark.served)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny_model.build(tmp_path_factory.mktemp("model") / "tiny")


@pytest.fixture(scope="session")
def server():
    """One real Prefect server and worker, for all processes. Other workspaces reach it through PREFECT_API_URL."""
    home = Workspace(Path(os.environ[SERVER_HOME]))
    with FileLock(home.root / "lock"):
        if not (home.root / "up.json").exists():
            (home.root / "up.json").write_text(home.configure()("up").out)
    return Server(json.loads((home.root / "up.json").read_text()))


@pytest.fixture
def workspace(tmp_path):
    """A workspace with one local pod. Its name is new, since the machine has one CPU slot for each name."""
    made = Workspace(tmp_path / "lab").configure(
        {f"local-{uuid.uuid4().hex[:6]}": {"local": True, "gpus": 0}}
    )
    yield made
    if (made.root / ".podgate" / "server" / "state.json").exists():
        made("down")


@pytest.fixture
def direct(workspace):
    """The same workspace, with flows that run without a server."""
    from support.direct import Direct

    return Direct(workspace.root)


@pytest.fixture
def served(workspace, server):
    workspace.env.update(server.env)
    return workspace


@pytest.fixture
def ssh_pod(tmp_path):
    """Makes running pods with a canonical venv."""
    pods = []

    def make(name="pod1", venv=True, openssh=True, env=None):
        pod = PracticePod(tmp_path, name)
        pods.append(pod)
        offline = {"HF_HOME": str(pod.workspace / "hf"), "PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}
        pod.server = pod.start(openssh, {**offline, **(env or {})})
        if venv:
            make_venv(pod.venv, borrow=True)
        return pod

    yield make
    for pod in pods:
        pod.stop()


@pytest.fixture
def project(tmp_path):
    made = PracticeProject(tmp_path / "project")
    made.create(["alpha==1.0", "beta==1.0"], gpu=["kernels==1.0"])
    return made


@pytest.fixture
def hub():
    with StandInHub() as running:
        yield running


@pytest.fixture(scope="session")
def seaweed():
    with s3.Seaweed() as running:
        yield running


@pytest.fixture
def bucket(seaweed):
    with s3.Bucket(seaweed) as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    with cluster() as database:
        yield database
