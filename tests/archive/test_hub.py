"""The Hub's habits, against the stand-in."""

import os
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest

from podgate.agent.archive import catalog, records
from podgate.agent.archive.receipts import on_pod
from podgate.agent.protocol import AgentError
from podgate.archive.registered import part_of
from podgate.uploader import hub as hub_store
from support.hub import READ_ONLY
from support.trees import write


def about(pod, **more):
    return catalog.about({**pod.specs["to"], "writing": True, **more})


def test_a_token_that_only_reads_is_refused_before_anything_is_planned(on_hub, hub):
    with pytest.raises(AgentError, match="the token may not create it"):
        about(on_hub, token=READ_ONLY)
    with pytest.raises(AgentError, match="the token may not create it"):
        about(on_hub, repo="strangers/archive")
    hub.commit({"a": b"a"})
    with pytest.raises(AgentError, match=r"403 You have read access.*Set HF_TOKEN"):
        about(on_hub, token=READ_ONLY)
    assert about(on_hub)["exists"] and about(on_hub, token=READ_ONLY, writing=False)["exists"]


@pytest.mark.parametrize(
    ("name", "rights", "may"),
    [
        ("Lab", ["repo.content.read", "repo.write"], True),
        ("lab", ["repo.content.read"], False),
        ("lab/other", ["repo.write"], False),
    ],
)
def test_a_fine_grained_token_creates_only_where_it_writes(name, rights, may):
    token = {
        "role": "fineGrained",
        "fineGrained": {"scoped": [{"entity": {"name": name}, "permissions": rights}]},
    }
    assert hub_store.may_create({"name": "ada", "auth": {"accessToken": token}}, "lab") is may


def test_the_quota_counts_the_owners_private_repos_and_their_history(on_hub, hub):
    hub.commit({"a": bytes(300)}), hub.commit({"a": bytes(200)})
    hub.stored_elsewhere = 10**11 - 600
    assert about(on_hub)["free_bytes"] == 100
    hub.lists_repos = False
    assert about(on_hub)["free_bytes"] == 10**11 - 500


def test_an_account_over_its_quota_is_told_so_and_its_token_is_not_blamed(on_hub, hub):
    write(on_hub.root, {"old/a": "a"})
    on_hub.retire("old")
    hub.over_quota = True
    with pytest.raises(AgentError, match=r"storage limit reached.*over its storage quota") as refused:
        on_hub.restore()
    assert "HF_TOKEN" not in str(refused.value)


def test_raced_commits_a_dead_connection_and_xets_failures_are_got_past(on_hub, hub, monkeypatch):
    real, failures = huggingface_hub.HfApi.create_commit, [ConnectionError("xet"), TimeoutError("xet")]

    def commit(*given, **named):
        if failures:
            raise failures.pop()
        return real(*given, **named)

    monkeypatch.setattr(huggingface_hub.HfApi, "create_commit", commit)
    monkeypatch.setattr(hub_store.random, "uniform", lambda *_: 0.01)
    monkeypatch.setattr(hub_store, "SILENCE_SECONDS", 3)
    hub.commit({"a": b"a"})
    hub.faults = [("/tree/", "silence"), *(("/commit/", fault) for fault in (409, 412, "silence"))]
    write(on_hub.root, {"old/a": "text"})
    assert on_hub.retire("old")["files"] == 1
    assert (hub.faults, failures) == ([], [])


def test_one_packed_file_is_read_from_its_own_offset(on_hub, hub):
    old = write(on_hub.root / "old", {"a\n": os.urandom(3_000_000), "z\n": "last"})
    on_hub.retire("old")
    part, hub.served = part_of(on_pod(on_hub.folder), [str(old / "z\n")]), 0
    Path(on_hub.folder, "receipt.json").write_bytes(b"".join(records.dump(part.head, part)))
    assert (on_hub.restore()["files"], os.listdir(old)) == (1, ["z\n"])
    assert hub.served < 2000


def test_patience_counts_from_the_first_failure_and_not_from_the_start_of_a_long_upload(monkeypatch):
    clock = [1.0]
    monkeypatch.setattr(hub_store, "time", SimpleNamespace(monotonic=lambda: clock[0], sleep=lambda _: None))
    waiting = hub_store.Waiting("lab/archive")
    clock[0] += 3600
    waiting.after(ConnectionError("xet"))
    clock[0] += 121
    with pytest.raises(AgentError, match="xet"):
        waiting.after(ConnectionError("xet"))
