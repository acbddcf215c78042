import shutil
from types import SimpleNamespace

import pytest

from podgate.agent import locks
from podgate.agent.archive import deleting, planning, rechecking, restoring, sending, verifying
from support.hub import REPO, TOKEN
from support.trees import write


class Pod:
    """The pod's side of the work, called in this process on real files."""

    def __init__(self, site, root, spec):
        self.site, self.root, self.specs, self.runs = site, root, {"to": spec}, 0

    def plan(self, *patterns, **wish):
        self.runs += 1
        self.folder = str(self.root / f".podgate/runs/{self.runs}")
        defaults = {
            "retire": True,
            "discard": [],
            "to": "to",
            "secrets_to": None,
            "base": None,
            "protected": {},
            "others": [],
        }
        self.summary = planning.plan(
            self.site, {**defaults, "patterns": list(patterns), **wish}, self.specs, self.folder, None
        )
        self.findings = {finding["code"]: finding["message"] for finding in self.summary["findings"]}
        inventory = planning.load_inventory(self.folder, self.summary["digest"])
        start = len(str(self.root)) + 1
        return {entry.path[start:]: entry.fate for entry in inventory if entry.kind != "dir"}

    def send(self, proof="read"):
        archives = {name: {} for name in self.specs}
        heading = {
            "run": f"run-{self.runs}",
            "to": "to",
            "proof": proof,
            "approved_by": "ada",
            "archives": archives,
        }
        self.sent = sending.send(self.site, self.specs, self.folder, self.summary["digest"], heading)
        return self.sent

    def delete(self):
        return deleting.delete(self.site, self.specs, self.folder, self.sent["receipt_sha256"])

    def retire(self, *patterns, **wish):
        self.plan(*patterns, **wish)
        self.send()
        return self.delete()

    def restore(self, into=None):
        return restoring.restore(self.site, self.specs, self.folder, into)

    def recheck(self, by_listing=False):
        folder = shutil.copytree(self.folder, self.root / ".podgate/recheck", dirs_exist_ok=True)
        return rechecking.recheck(self.specs["to"], "to", str(folder), by_listing)

    def verify(self, path, base=None, by_listing=False):
        return verifying.verify(self.site, self.specs["to"], path, base, [], by_listing, base is None)


@pytest.fixture(autouse=True)
def hub_client_online(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)


@pytest.fixture
def make_pod(workspace, tmp_path, monkeypatch):
    # A job keeps its lock until its process ends, and here all jobs share one process.
    monkeypatch.setattr(locks, "take", lambda *_, **__: None)
    root = tmp_path / "workspace"
    root.mkdir()
    entry = {"local": True, "workspace": str(root), "project": str(root / "code/lab")}
    fleet = workspace.configure({"pod1": entry}, policy={"stale": [str(tmp_path / "old-home")]}).lab().fleet
    return lambda spec: Pod(fleet.site(fleet.pod("pod1")), root, spec)


@pytest.fixture
def on_hub(make_pod, hub):
    return make_pod({"kind": "hub", "repo": REPO, "endpoint": hub.url, "token": TOKEN, "prefix": "legacy"})


@pytest.fixture
def on_shelf(make_pod, tmp_path):
    return make_pod({"kind": "folder", "folder": str(tmp_path / "shelf"), "prefix": ""})


@pytest.fixture
def on_s3(make_pod, bucket):
    return make_pod(bucket.spec())


@pytest.fixture(params=["on_hub", "on_shelf", "on_s3"])
def pod(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def behind(pod, request, tmp_path):
    """The pod's archive as its owner sees it, who can change it without podgate."""
    kind, shelf = pod.specs["to"]["kind"], tmp_path / "shelf"
    if kind == "s3":
        return request.getfixturevalue("bucket")
    if kind == "hub":
        hub = request.getfixturevalue("hub")
        return SimpleNamespace(
            names=lambda: list(hub.files),
            get=lambda name: hub.files[name],
            put=lambda name, content: hub.commit({name: content}),
            remove=lambda name: hub.commit({name: None}),
        )
    return SimpleNamespace(
        names=lambda: [str(path.relative_to(shelf)) for path in shelf.rglob("*") if path.is_file()],
        get=lambda name: (shelf / name).read_bytes(),
        put=lambda name, content: write(shelf, {name: content}),
        remove=lambda name: (shelf / name).unlink(),
    )
