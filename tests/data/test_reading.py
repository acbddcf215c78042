import csv
import gzip
import hashlib
import io
import json
import re

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from podgate.data import checking, reading, scanning, shapes
from podgate.data.records import BadRow, NotARow
from podgate.data.scanning import Scanner, scan_file
from podgate.data.settings import DataChecks
from podgate.errors import Blocked
from podgate.evaluation.exam import read_exam
from support.data import jsonl, row, turns, words

CALL = {"type": "function", "function": {"name": "f", "arguments": {"a": 1}}}
CALLED = [
    *turns("Q"),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "2"},
    turns("", "A")[1],
]
PAIR = {
    "messages": turns("Q", "A"),
    "prompt_messages": turns("Q"),
    "chosen": turns("", "A")[1:],
    "rejected": turns("", "B")[1:],
}


def said(*pairs):
    return [{"from": who, "value": value} for who, value in pairs]


@pytest.mark.parametrize(
    ("written", "content"),
    [
        (
            {
                "messages": [
                    {"role": "user", "content": [{"type": "text", "text": "Q"}]},
                    {"Role": "Assistant", "content": "A", "tool_calls": None},
                ]
            },
            row("Q", "A"),
        ),
        ({"prompt": "Q", "completion": "A"}, row("Q", "A")),
        ({"prompt": turns("Q"), "completion": turns("", "A")[1:]}, row("Q", "A")),
        (
            {"instruction": "Q", "input": "I", "output": 42, "system": "S", "history": [["q", "a"]]},
            {"messages": turns("q", "a", "Q\n\nI", "42", system="S")},
        ),
        (
            {
                "conversations": said(
                    ("human", "Q"),
                    ("function_call", '{"name": "f", "arguments": {"a": 1}}'),
                    ("observation", "2"),
                    ("gpt", "A"),
                ),
                "tools": '[{"name": "f"}]',
            },
            {"messages": CALLED, "tools": [{"name": "f"}]},
        ),
        (
            {
                "messages": [CALLED[0], {"role": "assistant", "tool_calls": [CALL["function"]]}, *CALLED[2:]],
                "functions": [{"name": "f"}],
            },
            {"messages": CALLED, "tools": [{"name": "f"}]},
        ),
        ({"prompt": "Q", "chosen": "A", "rejected": "B"}, PAIR),
        ({"instruction": "Q", "chosen": "A", "rejected": "B"}, PAIR),
        (
            {
                "conversations": said(("human", "Q")),
                "chosen": said(("gpt", "A"))[0],
                "rejected": said(("gpt", "B"))[0],
            },
            PAIR,
        ),
        ({"chosen": turns("Q", "A"), "rejected": turns("Q", "B")}, PAIR),
        (
            {
                "prompt": "Q",
                "chosen": turns("Q", "A"),
                "rejected": turns("Q", "B"),
                "messages": turns("Q", "A"),
            },
            PAIR,
        ),
        ({"chosen": "Q A", "rejected": "Q B"}, PAIR),
        ({"chosen": "\n\nHuman: Q\n\nAssistant: A", "rejected": "\n\nHuman: Q\n\nAssistant: B"}, PAIR),
        ({**PAIR, "chosen": "A", "rejected": "B"}, PAIR),
        (row("Q", "A", reward="0,5"), row("Q", "A", reward=0.5)),
        ({"prompt": "Q", "completion": "A", "label": False}, row("Q", "A", reward=0.0)),
        ({"prompt": "Q"}, {"prompt": turns("Q")}),
        ({"text": "a\u2028b"}, {"text": "a\u2028b"}),
    ],
)
def test_every_shape_becomes_the_one_record(written, content):
    record = shapes.parse(json.dumps({**written, "family": "kept"}))
    assert (record.content(), record.extra["family"]) == (content, "kept")
    assert shapes.parse(record.line().decode()).line() == record.line()


ROWS = [{"instruction": 'Café; "why",\nor not?', "output": "Because"}, {"instruction": "Two", "output": "2"}]
LINES = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in ROWS)


def table(delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(
        [["Instruction", "OUTPUT "], *(line.values() for line in ROWS)]
    )
    return text.getvalue()


def parquet():
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), buffer)
    return buffer.getvalue()


SAVED = {
    "clean": LINES.encode(),
    "bom": LINES.encode("utf-8-sig"),
    "utf-16": LINES.encode("utf-16"),
    "utf-16 without a mark": LINES.encode("utf-16-le"),
    "utf-16, big end first": LINES.encode("utf-16-be"),
    "utf-32": LINES.encode("utf-32"),
    "gzipped utf-16": gzip.compress(LINES.encode("utf-16")),
    "crlf and blank lines": ("\n" + LINES.replace("\n", "\r\n \r\n")).encode(),
    "comments": ("# Exported today\n" + LINES).encode(),
    "array": json.dumps(ROWS).encode(),
    "indented array": json.dumps(ROWS, indent=2).encode("utf-16"),
    "indented objects": "\n".join(json.dumps(line, indent=2) for line in ROWS).encode(),
    "upper case": LINES.replace("output", "Output").encode(),
    "gzip": gzip.compress(LINES.encode()),
    "csv": table(",").encode(),
    "semicolons and a title": ("sep=;\nOur data, week 3\n;\n" + table(";")).encode("utf-8-sig"),
    "spaces after commas, in a fence": (
        '```csv\ninstruction, output\n"Café; ""why"",\nor not?", "Because"\nTwo, 2\n```\n'
    ).encode(),
    "tsv": table("\t").encode("utf-16"),
    "gzipped csv": gzip.compress(table(",").encode()),
    "parquet": parquet(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_has_one_digest_however_it_was_saved(tmp_path, how):
    (tmp_path / "data.jsonl").write_bytes(SAVED[how])
    scan = scan_file(tmp_path / "data.jsonl", Scanner("data"))
    records = (
        json.dumps(row(*line.values()), sort_keys=True, separators=(",", ":"), ensure_ascii=False) + "\n"
        for line in ROWS
    )
    assert (scan.rows, scan.set_aside, scan.digest) == (
        2,
        {},
        hashlib.sha256("".join(records).encode()).hexdigest(),
    )


@pytest.mark.parametrize(
    ("bad", "code", "cause"),
    [
        ('{"messages": [', "data.malformed", "not JSON"),
        ('{"text": "a", "text": "b"}', "data.malformed", "the key 'text' is given twice"),
        ('{"text": "\\ud83d"}', "data.malformed", "the text is not UTF-8"),
        ('{"text": "a", "x": ' + "[" * 70 + "]" * 70 + "}", "data.malformed", "nested more than 64 deep"),
        ('{"x": ' * 100_000, "data.malformed", "nested more than 64 deep"),
        (
            {"data": [row("Q")]},
            "data.malformed",
            "no known shape has the keys data; if the rows are in `data`",
        ),
        ({"prompt": "Q", "response": "A"}, "data.malformed", "`prompt` is followed by `response`"),
        ({"messages": turns("Q")}, "data.malformed", "the last message is not the assistant's"),
        ({"messages": [{"role": "bot", "content": "hi"}]}, "data.malformed", "the role 'bot' is none of"),
        ({"messages": [{"role": "user", "text": "hi"}]}, "data.malformed", "a user message has no `content`"),
        ({"messages": [CALLED[0], *CALLED[2:]]}, "data.malformed", "a tool's result follows no call"),
        (row("Q", label=1), "data.malformed", "`label` is 0 or 1"),
        (row("Q", " "), "data.empty_answer", "an assistant message is empty"),
        ({"instruction": "Q"}, "data.empty_answer", "an assistant message is empty"),
        (
            {"prompt": "Q", "chosen": "A", "rejected": "A "},
            "data.same_sides",
            "chosen and rejected are the same",
        ),
        (row("Q", reward=float("nan")), "data.bad_reward", "the reward is nan"),
        (row("Q", reward="1,234"), "data.bad_reward", "the reward '1,234' is not a plain number"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_row_is_named_and_counted(tmp_path, bad, code, cause):
    scan = scan_file(jsonl(tmp_path / "f", row("One"), "", bad, row("Two")), Scanner("f"))
    assert (scan.rows, scan.set_aside) == (2, {code: 1})
    assert scan.problems.examples[code][0].startswith(f"f:3: {cause}")


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (json.dumps(ROWS, indent=1)[:-2].encode(), "the array is never closed"),
        (json.dumps(ROWS, indent=1).replace('"Two"', "Two").encode(), "f:7: not JSON"),
        (gzip.compress(LINES.encode(), mtime=0)[:-9], "cut off or damaged"),
        (parquet()[:-9], "Parquet file is damaged"),
        (b"PK\x03\x04...", "save it as CSV"),
        (b"a,b\n1,2\n", "no header row has a column named"),
        (b"text,text\n1,2\n", "two columns named 'text'"),
        (b'text\n"open\nmore\n', "f:2: the quotes in this row do not pair up"),
        (b"prompt,completion\nHello, you,Hi\n", "f:2: the row has 3 cells, and the header 2"),
        (table(",").encode("cp1252"), "f:2: the text is not UTF-8"),
        (b'{"text": "' + b"x" * 2000 + b'"}\n', "f:1: the line has over 1,000 characters"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_damaged_or_ambiguous_file_says_why(tmp_path, monkeypatch, content, says):
    monkeypatch.setattr(reading, "MAX_ROW", 1000)
    (tmp_path / "f").write_bytes(content)
    assert says in str(scan_file(tmp_path / "f", Scanner("f")).problems.examples)


def test_an_array_larger_than_the_buffer_and_several_processes_change_nothing(tmp_path, monkeypatch):
    rows = [row(words(n, 50), example_id=n) for n in range(4000)] + [row("Q", "")]
    (tmp_path / "array").write_text(json.dumps(rows, indent=1))
    alone = scan_file(jsonl(tmp_path / "lines", *rows), Scanner("f"))
    monkeypatch.setattr(scanning, "BATCH_CHARACTERS", 20_000)
    assert scan_file(tmp_path / "lines", Scanner("f")) == alone
    array = scan_file(tmp_path / "array", Scanner("f"))
    assert (array.digest, array.lines[-1]) == (alone.digest, 2 + 13 * 3999)


KEYS = st.sampled_from(
    [
        *shapes.KEYS,
        *[
            "rejected",
            "completion",
            "output",
            "reward",
            "label",
            "role",
            "content",
            "tool_calls",
            "function",
            "name",
            "history",
            "system",
            "tools",
            "from",
            "value",
        ],
        "branch_index",
        "rollout_id",
        "task",
        "tool_call_sequence",
        "event",
        "data",
    ]
)
LEAVES = (
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers(0, 2)
    | st.sampled_from(["", "user", "assistant", "a b", "[]", "{}"])
)


@given(
    st.dictionaries(
        KEYS,
        st.recursive(
            LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3)
        ),
        max_size=4,
    )
)
def test_any_row_is_a_record_or_has_a_cause(written):
    try:
        line = shapes.parse(json.dumps(written)).line()
    except (BadRow, NotARow) as refused:
        assert refused.args[0]
    else:
        assert isinstance(json.loads(line), dict)


def test_rows_on_one_line_are_told_apart_and_what_was_frozen_before_still_matches(tmp_path):
    file, rows = tmp_path / "rows.json", [{"prompt": f"Say {n}", "completion": str(n)} for n in range(3)]
    file.write_text(json.dumps(rows))
    assert [number for number, _ in reading.rows_of(file)] == [1, 2, 3]
    frozen = checking.check({"train": file}, DataChecks(), store=tmp_path).splits["train"].frozen
    as_released = re.sub(rb'"line":\d', b'"line":1', frozen.read_bytes())
    earlier = tmp_path / f"{hashlib.sha256(as_released).hexdigest()}.jsonl"
    earlier.write_bytes(as_released)

    assert checking.still_holds(file, earlier)
    with pytest.raises(Blocked, match="cannot tell them apart"):
        read_exam(earlier, 0.6)
    for changed in (rows[:2], [*rows, rows[0]], rows[::-1]):
        file.write_text(json.dumps(changed))
        assert not checking.still_holds(file, earlier)
