"""What is particular to buckets, on a real S3 server."""

import os
import signal

import pytest

from podgate.agent.archive import catalog
from podgate.agent.archive.backends import open_store
from podgate.agent.ports import free_port
from podgate.agent.protocol import AgentError
from podgate.practice.demo_lab import fingerprints
from podgate.uploader import s3
from support import s3 as support
from support.direct import in_a_fork
from support.trees import write

PART = 5 << 20


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(s3, "PART_BYTES", PART)
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)


def parts_sent(bucket):
    return sorted(int(line.rpartition("=")[2]) for line, _ in bucket.seen if "partNumber=" in line)


def killed_at_the_third_part(pod, bucket):
    def work():
        s3.PARTS_AT_ONCE = 1
        return pod.send()

    bucket.before = lambda line, _: "partNumber=3" in line and (os.kill(pid, signal.SIGKILL) or 500)
    pid = in_a_fork(work)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
    bucket.before, bucket.seen = lambda *_: None, []


@pytest.mark.parametrize("changed", [False, True])
def test_an_upload_that_is_killed_goes_on_with_its_next_part_unless_the_file_is_another(
    on_s3, bucket, changed
):
    old = write(on_s3.root / "old", {"big.bin": os.urandom(3 * PART + 9)})
    on_s3.plan("old")
    killed_at_the_third_part(on_s3, bucket)
    assert len(open_store(bucket.spec()).unfinished()) == 1
    if changed:
        write(old, {"big.bin": os.urandom(3 * PART + 9)})
    before = fingerprints(old)
    assert on_s3.retire("old")["files"] == 1
    assert (parts_sent(bucket), bucket.uploads()) == ([1, 2, 3, 4] if changed else [3, 4], [])
    assert (on_s3.restore()["failed"], fingerprints(old)) == ({}, before)


def test_what_a_kill_left_can_be_removed_and_a_failure_leaves_nothing(on_s3, bucket):
    write(on_s3.root / "old", {"big.bin": os.urandom(3 * PART)})
    on_s3.plan("old")
    killed_at_the_third_part(on_s3, bucket)
    (store := open_store(bucket.spec())).remove(list(store.unfinished()))
    assert bucket.uploads() == []
    bucket.faults = [("partNumber=2", 400)]
    with pytest.raises(AgentError, match="InvalidRequest"):
        on_s3.send()
    assert bucket.uploads() == []


def test_throttling_lost_replies_and_a_service_without_conditions_or_checksums_are_got_past(on_s3, bucket):
    old = write(on_s3.root / "old", {"big.bin": os.urandom(2 * PART), "small": "text"})
    before = fingerprints(old)

    def as_b2(_, headers):
        has_checksum = any("checksum" in name.lower() or "trailer" in name.lower() for name in headers)
        return 400 if has_checksum else 501 * ("If-None-Match" in headers)

    on_s3.plan("old")
    big = f"/lab/{bucket.root}pod1{old}/big.bin"
    bucket.before = as_b2
    bucket.faults = [
        ("partNumber=1", 503),
        ("partNumber=2", "lost"),
        (f"POST {big}?uploadId", "lost"),
        (f"GET {big}", "cut"),
    ]
    assert on_s3.send()["files"] == on_s3.delete()["files"] == 2
    assert (bucket.faults, on_s3.restore()["failed"], fingerprints(old)) == ([], {}, before)


@pytest.mark.parametrize("proof", ["read", "listing"])
def test_only_a_read_back_is_a_proof(on_s3, bucket, proof):
    """The object that is there has the right size, and claims the right hash."""
    old = write(on_s3.root / "old", {"a": "right"})
    on_s3.plan("old")
    on_s3.send()
    at = {"Bucket": "lab", "Key": f"{bucket.root}pod1{old}/a"}
    bucket.client.put_object(**at, Body=b"wrong", Metadata=bucket.client.head_object(**at)["Metadata"])
    assert on_s3.recheck(proof == "listing")["lost"] == [f"pod1{old}/a"]
    assert on_s3.verify("old", by_listing=proof == "listing")["different"] == ["a"]
    assert on_s3.plan("old") == {"old/a": "already"}
    assert on_s3.send(proof)["damaged"] == {"to": [f"pod1{old}/a"]}
    on_s3.delete(), on_s3.restore()
    assert (old / "a").read_text() == "right"


def test_a_plan_downloads_no_file_that_podgate_sent(on_s3, bucket):
    write(on_s3.root, {"old/a": "some text", "other/b": "some text"})
    on_s3.plan("old")
    on_s3.send()
    bucket.seen = []
    assert on_s3.plan("old", "other") == {"old/a": "already", "other/b": "already"}
    assert [line for line, _ in bucket.seen if line.startswith("GET") and "list-type" not in line] == []


def test_a_listing_has_all_its_pages_and_nothing_of_a_neighbour(bucket, monkeypatch):
    for name in ["x/", "x-neighbour/a", *(f"x/{n}" for n in range(7))]:
        bucket.put(name, b"")
    store = open_store(bucket.spec(url=f"{bucket.address}/x"))
    store._client.meta.events.register(
        "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=3)
    )
    assert sorted(store.listing()) == list("0123456")
    assert sum("continuation-token" in line for line, _ in bucket.seen) >= 2


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"keys": support.READ_ONLY}, "AccessDenied.*right to list, read and write"),
        (
            {"keys": {**support.KEYS, "aws_secret_access_key": "wrong"}},
            "SignatureDoesNotMatch.*AWS_SECRET_ACCESS_KEY",
        ),
        ({"keys": {**support.KEYS, "aws_access_key_id": "nobody"}}, "InvalidAccessKeyId.*`profile`"),
        ({"keys": {}}, "there are no keys"),
        ({"url": "s3://misspelt/archive"}, "NoSuchBucket.*Create the bucket"),
        ({"endpoint": f"http://127.0.0.1:{free_port()}"}, "Could not connect"),
    ],
)
def test_access_is_checked_before_anything_is_planned(bucket, change, said):
    with pytest.raises(AgentError, match=said):
        catalog.about(bucket.spec(writing=True, **change))


def test_a_bucket_that_strangers_can_read_is_public(seaweed, bucket):
    seaweed.client.create_bucket(Bucket=support.PUBLIC)
    assert catalog.about(bucket.spec(writing=True, url=f"s3://{support.PUBLIC}"))["public"]
    assert not catalog.about(bucket.spec(writing=True))["public"]


def test_it_takes_secrets_only_if_told_to(make_pod, bucket):
    pod = make_pod(bucket.spec(takes_secrets=True))
    write(pod.root / "old", {".env": "A=1"})
    assert pod.plan("old") == {"old/.env": "archive"}
    del pod.specs["to"]["takes_secrets"]
    assert pod.plan("old") == {"old/.env": "keep"}
