import hashlib
import json
from collections import Counter

import pytest

from podgate.data import checking, sensitive
from podgate.data.settings import DataChecks
from support.data import jsonl, row, turns, words

TOKEN = "hf_" + "a1B2" * 9


@pytest.fixture
def check(tmp_path):
    def run(train, held=None, allow=(), **rules):
        paths = {
            name: jsonl(tmp_path / f"{name}_k.jsonl", *rows)
            for name, rows in (("train", train), ("eval", held))
            if rows
        }
        return checking.check(paths, DataChecks(**rules), allow)

    return run


def found(report):
    return {finding.code: finding.severity for finding in report.findings}


def test_leaks_are_counted_in_eval_rows(check):
    system, long = words("system", 600), words("long", 200).split()
    train = [row(words(n), system=system, group_id=f"g{n}") for n in range(30)]
    train += [
        row("What is the weather like in Paris today?", system=system),
        row(" ".join(long), system=system),
    ]
    train += [{"messages": turns(words("opening"), "Yes.", "And then?", "No.", system=system)}]
    held = [row(words(f"new {n}"), system=system) for n in range(30)] + [
        row(words(1).upper().replace(" ", "  "), "Another answer.", system=system),
        row(words(1), system=system),
        row(words("opening"), system=system),
        row(words(2), system="Another system prompt."),
        row("What's the weather like in Paris today", system=system),
        row(" ".join(word if n % 8 else "other" for n, word in enumerate(long)), system=system),
        row(words("kin"), system=system, lineage_group_id="g3"),
    ]
    report = check(train, held)
    assert report.leakage == {"exact": 3, "near": 3, "lineage": 1}
    assert found(report) == {
        "leakage.exact": "error",
        "leakage.near": "warning",
        "leakage.lineage": "error",
        "data.contradictory": "warning",
    }
    assert "eval_k.jsonl:31 and " in next(f.message for f in report.findings if f.code == "leakage.exact")
    assert found(check(train, held, near="error"))["leakage.near"] == "error"


def test_an_instruction_that_all_requests_share_makes_none_near(check):
    def asked(seed):
        return row(f"{words('instruction', 150)} {words(seed, 12)}")

    held = [asked(f"eval {n}") for n in range(10)]
    assert check([asked(n) for n in range(20)], held).leakage["near"] == 0
    assert check([row(held[0]["messages"][0]["content"] + " please")], held).leakage["near"] == 1


def test_a_paraphrase_without_spaces(check):
    assert check([row("请问今天北京的天气怎么样呢")], [row("今天北京的天气怎么样")]).leakage["near"] == 1


def test_any_benchmark(check, tmp_path):
    questions = [{"question": words(name, 12), "answer": 4} for name in ("same", "quoted", "clean")]
    train = [row(words("same", 12), system="Ours."), row(f"{words('before', 60)} {words('quoted', 12)}")]
    report = check(train, benchmarks=[str(jsonl(tmp_path / "bench", *questions))])
    assert list(report.benchmarks.values()) == [{"exact": 1, "near": 1, "lineage": 0}]
    assert found(report) == {"benchmark.exact": "error", "benchmark.near": "warning"}


@pytest.mark.parametrize(
    ("train", "expected"),
    [
        ([row("a"), row("b")], {}),
        ([row("a")], {"data.too_few": "error"}),
        ([row("a"), {"text": "b"}], {"data.mixed": "error"}),
        ([row("a"), row("b", review_status="Pending")], {"data.pending": "error"}),
        ([row("a"), row("b", f"Use\n{TOKEN}")], {"data.credential": "error"}),
        ([row("a"), row("b", "Write to ada@example.org")], {"data.personal": "warning"}),
        ([row("a", example_id=1), row("a", example_id=2)], {"data.duplicates": "warning"}),
        ([row("a", "Yes."), row("A", "No.")], {"data.contradictory": "warning"}),
        (
            [{"prompt": "a", "chosen": x, "rejected": y} for x, y in ("xy", "yx")],
            {"data.contradictory": "warning"},
        ),
        ([row(str(n), decision="call" if n else "clarify") for n in range(9)], {"data.imbalance": "warning"}),
    ],
)
def test_each_gate(check, train, expected):
    report = check(train, min_train=2)
    assert found(report) == expected
    assert TOKEN not in str(report.findings)


def test_bad_rows_can_be_allowed_but_not_all_rows(check):
    assert found(check([row("a"), "{"], allow=["data.malformed"])) == {"data.malformed": "warning"}
    assert (
        found(check([row("a", "")], allow=["data.empty_answer", "data.too_few"]))["data.too_few"] == "error"
    )


@pytest.mark.parametrize(
    ("secret", "kind"),
    [
        (TOKEN, "Hugging Face token"),
        ("AKIA" + "IOSFODNN7EXAMPLE", "AWS key"),
        ("sk-proj-" + "x1" * 20, "API key"),
        (
            "-----BEGIN RSA PRIVATE KEY-----\nMIIEow" + "A" * 60 + "\nmore\n-----END RSA PRIVATE KEY-----",
            "private key",
        ),
        ("ada.l+x@mail.example.org", "email address"),
        ("+44 20 7946 0958", "phone number"),
        ("(415) 555-0132", "phone number"),
        ("4111 1111 1111 1111", "card number"),
        ("078-05-1120", "social security number"),
    ],
)
def test_redaction_removes_all_of_it_everywhere(check, secret, kind):
    written, removed = row(f"Take\n{secret}, thanks.", meta={"deep": [secret]}), Counter()
    assert kind in check([written]).findings[0].message
    clean = sensitive.redact(written, removed)
    assert (clean["messages"][0]["content"], removed) == (f"Take\n[{kind.upper()}], thanks.", {kind: 2})
    assert check([clean]).findings == []


@pytest.mark.parametrize(
    "text",
    [
        "On 2024-01-15 10:30 it was 3.14159265358",
        "4111 1111 1111 1112",
        "task-" + "a" * 40,
        "postgres://user:password@db",
        "1,000,000,000",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert sensitive.redact(text, Counter()) == text


@pytest.mark.parametrize(
    ("changes", "rules", "expected"),
    [
        ({}, {"require_validator_pass": True, "tool_schema_hash": "abc"}, {}),
        ({"train_sha256": "0" * 64}, {}, {"data.changed": "error"}),
        ({"validator": {"verdict": "skipped"}}, {}, {"data.validator": "error"}),
        ({"validator": {"verdict": "N/A"}}, {"require_validator_pass": False}, {"data.validator": "warning"}),
        ({"contains_pending": True}, {}, {"data.pending": "error"}),
        ({"lineage_groups": {"train": ["g"], "eval": ["g"]}}, {}, {"leakage.lineage": "error"}),
        ({}, {"tool_schema_hash": "def"}, {"data.inventory_changed": "error"}),
        ({"contains_pending": None}, {}, {"sidecar.missing": "error"}),
        ({"eval_sha256": None}, {}, {"sidecar.missing": "error"}),
        (None, {}, {}),
        (None, {"reject_pending_review": True}, {"sidecar.missing": "error"}),
        (
            None,
            {"require_lineage_split_isolation": True},
            {"sidecar.missing": "error", "leakage.unknown": "unknown"},
        ),
    ],
)
def test_sidecar_gates(check, tmp_path, changes, rules, expected):
    train, held = (json.dumps(row(question)) for question in "ab")
    meta = {"tool_schema_hash": "abc", "contains_pending": False, "validator": {"verdict": "PASS"}}
    meta["lineage_groups"] = {"train": ["g"], "eval": ["h"]}
    meta.update(
        train_sha256=hashlib.sha256(f"{train}\r\n".encode()).hexdigest(),
        eval_sha256=hashlib.sha256(f"{held}\n".encode()).hexdigest(),
    )
    if changes is not None:
        jsonl(tmp_path / "k.meta.json", {**meta, **changes})
    assert found(check([train], [held], **rules)) == expected


def test_the_json_lists_more_bad_rows_than_a_finding(check):
    report = check([row("a"), *["{"] * 9])
    assert report.findings[0].message.endswith("and 4 more")
    assert len(report.as_json()["splits"]["train"]["problems"]["data.malformed"]) == 9
