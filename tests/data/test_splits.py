import json

import pytest

from podgate.data import splits
from support.workspace import chat


def frozen(tmp_path, name, *rows):
    lines = (row if isinstance(row, str) else json.dumps(row, ensure_ascii=False) for row in rows)
    (tmp_path / name).write_text("\n".join(lines))
    return splits.freeze(tmp_path / name, tmp_path / "store")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"messages": [', "not a line of JSON"),
        ({"messages": [{"role": "user", "text": "hi"}]}, "a user message has no `content`"),
        ({"text": "hello"}, "not an object with a `messages` list"),
        ({"messages": [{"role": "user", "content": "hi"}]}, "the last message is not the assistant's"),
        ({"messages": [{"role": "bot", "content": "hi"}]}, "the role 'bot' is none of"),
        (
            {"messages": [{"role": "user", "content": "hi"}, {"role": "assistant"}]},
            "an assistant message is empty",
        ),
    ],
)
def test_a_bad_row_is_named_and_never_dropped(tmp_path, row, cause):
    (finding,) = splits.judge({"train": frozen(tmp_path, "train", chat(1), "", row)}, {"train": 1})
    assert finding.code == "data.malformed"
    assert f"train:3: {cause}" in finding.message


def test_a_line_separator_inside_a_string_is_text(tmp_path):
    split = frozen(tmp_path, "train", chat("a\u2028b"))
    assert json.loads(split.frozen.read_text())["messages"][0]["content"] == "Say a\u2028b"


def test_a_leak_is_seen_through_case_and_spacing(tmp_path):
    found = {
        "train": frozen(tmp_path, "train", chat("a b")),
        "eval": frozen(tmp_path, "eval", chat("c"), chat("A  B")),
    }
    (finding,) = splits.judge(found, {})
    assert finding.code == "leakage.exact"
    assert finding.message.endswith("eval:2")
