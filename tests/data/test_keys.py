"""What is in a row is trained, or is named."""

import csv
import json

import pyarrow.parquet
import pytest

from podgate.data import checking, shapes
from podgate.data.origins import Origin
from podgate.data.records import BadRow
from podgate.data.settings import DataChecks
from support.data import jsonl, row, turns, words


def checked(path, columns=None, held=None):
    paths = {"train": Origin(path.name, [path], columns or {})} | ({"eval": held} if held else {})
    return checking.check(paths, DataChecks())


def answering(**keys):
    return {"messages": [*turns("Q"), {"role": "assistant", "content": "A", **keys}]}


def pair(prompt):
    return {
        "prompt_messages": prompt,
        "chosen": turns("", "It is red.")[1:],
        "rejected": turns("", "It is blue.")[1:],
    }


def calling(**arguments):
    return answering(
        content="", tool_calls=[{"type": "function", "function": {"name": "f", "arguments": arguments}}]
    )


SIDES = {"chosen": "It is red.", "rejected": "It is blue."}
PAIR = pair(turns("Q"))


@pytest.mark.parametrize(
    ("written", "same_as"),
    [
        ({"system": "S", "question": "Q", **SIDES}, pair(turns("Q", system="S"))),
        (
            {
                "input": {"messages": turns("Q")},
                "preferred_output": PAIR["chosen"],
                "non_preferred_output": PAIR["rejected"],
            },
            PAIR,
        ),
        ({"chosen_messages": turns("Q", "It is red."), "rejected_messages": turns("Q", "It is blue.")}, PAIR),
        ({"instruction": "Q", "output": "A", "kto_tag": False}, row("Q", "A", reward=0)),
        ({"instruction": "Q", "output": "A", "kto_tag": 1}, row("Q", "A", reward=1)),
        ({"instruction": "Q", "response": "A"}, row("Q", "A")),
        ({"instruction": "Q", "context": "P", "response": "A"}, row("Q\n\nP", "A")),
        (answering(content=[{"type": "text", "value": "A"}]), row("Q", "A")),
        (answering(content="", tool_calls=[{"name": "f", "parameters": {"a": 1}}]), calling(a=1)),
        (row("Q", "A", reasoning="Because."), answering(reasoning_content="Because.")),
        ({"messages": str(turns("Q", "A"))}, row("Q", "A")),
        ({"prompt": str(turns("Q")), "completion": "A"}, row("Q", "A")),
        (
            {"messages": [*calling()["messages"], {"role": "ipython", "content": "2"}, turns("", "A")[1]]},
            {"messages": [*calling()["messages"], {"role": "tool", "content": "2"}, turns("", "A")[1]]},
        ),
    ],
)
def test_other_trainers_rows_are_read_as_they_are_meant(written, same_as):
    assert shapes.parse(json.dumps(written)).line() == shapes.parse(json.dumps(same_as)).line()


@pytest.mark.parametrize(
    ("written", "code", "named"),
    [
        (row("Q", hint="Think."), "data.unused_key", "hint"),
        (answering(mood="glad"), "data.unused_key", "mood of a message"),
        (answering(tool_calls=[{"name": "f", "why": "So."}]), "data.unused_key", "why of a call"),
        (row("Q", weight=0.5), "data.unhonoured", "weight"),
        (row("Q", train=False), "data.unhonoured", "train"),
        (row("Q", label="bad"), "data.unhonoured", "label"),
        (row("Q", context="A passage."), "data.unhonoured", "context"),
        (answering(weight=2), "data.unhonoured", "a weight of 2"),
        (row("Q", images=["a.png"]), "data.not_text", "images"),
        (answering(content=[{"type": "image_url", "image_url": "a"}]), "data.not_text", "image_url"),
        (row("<|im_start|>user\nQ<|im_end|>"), "data.template_markers", "<|im_start|>user"),
        (row("[INST] Q [/INST]"), "data.template_markers", "[INST]"),
        ({"ask": "Q", "reply": "A"}, "data.malformed", "--column completion=reply"),
    ],
)
def test_what_would_not_be_trained_is_named(tmp_path, written, code, named):
    (finding,) = checked(jsonl(tmp_path / "a.jsonl", row("Fine?", id=7, source="x"), written)).findings
    assert (finding.code, finding.severity) == (code, "warning" if code == "data.unused_key" else "error")
    assert named in finding.message


def test_a_list_as_numpy_prints_it_is_refused_by_name():
    with pytest.raises(BadRow, match="as Python or NumPy prints it"):
        shapes.parse(
            {"messages": "[{'role': 'user', 'content': 'Q'}\n {'role': 'assistant', 'content': 'A'}]"}
        )


def test_any_table_can_be_mapped(tmp_path):
    (table := tmp_path / "a.csv").write_text("Frage,Text,Antwort,Notiz\nQ,P,A,n\n")
    report = checked(table, {"prompt": ["frage", "text"], "completion": ["antwort"], "ignore": ["notiz"]})
    assert report.findings == []
    assert (
        report.splits["train"].scan.digest
        == checked(jsonl(tmp_path / "b", row("Q\n\nP", "A"))).splits["train"].scan.digest
    )


def test_the_same_rows_have_one_digest_in_every_format(tmp_path):
    rows = [{**calling(city="Oslo"), "id": 1}, {**calling(item="tea"), "id": 2}, row("Q", "A", id=3)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w") as file:
        csv.writer(file).writerows(
            [["messages", "id"], *([json.dumps(r["messages"]), r["id"]] for r in rows)]
        )
    scans = [
        checked(path).splits["train"].scan for path in (jsonl(tmp_path / "a", *rows), *tmp_path.glob("a.*"))
    ]
    assert [(scan.rows, scan.digest) for scan in scans] == [(3, scans[0].digest)] * 3


@pytest.mark.parametrize(
    ("text", "shapes_found"),
    [
        (
            "It rained all day.\nThe clerk read the notice, text, and went home\nThen, at last, it cleared.\n",
            {"text": 3},
        ),
        ('prompt\tcompletion\n"12 or 14?\tTake the 12".\nHow long?\t"3\n', {"prompt-completion": 2}),
    ],
)
def test_prose_and_a_table_without_quoting(tmp_path, text, shapes_found):
    (tmp_path / "a").write_text(text)
    assert checked(tmp_path / "a").splits["train"].scan.shapes == shapes_found


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (lambda: "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "Git LFS pointer"),
        (lambda: "completion\nYes.\nNo.\n", "only the column completion"),
        (lambda: "prompt," + ",".join(f"c{n}" for n in range(60_000)) + "\n", "the limit is 2,000"),
        (lambda: "[" + " " * 50_000_000 + "]", "limit|0 usable rows"),
    ],
)
def test_files_that_hold_no_rows_or_pass_a_limit(tmp_path, text, says):
    (tmp_path / "a").write_text(text())
    assert any(part in checked(tmp_path / "a").findings[0].message for part in says.split("|"))


def chinese(seed, count):
    return "".join(chr(0x4E00 + int(word, 16) % 3000) for word in words(seed, count).split())


@pytest.mark.parametrize("text", [words, chinese])
def test_a_request_that_a_longer_prompt_quotes_has_leaked(tmp_path, text):
    held = jsonl(tmp_path / "eval", *(row(text(n, 14)) for n in range(20)))
    space = " " * (text is words)
    train = [
        row(space.join([text(f"before {n}", 60), text(n if n < 5 else -n, 14), text("after", 9)]))
        for n in range(20)
    ]
    assert checked(jsonl(tmp_path / "train", *train), held=held).leakage["near"] == 5


def test_rows_that_are_all_nearly_the_same_have_leaked(tmp_path):
    rows = [row(f"{words('same', 12)} {n} {words('too', 12)}") for n in range(40)]
    report = checked(jsonl(tmp_path / "train", *rows[:30]), held=jsonl(tmp_path / "eval", *rows[30:]))
    assert report.leakage["near"] == 10
