"""Every chat template that TRL ships, with every kind of conversation."""

import datetime
import json
import re
from pathlib import Path

import pytest
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from podgate.trainer.encoding import IGNORED, chat
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.template import Unencodable
from podgate.trainer.problems import Problem
from podgate.trainer.scoring import Samples, marking
from podgate.trainer.scoring.reward_builtin import ToolCallReward
from support import tiny_model
from support.templates import ASKED, CASES, SAID, SHIPPED, TOOLS, calls, say, tokenizer_for

PLAIN = {"chat", "system", "turns", "tagged reasoning"}
CALLS = {"call", "parallel calls", "result"}
THINKS = PLAIN | {"reasoning"}
# What each family must train, beyond which a case may also be refused.
MUST_TRAIN = {
    "qwen2_5": PLAIN | CALLS,
    "qwen3": set(CASES),
    "qwen3_5_think": set(CASES),
    "qwen3_coder": PLAIN | CALLS,
    "llama3": PLAIN,
    "llama3_2": PLAIN | {"call", "result"},
    "gemma": PLAIN - {"system"},
    "gemma3": PLAIN,
    "gemma4": PLAIN | CALLS,
    "gemma4_v5": THINKS | CALLS,
    "mistral": PLAIN,
    "mistral_medium_3_5": set(CASES),
    "deepseek_r1_distill": THINKS | {"earlier reasoning"},
    "deepseekv3_v5": THINKS | CALLS,
    "glm4moe": THINKS | CALLS,
    "glm5": THINKS | CALLS,
    "gptoss": THINKS | {"call", "result"},
    "phi4": PLAIN,
    "smollm2": PLAIN,
    "smolvlm": PLAIN,
}
# TRL has no schema for their calls, which are not JSON with a name and arguments either.
UNREADABLE = ("deepseekv4_1", "inkling", "muse", "olmo3_instruct")
REASONS = "drops (tool calls|parallel calls|reasoning|earlier reasoning|the list of tools)|raises|no place for reasoning"


def row_of(messages, name, line=1):
    has_tools = any("tool_calls" in message for message in messages) and "tools" in SHIPPED[name]
    return {"line": line, "messages": messages, "tools": TOOLS if has_tools else None}


def texts(tokenizer, example):
    return tokenizer.decode(example.input_ids), tokenizer.decode(
        [one for one in example.labels if one != IGNORED]
    )


@pytest.mark.parametrize("name", SHIPPED)
def test_each_case_is_trained_whole_or_refused_with_the_reason(name, tmp_path):
    tokenizer, passed = tokenizer_for(SHIPPED[name], tmp_path), set()
    for case, messages in CASES.items():
        try:
            example = Encoder(tokenizer).example(row_of(messages, name))
        except Unencodable as reason:
            assert re.search(REASONS, str(reason)), case
            continue
        passed.add(case)
        seen, trained = texts(tokenizer, example)
        words = re.findall(r"[AQ](?:first|second|system|thought|oslo|lima|snow)", json.dumps(messages))
        assert [word for word in words if word not in seen] == [], case
        assert [word for word in words if (word in trained) != (word[0] == "A")] == [], case
        assert trained.count("31") == json.dumps(messages).count("31"), case
        assert example.labels[-1] in chat.stop_tokens(tokenizer, None), case
    assert passed >= MUST_TRAIN.get(name, {"chat"})


@pytest.mark.parametrize("name", SHIPPED)
def test_a_call_earns_marks_and_rewards_only_in_the_templates_own_form(name, tmp_path):
    tokenizer = tokenizer_for(SHIPPED[name], tmp_path)
    answers = [calls("Aoslo"), calls("Alima"), SAID]
    rows = [row_of([ASKED, answer], name, line) for line, answer in enumerate(answers, 1)]
    try:
        oslo, lima, prose = items = marking.items_of(Encoder(tokenizer), rows, has_function=False)
    except Problem as problem:
        assert "call" not in MUST_TRAIN.get(name, ())
        assert (problem.code == "eval.unreadable") == name.startswith(UNREADABLE)
        return

    def marks(item, ids):
        found = marking.mark(item, ids, tokenizer)["scores"]
        return [found.get(metric) for metric in ("decision_accuracy", "exact_arguments", "fabricated_calls")]

    assert [marks(item, item.answer) for item in items] == [[1, 1, 0], [1, 1, 0], [1, None, 0]]
    assert marks(oslo, lima.answer) == [1, 0, 0]
    assert marks(prose, oslo.answer) == [0, None, 1]
    assert marks(oslo, prose.answer) == [0, 0, 0]
    lost = json.dumps({"name": "forecast", "arguments": {"city": "Aoslo", "days": 31}})
    assert marks(oslo, tokenizer.encode(lost, add_special_tokens=False)) == [0, 0, 0]
    reward = ToolCallReward(tokenizer, {"train": [item.prompt for item in items]})
    assert reward(Samples([oslo.prompt] * 3, [item.answer for item in items])) == [1, 0.8, 0]


@pytest.mark.parametrize(
    "name", ["qwen3_coder", "glm4moe", "gemma4", "gptoss", "lfm2_2_5", "mistral_medium_3_5"]
)
@pytest.mark.parametrize("tools", [TOOLS, None])
def test_arguments_of_every_type_read_back(name, tools, tmp_path):
    arguments = {"city": "75001", "days": 2, "hot": False, "code": "x = 1", "at": {"lat": [1.5, 2]}}
    row = {
        "line": 1,
        "messages": [ASKED, say("assistant", tool_calls=[{"name": "forecast", "arguments": arguments}])],
    }
    tokenizer = tokenizer_for(SHIPPED[name], tmp_path)
    (item,) = marking.items_of(Encoder(tokenizer), [{**row, "tools": tools}], has_function=False)
    assert marking.mark(item, item.answer, tokenizer)["scores"]["exact_arguments"] == 1


def test_an_edited_copy_of_a_template_is_still_read(tmp_path):
    tokenizer = tokenizer_for("{# Ours. #}" + SHIPPED["qwen3_coder"], tmp_path)
    (item,) = marking.items_of(Encoder(tokenizer), [row_of(CASES["call"], "qwen3_coder")], has_function=False)
    broken = tokenizer.encode("<tool_call>\nforecast(<|im_end|>", add_special_tokens=False)
    unclosed = item.answer[: -len("</tool_call>") - 1]
    decided = [marking.mark(item, ids, tokenizer)["decided"] for ids in (item.answer, broken, unclosed)]
    assert decided == ["call", None, None]


def test_a_tool_that_only_the_request_names_is_invented(tmp_path):
    tokenizer = tokenizer_for(SHIPPED["qwen3"], tmp_path)
    made_up = say("assistant", tool_calls=[{"name": "Qfirst", "arguments": {}}])
    rows = [row_of([ASKED, answer], "qwen3") for answer in (calls("Aoslo"), made_up)]
    item, other = marking.items_of(Encoder(tokenizer), rows, has_function=False)
    assert marking.mark(item, other.answer, tokenizer)["scores"]["fabricated_calls"] == 1


@pytest.mark.parametrize(
    "name", ["qwen3", "qwen3_6", "deepseek_r1_distill", "glm4moe", "gptoss", "mistral_medium_3_5"]
)
def test_only_what_follows_the_reasoning_is_marked(name, tmp_path):
    tokenizer = tokenizer_for(SHIPPED[name], tmp_path)
    rows = [
        {"line": 1, "messages": [ASKED, {**SAID, "thinking": thought}]}
        for thought in ("One way.", "Another.")
    ]
    one, other = marking.items_of(Encoder(tokenizer), rows, has_function=False)
    assert marking.mark(one, other.answer, tokenizer)["scores"] == {"exact_match": 1}
    one.decision = "no_tool"
    unfinished = one.answer[: one.answer.index(tokenizer.encode("y", add_special_tokens=False)[0], 6)]
    assert one.reader.reasons(one.prompt, unfinished)
    assert marking.mark(one, unfinished, tokenizer, cut=True)["decided"] is None


@pytest.mark.parametrize("name", ["gptoss", "llama3_2"])
def test_the_date_is_the_same_on_every_day(name, tmp_path):
    tokenizer = tokenizer_for(SHIPPED[name], tmp_path)
    seen, _ = texts(tokenizer, Encoder(tokenizer).example({"messages": CASES["chat"]}))
    assert re.search("2026-01-01|01 Jan 2026", seen)
    assert datetime.date.today().strftime("%Y") in tokenizer.apply_chat_template([ASKED], tokenize=False)


def test_a_refused_system_turn_can_be_folded(tmp_path):
    row = {"messages": CASES["system"]}
    with pytest.raises(Unencodable) as refusal:
        Encoder(tokenizer_for(SHIPPED["gemma"], tmp_path)).example(row)
    assert "fold_system: true" in refusal.value.fix
    tokenizer = tokenizer_for(SHIPPED["gemma"], tmp_path, fold_system=True)
    assert "user\nQsystem.\n\nQfirst?" in texts(tokenizer, Encoder(tokenizer).example(row))[0]


def turns(body, after="<|im_end|>"):
    header = "{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"
    return "{% for m in messages %}<|im_start|>{{ m.role }}:" + body + after + "{% endfor %}" + header


@pytest.mark.parametrize(
    ("template", "case", "trained"),
    [
        (turns("{{ m.content }}", ""), "turns", "Afirst.<|im_start|>Asecond.<|im_start|>"),
        (
            turns(
                "{% for c in m.tool_calls %}{{ c.function.name + c.function.arguments }}{% endfor %}{{ m.content }}"
            ),
            "call",
            'forecast{"city": "Aoslo", "days": 31}<|im_end|>',
        ),
    ],
    ids=["the next header ends a turn", "arguments as text"],
)
def test_other_dialects(template, case, trained):
    tokenizer = tiny_model.tokenizer(template)
    assert texts(tokenizer, Encoder(tokenizer).example({"messages": CASES[case]}))[1] == trained


def test_call_ids_are_made_where_a_template_insists_and_that_is_said():
    ids = "{% for id in [m.tool_call_id] if id %}[{{ id }}]{% endfor %}{% for c in m.tool_calls %}"
    insists = "{% if c.id | length != 9 %}{{ raise_exception('9') }}{% endif %}[{{ c.id }}]{{ c.function }}{% endfor %}"
    encoder = Encoder(tokenizer := tiny_model.tokenizer(turns(ids + insists + "{{ m.content }}")))
    made = calls("Aoslo", "Alima")
    made["tool_calls"] = [{**call, "id": f"call_{n}"} for n, call in enumerate(made["tool_calls"])]
    results = [say("tool", "r", tool_call_id=f"call_{n}") for n in (1, 0)]
    first, second, *answered = re.findall(
        r"\[(\w{9})\]", texts(tokenizer, encoder.example({"messages": [ASKED, made, *results, SAID]}))[0]
    )
    assert answered == [second, first] != [first, second]
    assert ["call ids" in change.message for change in encoder.changes] == [True]


@pytest.mark.parametrize(
    ("body", "case", "reason"),
    [
        ("{{ m.content.split('</think>')[-1] }}", "tagged reasoning", "drops reasoning"),
        ("{{ m.content[:3] }}", "chat", "drops the text of a turn by the user"),
        (
            "{{ m.content }}{{ m.tool_calls[0].function if m.tool_calls }}",
            "parallel calls",
            "drops parallel calls",
        ),
        ("{{ m.content }}{{ m.tool_calls[0].function.name if m.tool_calls }}", "call", "drops tool calls"),
    ],
)
def test_a_part_that_is_dropped_is_named(body, case, reason):
    with pytest.raises(Unencodable, match=reason):
        Encoder(tiny_model.tokenizer(turns(body))).example({"messages": CASES[case]})


def probed(bench, chats=None, **asked):
    recipe = json.loads((bench.plan("planned") / "run_manifest.json").read_text())["recipe"]
    recipe["promotion"] = {"function": None}
    data = {"train": bench.data(chats or [CASES["chat"]] * 4)["path"]}
    request = {"recipe": recipe, "processes": 1, "data": data, "max_length": 999, "chat": chat.OWN | asked}
    return bench.ask("probe", base_model=bench.model, **request)


def as_base_model(bench):
    """It has no template, and its end token is not the one with which ChatML ends a turn."""
    (bench.own_model() / "chat_template.jinja").unlink()
    for name in ("config", "generation_config", "tokenizer_config"):
        path, changes = (
            bench.model / f"{name}.json",
            {"eos_token": "<s>"} if "token" in name else {"eos_token_id": 0},
        )
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "changes"),
    [("chatml", {"adapter": None}), ("chatml", {}), ("chatml", {"recipe": {"merge": True}}), ("Gemma2", {})],
    ids=["all weights", "adapter", "merged", "an end token that the model lacks"],
)
def test_a_base_model_is_trained_and_stops_under_plain_generate(bench, name, changes):
    as_base_model(bench)
    assert "chat_template: chatml" in probed(bench)["problems"][0]["fix"]
    data = {"train": bench.data([CASES["chat"]] * 4)}
    folder = Path(
        bench.train(data=data, train={"max_steps": 60}, chat=chat.OWN | {"name": name}, **changes)[
            "adapter_dir"
        ]
    )

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder if folder.name == "model" else bench.model)
    model = model if folder.name == "model" else PeftModel.from_pretrained(model, folder)
    prompt = tokenizer.apply_chat_template([ASKED], add_generation_prompt=True, return_tensors="pt")
    answer = model.generate(**prompt, max_new_tokens=40)[0, prompt["input_ids"].shape[1] :]
    assert tokenizer.decode(answer, skip_special_tokens=True) == "Afirst."
    assert len(answer) <= len("Afirst.") + 2


def test_settings_are_frozen_trained_with_and_saved(bench):
    planned = probed(bench, name="qwen3", variables={"enable_thinking": False, "enable_thinkng": True})
    assert planned["sample"]["parts"][0][0].endswith("<think>\n\n</think>\n\n")
    assert planned["sample"]["parts"][1] == ["Afirst.<|im_end|>", True]
    assert [(one["code"], "enable_thinkng" in one["message"]) for one in planned["warnings"]] == [
        ("template.unused", True)
    ]
    saved = AutoTokenizer.from_pretrained(bench.train(chat=planned["chat"])["adapter_dir"])
    prompt = saved.apply_chat_template([ASKED], add_generation_prompt=True, tokenize=False)
    assert prompt == planned["sample"]["parts"][0][0]
    assert "think" not in saved.apply_chat_template(
        [ASKED], add_generation_prompt=True, tokenize=False, enable_thinking=True
    )


def test_what_will_go_wrong_later_is_said_before_the_gate(bench):
    assert [one["code"] for one in probed(bench, [CASES["call"]], name="olmo3_instruct")["warnings"]] == [
        "eval.unreadable"
    ]
    assert [one["code"] for one in probed(bench, name="nemotron_3_nano")["warnings"]] == ["template.changes"]
    assert probed(bench, name="nemotron_3_nano", variables={"enable_thinking": False})["warnings"] == []
    assert "Did you mean qwen3_coder" in probed(bench, name="qwen3coder")["problems"][0]["fix"]
    assert "cannot be used" in probed(bench, name="mine.jinja", text="{% for %}")["problems"][0]["message"]
