import hashlib
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from podgate.data import checking, exporting, reviewing, versions
from podgate.data.selecting import Selection
from podgate.data.settings import DataChecks
from podgate.data.sources import Sources
from podgate.errors import PodgateError
from podgate.ledger.ledger import Ledger
from support.data import branch, capture, jsonl, row, words


def export(root, *paths, method="sft", allow=(), selection=None, **options):
    root.mkdir(exist_ok=True)
    sources = Sources(list(paths), method, **options)
    made = exporting.export(
        root,
        Ledger(f"sqlite:///{root}/ledger.db"),
        "k",
        sources,
        DataChecks(),
        selection or Selection(),
        allow,
    )
    assert made.account["rows_in"] == made.account["rows_out"] + sum(made.account["set_aside"].values())
    return made


def rows_of(made):
    return [
        json.loads(line)
        for side in ("train", "dev", "eval")
        for line in made.version.file(side).read_text().splitlines()
    ]


def called(tool="read", **arguments):
    return {"expected": {"decision": "call", "tool": tool, "arguments": arguments}}


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"tool_schema_hash": "0" * 64}, "is stale"),
        ({"expected": {"decision": "clarify"}}, "needs a reason code"),
        ({"expected": {"decision": "unsupported", "reason_code": "ambiguous_intent"}}, "needs a reason code"),
        (called(None), "a call with no tool"),
        ({**called("secret"), "available_tools": ["secret"]}, "held out"),
        ({"available_tools": ["clock"]}, "was not offered"),
        ({**called("other"), "available_tools": ["other"]}, "in neither the inventory nor its own schemas"),
        (called(path="a", colour="red"), "invents the argument colour"),
        (called(path=None), "lacks the required argument path"),
        (called(path="a", lines=True), "lines should be of type integer"),
        ({"policy_outcome": {"evaluated": False}}, "was not evaluated"),
        ({"example_id": "in-a"}, "is also that of"),
        ({"lineage_group_id": "g", "split": "eval"}, "in the same group is train"),
        ({"approval_state": "maybe"}, "`approval_state` is 'maybe'"),
    ],
)
def test_why_a_capture_is_refused(tmp_path, changes, says):
    capture(tmp_path / "in", "a", lineage_group_id="g", split="train")
    capture(
        tmp_path / "in",
        "own",
        **called("own"),
        available_tools=["own"],
        available_tools_schema={"own": {"description": ""}},
    )
    capture(tmp_path / "in", "z", **changes)
    counts, (finding,) = reviewing.check_captures(tmp_path / "in", tmp_path / "tools.json")
    assert (counts["valid"], finding.code) == (2, "capture.invalid")
    assert says in finding.message.partition("z.json: ")[2]
    assert export(tmp_path / "lab", tmp_path / "in", tools=tmp_path / "tools.json").version is None


def test_captures_become_rows_and_every_one_is_accounted_for(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    capture(one, "same", request="Open a.", approval_state="pending", split="train", lineage_group_id="g")
    capture(two, "same", expected={"decision": "clarify", "reason_code": "ambiguous_target"}, split="eval")
    capture(two, "kin", lineage_group_id="g", role="tester")
    capture(two, "unreviewed", review_status=None)
    capture(two, "refused", review_status="rejected", tool_schema_hash="old")
    capture(two, "own", governance={"candidate_vs_incumbent": "self_incumbent"})
    (tmp_path / "system.txt").write_text("{role} {{x}}\n{tools_block}\n")

    made = export(tmp_path / "lab", one, two, tools=tmp_path / "tools.json", template=tmp_path / "system.txt")

    assert made.account["set_aside"] == {"pending": 1, "rejected": 1, "self_incumbent": 1}
    assert made.account["balance"] == {
        "decision": {"call": 2, "clarify": 1},
        "tool": {"read": 2},
        "role": {"coder": 2, "tester": 1},
    }
    (first,) = (each for each in rows_of(made) if each["example_id"] == "one-same")
    assert [message["content"] for message in first["messages"]] == [
        "coder {x}\n- read: Read a file.\n    - path (string, required): Which.\n    - lines (integer): How many.\n"
        "- clock: Tell the time.\n    (no parameters)\n",
        "Open a.\n\n[approval context: pending]",
        '{"decision": "call", "tool": "read", "arguments": {"path": "a", "lines": null}}',
    ]
    meta = made.version.meta()
    assert (meta["train_count"], meta["eval_count"], meta["lineage_groups"]["train"]) == (2, 1, ["g"])
    assert (
        meta["train_sha256"]
        == hashlib.sha256(made.version.file("train").read_bytes()).hexdigest()
        == made.account["splits"]["train"]["digest"]
    )
    assert {s["digest"]: s["name"] for s in meta["sources"]}[first["provenance"]["source_digest"]] == "one"


EVENTS = [
    {"event": "tool_call", "data": {"callId": "x", "toolName": "ls", "args": {"path": "."}}},
    {"event": "tool_call", "data": {"callId": "y", "toolName": "cat", "args": {}}},
    {"event": "tool_result", "data": {"callId": "y", "error": "denied"}},
    {"event": "tool_result", "data": {"callId": "x", "output": "a b"}},
]


@pytest.fixture
def rollouts(tmp_path):
    return jsonl(
        tmp_path / "rollouts.jsonl",
        "# A comment",
        {"rollout_id": "r1", "fork_map": {}},
        branch("r1", 0, 1, total_score=0.9, tool_call_sequence=EVENTS),
        branch("r1", 1, 1, total_score=0.5, verifier_results=[{"evidence_source": "attested", "signer": {}}]),
        branch(
            "r1",
            2,
            0,
            total_score=2,
            tool_call_sequence=[{"tool_name": "rm", "args": {}, "result": {"ok": False}}],
        ),
        branch("r1", 3, 0, objective_status="unknown"),
        branch("r2", 0, 1, verifier_results=[{"evidence_source": "attested", "signer": {"key_id": "k"}}]),
        branch("r2", 1, None, objective_status="pass"),
    )


@pytest.mark.parametrize(
    ("method", "attested", "count"),
    [("sft", False, 4), ("sft", True, 3), ("ppo", False, 5), ("dpo", False, 1)],
)
def test_rollouts(tmp_path, rollouts, method, attested, count):
    made = export(tmp_path / "lab", rollouts, method=method, attested=attested)
    rows = rows_of(made)
    assert (len(rows), made.account["rows_in"], {each["schema_version"] for each in rows}) == (
        count,
        7,
        {f"{method}/v1"},
    )
    assert all(each["provenance"].keys() >= {"source", "rollout_id", "task_hash"} for each in rows)
    if method == "ppo":
        assert sorted(each["reward"] for each in rows) == [0, 1, 1, 1, 1]
    if method == "dpo":
        chosen, rejected = (
            [turn.get("tool_calls", [{}])[0].get("function", turn["content"]) for turn in rows[0][side]]
            for side in ("chosen", "rejected")
        )
        assert chosen == [
            {"name": "ls", "arguments": {"path": "."}},
            "a b",
            {"name": "cat", "arguments": {}},
            '{"error": "denied"}',
            "Answer 0",
        ]
        assert rejected == [{"name": "rm", "arguments": {}}, '{"ok": false}', "Answer 2"]


def test_job_manifests_never_share_a_name(tmp_path, rollouts):
    version = export(tmp_path / "lab", rollouts).version
    first, second = (versions.write_job_manifest(tmp_path / "lab", version, "a/b") for _ in range(2))
    dataset = json.loads(first.read_text())["dataset"]
    assert first != second
    records = map(json.loads, (first.parent / dataset["path"]).read_text().splitlines())
    lines = "".join(
        json.dumps(each, sort_keys=True, separators=(",", ":"), ensure_ascii=False) + "\n" for each in records
    )
    assert hashlib.sha256(lines.encode()).hexdigest() == dataset["content_digest"]


ROWS = [row(words(n)) for n in range(40)]


def test_the_same_content_is_the_same_version_anywhere(tmp_path):
    here = export(tmp_path / "a", jsonl(tmp_path / "rows.jsonl", *ROWS)).version
    (tmp_path / "other.json").write_bytes(
        json.dumps(ROWS[::-1], indent=2).replace("\n", "\r\n").encode("utf-16")
    )
    there, again = (export(tmp_path / lab, tmp_path / "other.json").version for lab in "ba")
    assert here.id == there.id == again.id
    assert [path.name for path in here.folder.parent.iterdir() if path.is_dir()] == [here.id]


def test_exports_at_once_agree_on_every_rows_side(tmp_path):
    sources = [jsonl(tmp_path / f"{n}.jsonl", *ROWS[:n]) for n in (30, 40, 40)]
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        made = [each.version for each in pool.map(export, [tmp_path / "lab"] * 3, sources)]
    sides = [{each.identity: each.inherited for each in version.rows()} for version in made]
    assert made[1].id == made[2].id
    assert sides[0].items() <= sides[1].items()


def test_a_changed_version_is_refused(tmp_path):
    version = export(tmp_path / "lab", jsonl(tmp_path / "rows.jsonl", *ROWS)).version
    version.file("eval").chmod(0o644)
    version.file("eval").write_text("")
    with pytest.raises(PodgateError, match="has changed since it was exported"):
        export(tmp_path / "lab", tmp_path / "rows.jsonl")


def test_a_sidecar_that_has_lost_a_key_is_refused(tmp_path):
    version = export(tmp_path / "lab", jsonl(tmp_path / "rows.jsonl", *ROWS)).version
    meta = {key: value for key, value in version.meta().items() if key != "train_count"}
    version.sidecar.chmod(0o644)
    version.sidecar.write_text(json.dumps(meta))
    with pytest.raises(PodgateError, match="has changed since it was exported"):
        version.files()


def test_what_blocks_an_export_and_the_ways_on(tmp_path):
    token = "ghp_" + "x" * 36
    source = jsonl(tmp_path / "rows.jsonl", *ROWS, row("My key", token), "{")
    assert [finding.code for finding in export(tmp_path / "lab", source).findings] == ["data.malformed"]
    blocked = export(tmp_path / "lab", source, allow=["data.malformed"])
    assert (blocked.version, blocked.findings[-1].message.splitlines()[1]) == (
        None,
        f"{source}:41: GitHub token",
    )
    made = export(tmp_path / "lab", source, allow=["data.malformed"], redact=True)
    assert (made.account["redacted"], made.account["set_aside"]) == (
        {"GitHub token": 1},
        {"data.malformed": 1},
    )
    assert not [
        path
        for path in (tmp_path / "lab").rglob("*")
        if path.is_file() and token.encode() in path.read_bytes()
    ]
    assert (
        export(tmp_path / "lab", source, method="dpo", allow=["data.malformed", "data.wrong_kind"]).version
        is None
    )


def test_tools_keep_their_key_order_through_export_and_the_training_copy(tmp_path):
    written = '[{"name":"f","description":"d"}]'
    version = export(tmp_path / "lab", jsonl(tmp_path / "rows", row("Q", tools=json.loads(written)))).version
    frozen = checking.check(version.files(), DataChecks(), store=tmp_path / "store").splits["train"].frozen
    assert written in frozen.read_text()


def questions(made, side):
    return {
        json.loads(line)["messages"][0]["content"]
        for line in made.version.file(side).read_text().splitlines()
    }


def test_dedupe_limit_shares_and_seed(tmp_path):
    rows = [row(words(n)) for n in range(60)]
    rows += [{**one, "id": "again"} for one in rows[:5]]
    forwards, backwards = jsonl(tmp_path / "a", *rows), jsonl(tmp_path / "b", *reversed(rows))

    def made(name, path, seed):
        return export(tmp_path / name, path, selection=Selection(0.1, 0.25, seed, dedupe=True, limit=40))

    first, same, other = made("1", forwards, 1), made("2", backwards, 1), made("3", forwards, 2)
    assert first.account["set_aside"] == {"repeated": 5, "over the limit": 20}
    assert [len(questions(first, side)) for side in ("train", "dev", "eval")] == [26, 10, 4]
    assert first.version.id == same.version.id
    assert questions(first, "eval") != questions(other, "eval")
    assert (first.inherited, made("1", forwards, 1).inherited) == (0, 40)


def test_a_repeat_that_is_left_out_still_joins_its_groups(tmp_path):
    rows = [row(words(n), group_id=group) for n, group in [(0, "a"), (1, "a"), (1, "b"), (2, "b")]]
    made = export(
        tmp_path,
        jsonl(tmp_path / "a", {**rows[0], "split": "eval"}, *rows[1:], row(words(3))),
        selection=Selection(dedupe=True),
    )
    assert made.account["set_aside"] == {"repeated": 1}
    assert questions(made, "eval") == {words(0), words(1), words(2)}


def test_a_warning_names_its_split(tmp_path):
    rows = [row(words(n), "Ask ada@lab.org.", split=side) for n, side in enumerate(["train", "eval", "eval"])]
    made = export(tmp_path, jsonl(tmp_path / "a", *rows))
    assert [finding.message.splitlines()[0] for finding in made.findings] == [
        "There is personal data in 1 train row",
        "There is personal data in 2 eval rows",
    ]
