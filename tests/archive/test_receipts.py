import json
from pathlib import Path

import pytest

from podgate.agent.archive import receipts

STORED = sorted(Path(__file__).parent.parent.glob("stored/*/shelf/podgate-receipts/*/*.json"))


def test_a_stored_receipt_is_written_again_byte_for_byte():
    assert STORED
    for text in map(Path.read_bytes, STORED):
        assert receipts.dump(receipts.parse(text)) == text


@pytest.mark.parametrize("text", [b"", b"\xff", b"[]", b"null", b"{}", b'{"format": 1, "entries": []}'])
def test_what_is_no_receipt_is_damaged(text):
    with pytest.raises(receipts.Damaged):
        receipts.parse(text)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"entries": [{"path": "/a"}]}, receipts.Damaged),
        ({"entries": ["/a"]}, receipts.Damaged),
        ({"entries": None}, receipts.Damaged),
        ({"format": 2}, receipts.TooNew),
    ],
)
def test_a_receipt_with_broken_entries_or_of_a_later_format_is_refused(change, error):
    with pytest.raises(error):
        receipts.parse(json.dumps({**json.loads(STORED[0].read_bytes()), **change}).encode())
