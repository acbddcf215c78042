"""What the archive engine counts on, for every kind in the table. A new kind needs a fixture `KIND_spec`."""

import hashlib
import io
import os
import queue
import tempfile
import threading

import pytest

from podgate.agent.archive import backends, relay
from podgate.agent.archive.folder import FolderStore
from podgate.agent.archive.store import Item, Missing, Store
from podgate.agent.work import Meter
from podgate.practice.demo_lab import fingerprints
from support.hub import REPO, TOKEN
from support.trees import write

FILES = {"small": b"text", "a/b/empty": b"", "a/large.bin": bytes(range(256)) * 5000}
SECRETS = {".env": "A=1", "notes.txt": "the token is hf_" + "a" * 34}


@pytest.fixture
def folder_spec(tmp_path):
    return {"folder": str(tmp_path / "shelf")}


@pytest.fixture
def hub_spec(hub):
    return {"repo": REPO, "endpoint": hub.url, "token": TOKEN}


@pytest.fixture
def s3_spec(bucket):
    return bucket.spec()


@pytest.fixture
def relay_spec(tmp_path, monkeypatch):
    """The controller's part is played by a thread for each store that is opened."""
    real, queues, threads = relay.RelayStore.__init__, [], []

    def pass_bytes(socket, replies):
        for reply in relay.serve(str(tmp_path / "shelf"), relay.bridge(socket, iter(replies.get, None))):
            replies.put(reply)

    def open_joined(store, spec):
        spec = {**spec, "socket": f"{spec['socket']}-{len(threads)}"}
        real(store, spec)
        queues.append(queue.Queue())
        threads.append(threading.Thread(target=pass_bytes, args=(spec["socket"], queues[-1]), daemon=True))
        threads[-1].start()

    monkeypatch.setattr(relay.RelayStore, "__init__", open_joined)
    with tempfile.TemporaryDirectory() as short:  # A socket's path has at most 107 bytes.
        yield {"socket": f"{short}/socket"}
        for replies, thread in zip(queues, threads, strict=True):
            replies.put(None)
            thread.join()


@pytest.fixture(params=backends.KINDS)
def spec(request):
    return {"kind": request.param, "prefix": "", **request.getfixturevalue(f"{request.param}_spec")}


@pytest.fixture
def store(spec):
    store = backends.open_store(spec)
    store.prepare()
    return store


def put(store, files):
    items = [Item(name, len(data), 0o644, lambda data=data: io.BytesIO(data)) for name, data in files.items()]
    store.put(items, Meter("sending"))
    store.pin()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_looking_creates_nothing_and_a_new_archive_is_private(spec):
    store = backends.open_store(spec)
    store.pin()
    assert store.listing() == {}
    with pytest.raises(Missing):
        list(store.read("small"))
    assert not store.about()["exists"]
    store.prepare()
    assert (store.about()["exists"], store.about()["public"]) == (True, False)


def test_what_was_put_is_listed_truly_and_read_back_by_another_job(spec, store, tmp_path):
    put(store, FILES)
    store.put([Item("by path", 4, 0o644, str(write(tmp_path, {"file": "path"}) / "file"))], Meter("sending"))
    later = backends.open_store(spec)
    later.prepare()
    later.pin()
    listing = later.listing()
    for name, data in {**FILES, "by path": b"path"}.items():
        blob = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
        claimed = (listing[name].get("sha256", sha256(data)), listing[name].get("blob", blob))
        assert claimed == (sha256(data), blob)
        assert (listing[name]["size"], b"".join(later.read(name))) == (len(data), data)


def test_digests_are_of_the_whole_or_of_spans_and_a_short_file_fails_its_span(store):
    put(store, FILES)
    large = FILES["a/large.bin"]
    assert store.digests("a/large.bin", None) == [sha256(large)]
    spans = [(3, 10), (1_000_000, 100_000), (len(large) - 5, 9)]
    assert store.digests("a/large.bin", spans) == [sha256(large[at : at + size]) for at, size in spans]


def test_a_read_starts_anywhere_and_what_is_removed_is_gone(store):
    put(store, FILES)
    large = FILES["a/large.bin"]
    for start in (1, len(large) - 1, len(large), len(large) + 1):
        assert b"".join(store.read("a/large.bin", start)) == large[start:]
    store.remove(["a/large.bin", "absent"])
    store.pin()
    assert store.listing().keys() - {".gitattributes"} == {"small", "a/b/empty"}
    assert store.unfinished() == {}


@pytest.mark.parametrize("name", ["absent", "a", "small/below"])
def test_what_is_not_a_file_there_is_missing(store, name):
    put(store, FILES)
    assert name not in store.listing()
    with pytest.raises(Missing):
        list(store.read(name))
    with pytest.raises(Missing):
        store.digests(name, None)


def test_proven_bytes_outlast_a_later_put_of_their_name(spec, store):
    put(store, {"name": b"first"})
    proven = backends.open_store({**spec, "revision": store.revision})
    put(store, {"name": b"later"})
    proven.pin()
    assert b"".join(proven.read("name")) == b"first"


def test_a_tree_is_retired_and_restored_and_secrets_go_only_where_they_are_taken(make_pod, spec):
    pod = make_pod(spec)
    old = write(pod.root / "old", {**FILES, **SECRETS, "odd\nname": "x"})
    (old / "link").symlink_to("small")
    before = fingerprints(old)
    assert pod.retire("old")["stayed"] == {}
    left = sorted(os.listdir(old)) if old.exists() else []
    assert left == ([] if spec["kind"] in ("folder", "relay") else sorted(SECRETS))
    assert pod.restore()["failed"] == {}
    assert fingerprints(old) == before


class Newcomer(Store):
    """A kind that says nothing of itself beyond what it must."""

    def __init__(self, spec):
        super().__init__(spec)
        self._folder = FolderStore(spec)

    def about(self):
        return self._folder.about()

    def prepare(self):
        self._folder.prepare()

    def listing(self):
        return self._folder.listing()

    def put(self, items, meter):
        self._folder.put(items, meter)

    def read(self, name, start=0):
        return self._folder.read(name, start)

    def remove(self, names):
        self._folder.remove(names)


@pytest.mark.parametrize("secrets_to", [None, "other"])
def test_a_new_kind_gets_no_secret_and_no_odd_name(make_pod, tmp_path, monkeypatch, secrets_to):
    monkeypatch.setitem(backends.KINDS, "new", f"{__name__}.Newcomer")
    pod = make_pod({"kind": "new", "folder": str(tmp_path / "shelf")})
    pod.specs["other"] = {"kind": "new", "folder": str(tmp_path / "other")}
    old = write(pod.root / "old", {**SECRETS, "plain": "x", "odd\nname": "y"})
    pod.retire("old", secrets_to=secrets_to)
    assert sorted(os.listdir(old)) == sorted(SECRETS)
    assert os.listdir(tmp_path / f"shelf/pod1{old}") == ["plain"]
