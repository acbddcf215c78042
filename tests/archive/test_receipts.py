import json
from pathlib import Path

import pytest

from podgate.agent.archive import records
from podgate.agent.archive.receipts import Receipt, TooNew

STORED = sorted(Path(__file__).parent.parent.glob("stored/*/shelf/podgate-receipts/*/*.json"))


def as_json(receipt):
    return json.loads(json.dumps({**receipt.head, "entries": [entry.as_json() for entry in receipt]}))


@pytest.mark.parametrize("path", STORED)
def test_a_stored_receipt_is_read_whole_however_it_was_saved_again(path):
    text, value = path.read_bytes(), json.loads(path.read_bytes())
    again = b"".join(records.dump((receipt := Receipt.at(str(path))).head, receipt))
    assert json.loads(again) == value
    laid_out = [json.dumps(value, indent=indent).encode() for indent in (None, 0, 1, 2)]
    for saved in (
        text,
        again,
        text.replace(b"\n", b"\r\n"),
        text.rstrip(),
        text + b"\n",
        b"\xef\xbb\xbf" + text,
        *laid_out,
    ):
        assert as_json(Receipt.of([saved])) == value


@pytest.mark.parametrize("many", [0, 1, 9000])
def test_any_number_of_entries_come_back_and_a_cut_anywhere_is_damage(many):
    stored = Receipt.at(str(STORED[0]))
    text = b"".join(records.dump(stored.head, [next(iter(stored))] * many))
    assert len(list(Receipt.of([text]))) == len(json.loads(text)["entries"]) == many
    for end in (len(text) // 2, text.rindex(b"\n]") + 1, len(text) - 2):
        with pytest.raises(records.Damaged):
            list(Receipt.of([text[:end]]))


@pytest.mark.parametrize("text", [b"", b"\xff", b"[]", b"null", b"{}", b'{"format": 1, "entries": []}'])
def test_what_is_no_receipt_is_damaged(text):
    with pytest.raises(records.Damaged):
        list(Receipt.of([text]))


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"entries": [{"path": "/a"}]}, records.Damaged),
        ({"entries": ["/a"]}, records.Damaged),
        ({"entries": None}, records.Damaged),
        ({"format": 2}, TooNew),
    ],
)
def test_a_receipt_with_broken_entries_or_of_a_later_format_is_refused(change, error):
    with pytest.raises(error):
        list(Receipt.of([json.dumps({**json.loads(STORED[0].read_bytes()), **change}).encode()]))
