import json
import math
import os
import struct

import pytest

from podgate.agent import seals, tensors
from podgate.agent.files import sha256_of
from podgate.agent.protocol import AgentError

LARGEST = {"F64": 1.7e308, "F32": 3.4e38, "BF16": 3.38e38, "F16": 65504.0}


def packed(dtype, value):
    if dtype == "BF16":
        return struct.pack("<f", value)[2:]
    return struct.pack({"F64": "<d", "F32": "<f", "F16": "<e", "I32": "<i"}[dtype], value)


def safetensors(dtype="F32", **named):
    header, body = {"__metadata__": {"format": "pt"}}, b""
    for name, values in named.items():
        data = b"".join(packed(dtype, value) for value in values)
        header[name] = {"dtype": dtype, "shape": [len(values)], "data_offsets": [len(body), len(body + data)]}
        body += data
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return str(folder)


def adapter(folder, weights=None):
    weights = safetensors(a=[1.0], b=[2.0]) if weights is None else weights
    return write(folder, {"adapter_config.json": b"{}", "adapter_model.safetensors": weights})


def test_a_seal_lists_every_file_but_itself(tmp_path):
    folder = write(tmp_path, {"a": b"12", "deep/b": b"345"})
    seals.seal(folder, "old")
    made = seals.seal(folder, "f1", 3)
    files = {name: sha256_of(f"{folder}/{name}") for name in ("a", "deep/b")}
    expected = {"format": 1, "fingerprint": "f1", "step": 3, "bytes": 5, "kind": "files", "tensors": 0}
    assert made == seals.whole(folder) == {**expected, "files": files}


@pytest.mark.parametrize(
    ("files", "kind", "count"),
    [
        ({"config.json": b"{}", "model.safetensors": safetensors(a=[1.0], b=[0.0])}, "model", 2),
        ({"config.json": b"{}", "model.safetensors": safetensors("I32", a=[0x7FC00000])}, "model", 1),
        ({"config.json": b"{}", "pytorch_model.bin": b"x"}, "model", 0),
        ({"config.json": b"{}", "training_args.bin": b"x"}, "files", 0),
    ],
)
def test_kinds(tmp_path, files, kind, count):
    made = seals.seal(write(tmp_path, files), "f1")
    assert (made["kind"], made["tensors"]) == (kind, count)


@pytest.mark.parametrize("dtype", LARGEST)
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_only_values_that_are_not_finite_are_refused(tmp_path, monkeypatch, dtype, bad):
    monkeypatch.setattr(tensors, "CHUNK", 32)
    # The last two have the upper and the lower bits of a full exponent, but neither has both.
    fine = [0.0, -LARGEST[dtype], 1e-7, LARGEST[dtype], 1.0] * 9
    assert seals.seal(adapter(tmp_path / "fine", safetensors(dtype, a=fine)), "f1")["tensors"] == 1
    with pytest.raises(AgentError, match=r"tensor b .* is not finite"):
        seals.seal(adapter(tmp_path / "bad", safetensors(dtype, a=fine, b=[*fine, bad])), "f1")
    assert not (tmp_path / "bad" / seals.NAME).exists()


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        (safetensors(), "no tensors"),
        (safetensors(a=[1.0], b=[]), "is empty"),
        (safetensors(a=[1.0])[:-1], "truncated"),
        (safetensors(a=[1.0])[:20], "truncated"),
        (safetensors(a=[1.0]) + b"x", "damaged"),
        (safetensors(a=[1.0]).replace(b"[1]", b"[2]"), "damaged"),
        (struct.pack("<Q", 2) + b"[]", "damaged"),
        (b"", "truncated"),
    ],
)
def test_unsound_weights_are_refused(tmp_path, weights, words):
    with pytest.raises(AgentError, match=words):
        seals.seal(adapter(tmp_path, weights), "f1")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "no folder"),
        ({seals.NAME: b"{}"}, "no files"),
        ({"adapter_config.json": b"{}"}, "no tensors"),
        ({"adapter_config.json": b"{}", "adapter_model.bin": b"x"}, "as safetensors"),
        ({"config.json": b"{}", "model-00001-of-00002.safetensors": safetensors(a=[1.0])}, "2 shards"),
    ],
)
def test_an_incomplete_folder_is_refused(tmp_path, files, words):
    with pytest.raises(AgentError, match=words):
        seals.seal(write(tmp_path / "out", files), "f1")


def test_links_are_sealed_and_pipes_are_not_read(tmp_path):
    folder = write(tmp_path, {"a": b"1"})
    for name, target in {"file": "a", "dangling": "gone", "folder": ".", "loop": "loop"}.items():
        (tmp_path / name).symlink_to(target)
    os.mkfifo(tmp_path / "pipe")
    assert set(seals.seal(folder, "f1")["files"]) == {"a", "file", "dangling", "folder", "loop"}
    assert seals.whole(folder)
    (tmp_path / "dangling").unlink()
    (tmp_path / "dangling").symlink_to("elsewhere")
    assert seals.whole(folder) is None


@pytest.mark.parametrize("text", [b"", b"\xff", b"[]", b'{"format": 1}'])
def test_a_damaged_seal_is_no_seal(tmp_path, text):
    assert seals.whole(write(tmp_path, {"a": b"1", seals.NAME: text})) is None


def test_the_newest_whole_checkpoint_is_taken(tmp_path):
    assert seals.newest_whole(str(tmp_path / "absent"), "f1") == (None, [])
    for step in (2, 9, 10, 11, 12, 13):
        seals.seal(adapter(tmp_path / f"checkpoint-{step}"), "other" if step == 13 else "f1", step)
    adapter(tmp_path / "checkpoint-10", safetensors(a=[1.0], b=[3.0]))
    (tmp_path / "checkpoint-11" / "adapter_config.json").unlink()
    (tmp_path / "checkpoint-12" / "extra").touch()
    adapter(tmp_path / "checkpoint-14")
    assert seals.newest_whole(str(tmp_path), "f1") == (
        str(tmp_path / "checkpoint-9"),
        [
            "checkpoint-14 was passed over: it has no readable seal.",
            "checkpoint-13 was passed over: it was made under another manifest.",
            "checkpoint-12 was passed over: extra is not in its seal.",
            "checkpoint-11 was passed over: adapter_config.json is missing.",
            "checkpoint-10 was passed over: adapter_model.safetensors differs from its seal.",
        ],
    )
