import json

import pytest

from podgate.agent.files import sha256_of
from podgate.agent.messages import EvaluationReport
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.models import base_model
from podgate.trainer.scoring import marking
from podgate.trainer.scoring.generation import greedy
from support import tiny_model

ASKED = {"role": "user", "content": "Tools: weather, clock. Oslo?"}
WEATHER = {"decision": "call", "tool": "weather", "arguments": {"city": "Oslo"}}


def said(content="", **more):
    return {
        "role": "assistant",
        "content": content if isinstance(content, str) else json.dumps(content),
        **more,
    }


def sit(bench, data, trained=None, **changes):
    """Each model's rows, or the error."""
    base = {"name": "base", "base_model": bench.pin(), "model": None, "adapter": None, "quantized": False}
    subjects = {"base": base}
    if trained:
        subjects["candidate"] = {**base, trained["seal"]["kind"]: trained["adapter_dir"]}
    request = {
        "format": 1,
        "track": "t",
        "device": "cpu",
        "function": None,
        "script": None,
        "max_new_tokens": 4,
    }
    request |= {"data": data["path"], "sha256": data["sha256"], "subjects": subjects, **changes}
    (bench.folder / "exam.json").write_text(json.dumps(request))
    if error := bench.run("evaluate", bench.folder):
        return error
    measured = bench.read(bench.folder / "measured.json", EvaluationReport)["subjects"]
    return {role: [row["scores"] for row in found["rows"]] for role, found in measured.items()}


@pytest.mark.parametrize("changes", [{}, {"adapter": None}], ids=["adapter", "full model"])
def test_training_turns_noise_into_right_decisions(bench, changes):
    trained = bench.train(train={"max_steps": 60, "batch_size": 8}, **changes)
    found = sit(bench, bench.data(), trained)
    for metric in ("decision_accuracy", "valid_json", "exact_match"):
        assert [sum(row[metric] for row in found[role]) for role in ("base", "candidate")] == [0, 8]
    assert max(row["loss"] for row in found["candidate"]) < 1 < min(row["loss"] for row in found["base"])


def test_the_held_out_loss_is_the_trainers_own(bench):
    data = bench.data([[ASKED, said("Cold.")]])
    first = bench.train(data={"train": data}, train={"max_steps": 1, "batch_size": 1})["losses"][0]
    assert sit(bench, data)["base"] == [{"loss": pytest.approx(first, abs=1e-4), "exact_match": 0}]


def test_preferences_and_a_scoring_function(bench):
    short, long = [said("a")], [said("a far longer answer")]
    pairs = [
        {"messages": [ASKED, *one], "prompt_messages": [ASKED], "chosen": one, "rejected": other}
        for one, other in ((short, long), (long, short))
    ]
    assert [row["preference_accuracy"] for row in sit(bench, bench.data(pairs))["base"]] == [1, 0]

    prompts = bench.data([{"prompt": [ASKED], "weight": weight} for weight in (2, 5)])
    assert "no answers to compare with" in sit(bench, prompts)
    path = bench.folder / "score.py"
    path.write_text("def heavy(completions, weight, **_):\n    return weight\n")
    script = {"path": str(path), "root": str(bench.folder), "sha256": sha256_of(str(path)), "imports": {}}
    assert sit(bench, prompts, function="score.py:heavy", script=script)["base"] == [
        {"score": 2},
        {"score": 5},
    ]


def test_answers_in_a_batch_are_those_given_alone(bench):
    model = base_model.load_weights(bench.model, "float32", "cpu")
    tokenizer = base_model.load_tokenizer("tiny", bench.model)
    prompts = [tokenizer(f"A shared start, {text}").input_ids for text in ("a", "then a longer end", "bb")]
    limits, stops = [9, 4, 12], [tokenizer.eos_token_id]
    alone = [
        greedy(model, [prompt], [limit], stops)[0] for prompt, limit in zip(prompts, limits, strict=True)
    ]
    assert len(set(map(tuple, alone))) == 3
    assert greedy(model, prompts, limits, stops) == alone


NATIVE = said(tool_calls=[{"function": {"name": "weather", "arguments": {"city": "Oslo"}}}])


@pytest.mark.parametrize(
    ("expected", "answer", "earned"),
    [
        (
            said(WEATHER),
            f"Sure:\n```json\n{json.dumps(WEATHER)}\n```",
            "decision valid right exact_arguments",
        ),
        (said(WEATHER), json.dumps({**WEATHER, "arguments": {"city": "Rome"}}), "decision valid right"),
        (said(WEATHER), json.dumps({**WEATHER, "tool": "clock"}), "decision valid"),
        (said(WEATHER), json.dumps({**WEATHER, "tool": "email"}), "decision valid fabricated"),
        (said(WEATHER), '{"decision": "clarify"} or {"decision": "call", "tool": "weather"}', "valid"),
        (said(WEATHER), '{"decision": "call"', ""),
        (said({"decision": "no_tool"}), json.dumps(WEATHER), "valid fabricated"),
        (said({"decision": "no_tool"}), "No tool is needed.", ""),
        (NATIVE, '<call>weather{"city":"Oslo"}</call>', "decision valid right exact_arguments"),
        (said("Hello."), "Good day.", "decision"),
    ],
)
def test_marks(expected, answer, earned):
    tokenizer = tiny_model.tokenizer()
    rows = [{"line": 1, "messages": [ASKED, one]} for one in (expected, NATIVE)]
    item = marking.items_of(Encoder(tokenizer), rows, has_function=False)[0]
    scores = marking.mark(item, tokenizer(answer, add_special_tokens=False).input_ids, tokenizer)["scores"]
    names = {
        name if name.startswith("exact") else name.partition("_")[0]
        for name, value in scores.items()
        if value
    }
    assert names == set(earned.split())


def test_reasoning_gets_room_to_finish_and_other_answers_are_reported_as_cut(bench):
    rambling = [ASKED, said("<think>" + "abcdefghijklmnopqrstuvwxyz" + "</think>7")]
    trained = bench.train(data={"train": bench.data([rambling] * 4)}, train={"max_steps": 80}, adapter=None)
    found = sit(bench, bench.data([[ASKED, said("7")]], "eval"), trained)
    assert [found[role][0]["exact_match"] for role in ("base", "candidate")] == [0, 1]
    subjects = json.loads((bench.folder / "measured.json").read_text())["subjects"]
    assert [subjects[role]["rows"][0]["cut"] for role in ("base", "candidate")] == [True, False]
